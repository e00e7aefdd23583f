//! Compiles YAML that a person wrote, a policy or a `--where` condition, and says where it is wrong.

use super::{diagnostic::Diagnostic, include::Loader};
use crate::domain::{
    Result,
    decision::Outcome,
    policy::{
        Filter, Policy, lint,
        node::{Checked, Node},
    },
};
use crate::encoding::yaml;
use serde_json::json;
use std::{path::Path, sync::Arc};

const WARNINGS_MAX: usize = 100;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A compiled policy, with the text that it came from.
pub struct PolicyFile {
    pub policy: Arc<Policy>,
    /// The document, with what it includes.
    pub root: Node,
    /// The name and the text of each file. The main file comes first.
    sources: Vec<(String, String)>,
}

impl PolicyFile {
    /// Compiles a text. The text may have come from anywhere, so it may not include files.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostic> {
        let source = text.trim_start_matches(BYTE_ORDER_MARK);
        let sources = vec![(name.to_owned(), source.to_owned())];
        Self::compile(yaml::parse(text, 0), sources)
    }

    /// Compiles a file, with the files that it includes.
    pub fn load(path: &Path) -> Result<Self> {
        let checked = Self::check(path)?;
        Ok(checked?)
    }

    /// As `load`, but it keeps two errors apart: the outer is a file that cannot be read, and the inner a fault in it.
    pub fn check(path: &Path) -> Result<Result<Self, Diagnostic>> {
        let mut loader = Loader::default();
        let main_file = loader.read(path)?;
        let root = loader.parse_with_includes(main_file, path);
        Ok(Self::compile(root, loader.into_sources()))
    }

    fn compile(parsed: Checked<Node>, sources: Vec<(String, String)>) -> Result<Self, Diagnostic> {
        let diagnose = |problem| Diagnostic::new(problem, &sources);
        let root = parsed.map_err(diagnose)?;
        let policy = Policy::compile(&root).map_err(diagnose)?;
        Ok(Self { policy: Arc::new(policy), root, sources })
    }

    /// The same file as a baseline, whose default is `allow`. It fails if the file states another.
    pub(crate) fn into_baseline(mut self) -> Result<Self, Diagnostic> {
        if let Err(error) = self.policy.check_as_baseline() {
            let spot = self.root.get("default").unwrap_or(&self.root).spot;
            return Err(Diagnostic::new(spot.problem(error.to_string()), &self.sources));
        }
        if let Some(policy) = Arc::get_mut(&mut self.policy) {
            policy.default = Some(Outcome::Allow);
        }
        Ok(self)
    }

    /// YAML that gives this version on its own: the file as written, unless it includes others.
    pub fn source(&self) -> String {
        match self.sources.as_slice() {
            [(_, text)] => text.clone(),
            _ => yaml::write(&self.root),
        }
    }

    /// What is probably a mistake in the policy, though it compiles.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let problems = lint::warnings(&self.policy).into_iter().take(WARNINGS_MAX);
        problems.map(|problem| Diagnostic::new(problem, &self.sources)).collect()
    }
}

/// The JSON with which the CLI, REST and MCP all report on a policy that they were asked to validate.
pub fn validation(checked: &Result<PolicyFile, Diagnostic>) -> serde_json::Value {
    match checked {
        Ok(file) => json!({
            "valid": true,
            "policy_hash": file.policy.hash,
            "rules": file.policy.rules.len(),
            "errors": [],
            "warnings": file.warnings(),
        }),
        Err(error) => json!({"valid": false, "errors": [error], "warnings": []}),
    }
}

/// Compiles a `--where` condition. The braces around it may be left out.
pub fn filter(condition: &str) -> Result<Filter> {
    let diagnose = |problem| Diagnostic::in_text(problem, "--where", condition);
    let node = parse_condition(condition).map_err(diagnose)?;
    Ok(Filter::compile(&node).map_err(diagnose)?)
}

fn parse_condition(condition: &str) -> Checked<Node> {
    let problem_as_written = match yaml::parse(condition, 0) {
        Ok(node) => return Ok(node),
        Err(problem) => problem,
    };
    let in_braces = format!("{{{condition}}}");
    yaml::parse(&in_braces, 0).map_err(|_| problem_as_written)
}
