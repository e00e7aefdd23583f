//! `precedent try`: decides the calls in coding agents' transcripts under a policy, and records nothing.

use super::import::{Imported, Importer, Options, PassedOver};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    digest::Key,
    event::Event,
    json::Json,
    policy::Policy,
    proposal::{Proposal, message::MessageKind},
    text::clip,
};
use crate::jobs::{Progress, policies::sandbox::Sandbox};
use crate::storage::{input::Input, now};
use serde::Serialize;
use serde_json::{Map, Value};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

const EXAMPLES_MAX: usize = 3;
const EXAMPLE_CHARS_MAX: usize = 100;
const LISTED_ERRORS_MAX: usize = 5;

#[derive(Default, Serialize)]
pub(crate) struct Findings {
    pub files: u64,
    pub calls: u64,
    pub sessions: u64,
    /// The sessions with a call that is held or blocked.
    pub sessions_stopped: u64,
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The strictest first, and the most frequent first among equals.
    pub rules: Vec<RuleFindings>,
    /// How many lines and files could not be read.
    pub unreadable: u64,
    /// The first few of them.
    pub errors: Vec<String>,
    pub passed_over: PassedOver,
}

#[derive(Serialize)]
pub(crate) struct RuleFindings {
    pub rule: String,
    pub outcome: Outcome,
    pub calls: u64,
    pub examples: Vec<String>,
}

struct Trial<'a> {
    home: Option<&'a str>,
    findings: Findings,
    /// Whether each session has had a call stopped.
    sessions: HashMap<Key, bool>,
}

/// `home` is the home folder of the user whose transcripts these are.
pub(crate) fn try_policy(
    policy: &Policy,
    files: &[PathBuf],
    home: Option<&str>,
    progress: &dyn Progress,
) -> Result<Findings> {
    let mut importer = Importer::new(Options::default(), None);
    let mut trial = Trial { home, findings: Findings::default(), sessions: HashMap::new() };
    for file in files {
        if let Err(error) = trial.read(policy, &mut importer, file) {
            trial.note_error(file, &error);
        }
        progress.advance(1)?;
    }
    let Trial { mut findings, sessions, .. } = trial;
    findings.files = files.len() as u64;
    findings.sessions = sessions.len() as u64;
    findings.sessions_stopped = sessions.values().filter(|is_stopped| **is_stopped).count() as u64;
    findings.rules.sort_by_key(|rule| Reverse((rule.outcome, rule.calls)));
    findings.passed_over = importer.into_passed_over();
    Ok(findings)
}

impl Trial<'_> {
    fn read(&mut self, policy: &Policy, importer: &mut Importer, file: &Path) -> Result<()> {
        let mut sandbox = Sandbox::new(policy, now());
        let mut project_root = None;
        importer.read(file, Input::open(file)?, &mut |line, imported| {
            match imported {
                Ok(Imported { proposal, .. }) if MessageKind::of(&proposal.0).is_some() => {
                    drop(sandbox.decide(proposal)?)
                }
                Ok(Imported { proposal: Proposal(mut draft), .. }) => {
                    self.complete_context(&mut draft, &mut project_root);
                    self.count(&sandbox.decide(Proposal(draft))?);
                }
                Err(error) => self.note_error(file, &error.at(format_args!("line {line}"))),
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Adds what the hook would have sent. The project's root is the folder of the file's first call.
    fn complete_context(&self, draft: &mut Event, project_root: &mut Option<Value>) {
        let given = draft.context.as_deref().and_then(|text| serde_json::from_str(text).ok());
        let mut context: Map<String, Value> = given.unwrap_or_default();
        *project_root = project_root.take().or_else(|| context.get("cwd").cloned());
        let defaults = [
            ("project_root", project_root.clone()),
            ("home", self.home.map(Value::from)),
            ("tool", draft.action.clone().map(Value::from)),
        ];
        for (key, value) in defaults {
            if let Some(value) = value {
                context.entry(key).or_insert(value);
            }
        }
        draft.context = Some(Value::Object(context).to_string());
    }

    fn count(&mut self, decided: &Event) {
        let outcome = decided.outcome.unwrap_or(Outcome::Block);
        self.findings.calls += 1;
        *self.findings.outcomes.entry(outcome).or_default() += 1;
        let session = Key::of(decided.session.as_deref().unwrap_or_default());
        *self.sessions.entry(session).or_default() |= outcome >= Outcome::RequireApproval;
        if outcome == Outcome::Allow {
            return;
        }
        let name = decided.rule.as_deref().unwrap_or("(the default)");
        let rules = &mut self.findings.rules;
        let index =
            rules.iter().position(|known| known.rule == name && known.outcome == outcome).unwrap_or_else(|| {
                rules.push(RuleFindings { rule: name.to_owned(), outcome, calls: 0, examples: Vec::new() });
                rules.len() - 1
            });
        let rule = &mut rules[index];
        rule.calls += 1;
        let example = example_of(decided);
        if rule.examples.len() < EXAMPLES_MAX && !rule.examples.contains(&example) {
            rule.examples.push(example);
        }
    }

    fn note_error(&mut self, file: &Path, error: &Error) {
        self.findings.unreadable += 1;
        if self.findings.errors.len() < LISTED_ERRORS_MAX {
            self.findings.errors.push(format!("{}: {error}", file.display()));
        }
    }
}

fn example_of(call: &Event) -> String {
    let args = call.args.as_deref().map_or(Json("{}"), Json);
    let subject = ["command", "file_path", "path", "url"].into_iter().find_map(|key| args.at(key)).unwrap_or(args);
    let one_line = subject.plain().split_whitespace().collect::<Vec<_>>().join(" ");
    clip(&format!("{}  {one_line}", call.action.as_deref().unwrap_or_default()), EXAMPLE_CHARS_MAX)
}
