//! `precedent try`: shows what the coding starter would have stopped in the transcripts on this machine.

use super::init::Starter;
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
};
use crate::domain::{
    Error, Result,
    coding_tools::CodingAgent,
    decision::Outcome,
    text::{counted, grouped},
};
use crate::jobs::{
    policies::PolicyFile,
    transfer::trial::{Findings, try_policy},
};
use crate::storage::files;
use std::{env, path::PathBuf};

/// For each agent whose transcripts can be read: the variable that moves its folder, that folder in the home folder,
/// and the transcripts' folder in that.
const TRANSCRIPTS: [(CodingAgent, &str, &str, &str); 2] = [
    (CodingAgent::ClaudeCode, "CLAUDE_CONFIG_DIR", ".claude", "projects"),
    (CodingAgent::Codex, "CODEX_HOME", ".codex", "sessions"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Transcripts, or folders of them [default: Claude Code's and Codex's, in your home folder]
    paths: Vec<PathBuf>,
    /// Try this policy in place of the coding starter
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let file = match &args.policy {
        Some(path) => PolicyFile::load(path)?,
        None => PolicyFile::parse("the coding starter", Starter::Coding.policy())?,
    };
    let (agent, transcripts) = if args.paths.is_empty() {
        own_transcripts()?
    } else {
        (CodingAgent::ClaudeCode, transcripts_in(&args.paths)?)
    };
    let home = env::home_dir().map(|home| home.display().to_string());
    let bar = Bar::new("reading", Some(transcripts.len() as u64));
    let findings = try_policy(&file.policy, &transcripts, home.as_deref(), &bar)?;
    bar.clear();
    for error in &findings.errors {
        output::warning(error);
    }
    if findings.calls == 0 {
        return Err(Error::not_found(
            "no tool call of Claude Code or Codex was found; name a transcript, or run `precedent demo` to see made-up history",
        ));
    }
    output::print_result(global.json, &findings, || text(&findings, &args, agent))?;
    Ok(Exit::Done)
}

/// The transcripts in the home folder, and the agent that has the most.
fn own_transcripts() -> Result<(CodingAgent, Vec<PathBuf>)> {
    let mut all = Vec::new();
    let mut most_used = (0, CodingAgent::ClaudeCode);
    for (agent, variable, folder, transcripts) in TRANSCRIPTS {
        let Some(folder) = env::var_os(variable).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(folder)))
        else {
            continue;
        };
        let found = files::find(&folder.join(transcripts), is_transcript)?;
        if found.len() > most_used.0 {
            most_used = (found.len(), agent);
        }
        all.extend(found);
    }
    Ok((most_used.1, all))
}

fn transcripts_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in paths {
        if path.is_dir() {
            all.extend(files::find(path, is_transcript)?);
        } else if path.exists() {
            all.push(path.clone());
            all.extend(crate::jobs::transfer::import::subagent_files(path)?);
        } else {
            return Err(Error::input(format!("{} is no file or folder; check the path", path.display())));
        }
    }
    Ok(all)
}

fn is_transcript(name: &str) -> bool {
    name.ends_with(".jsonl") || name.ends_with(".jsonl.gz")
}

fn text(findings: &Findings, args: &Args, agent: CodingAgent) -> String {
    let count = |outcome| grouped(findings.outcomes.get(&outcome).copied().unwrap_or(0));
    let policy = args.policy.as_ref().map_or("The coding starter".to_owned(), |path| path.display().to_string());
    let mut lines = vec![
        format!(
            "Read {} of {} in {}. Nothing was recorded.",
            counted(findings.calls, "tool call"),
            counted(findings.sessions, "session"),
            counted(findings.files, "file")
        ),
        format!(
            "{policy} would have blocked {} and held {} for a person, in {}, and warned of {}.",
            count(Outcome::Block),
            count(Outcome::RequireApproval),
            counted(findings.sessions_stopped, "session"),
            count(Outcome::Warn)
        ),
    ];
    if findings.unreadable > 0 {
        lines.push(format!(
            "Lines or files that could not be read, and so were not checked: {}.",
            grouped(findings.unreadable)
        ));
    }
    for rule in &findings.rules {
        lines.push(format!("\n{:>6}  {}  {}", grouped(rule.calls), output::paint_outcome(rule.outcome), rule.rule));
        lines.extend(rule.examples.iter().map(|example| format!("        {example}")));
    }
    lines.push("\nTo put it in force, in a project's folder:".to_owned());
    lines.push(match &args.policy {
        Some(path) => format!("  precedent policy apply {}", path.display()),
        None => "  precedent init coding && precedent policy apply policy.yaml".to_owned(),
    });
    lines.push(format!("  precedent hook {agent} install"));
    lines.join("\n")
}
