//! Reads a policy from text or from files, and says where it is wrong.

use crate::domain::{
    Error, Result,
    policy::{
        Filter, Policy, lint,
        node::{Checked, Node, Problem, Value},
    },
    text,
};
use crate::encoding::yaml;
use crate::storage::{files, input::Input};
use serde::Serialize;
use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

const INCLUDES_MAX: usize = 100;

pub struct PolicyFile {
    pub policy: Arc<Policy>,
    /// The document, with what it includes.
    pub root: Node,
    /// The name and text of each file, the named one first.
    sources: Vec<(String, String)>,
}

/// A problem, with the line that it is on.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
    #[serde(skip)]
    text: String,
}

impl Diagnostic {
    pub fn new(problem: Problem, sources: &[(String, String)]) -> Self {
        let (file, source) = sources.get(problem.spot.file).map_or(("", ""), |(name, text)| (name, text));
        let text = source
            .replace("\r\n", "\n")
            .split(['\n', '\r'])
            .nth(problem.spot.line.wrapping_sub(1))
            .unwrap_or_default()
            .to_owned();
        Self {
            file: file.to_owned(),
            line: problem.spot.line,
            column: problem.spot.column,
            message: problem.message,
            text,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = if self.line > 0 { format!(":{}:{}", self.line, self.column) } else { String::new() };
        write!(out, "{}{place}: {}", self.file, self.message)?;
        if self.text.trim().is_empty() {
            return Ok(());
        }
        // A long line is shown from shortly before the place.
        let (column, line) = (self.column.saturating_sub(1), self.text.replace('\t', " "));
        let skip = if column > 90 { column - 40 } else { 0 };
        let (shown, before): (String, String) =
            (line.chars().skip(skip).collect(), line.chars().skip(skip).take(column - skip).collect());
        let (number, indent) = (self.line.to_string(), text::visible(&before).chars().count());
        write!(out, "\n {number} | {}\n {} | {:indent$}^", text::clip(&shown, 120), " ".repeat(number.len()), "")
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::input(diagnostic.to_string())
    }
}

impl PolicyFile {
    /// Reads text that came from anywhere, and so may not include files.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostic> {
        let sources = vec![(name.to_owned(), text.trim_start_matches('\u{feff}').to_owned())];
        Self::finish(yaml::parse(text, 0), sources)
    }

    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self::check(path)??)
    }

    /// The outer error is a file that cannot be read, the inner one a fault in it.
    pub fn check(path: &Path) -> Result<Result<Self, Diagnostic>> {
        let mut loader = Loader { sources: Vec::new(), seen: Vec::new(), open: Vec::new() };
        loader.read(path)?;
        Ok(Self::finish(loader.tree(path), loader.sources))
    }

    fn finish(root: Checked<Node>, sources: Vec<(String, String)>) -> Result<Self, Diagnostic> {
        match root.and_then(|root| Ok((Policy::compile(&root)?, root))) {
            Ok((policy, root)) => Ok(Self { policy: Arc::new(policy), root, sources }),
            Err(problem) => Err(Diagnostic::new(problem, &sources)),
        }
    }

    /// YAML that gives this version on its own: the file as written, unless it includes others.
    pub fn source(&self) -> String {
        if self.sources.len() == 1 { self.sources[0].1.clone() } else { yaml::write(&self.root) }
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        lint::warnings(&self.policy)
            .into_iter()
            .take(100)
            .map(|problem| Diagnostic::new(problem, &self.sources))
            .collect()
    }
}

/// What every door says of a policy that it was asked to check.
pub fn validation(checked: &Result<PolicyFile, Diagnostic>) -> serde_json::Value {
    match checked {
        Ok(file) => {
            serde_json::json!({"valid": true, "policy_hash": file.policy.hash, "rules": file.policy.rules.len(), "errors": [], "warnings": file.warnings()})
        }
        Err(error) => serde_json::json!({"valid": false, "errors": [error], "warnings": []}),
    }
}

struct Loader {
    sources: Vec<(String, String)>,
    seen: Vec<PathBuf>,
    /// The files that are being included right now.
    open: Vec<PathBuf>,
}

impl Loader {
    fn read(&mut self, path: &Path) -> Result<()> {
        let input = Input::open(path)?;
        self.sources.push((input.name.clone(), input.text(yaml::BYTES_MAX)?));
        self.seen.push(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        Ok(())
    }

    /// The tree of the file that was read last, with its includes after its own rules.
    fn tree(&mut self, path: &Path) -> Checked<Node> {
        let file = self.sources.len() - 1;
        let mut root = yaml::parse(&self.sources[file].1, file)?;
        self.open.push(self.seen[file].clone());
        for name in root.remove("include").as_ref().map_or(&[][..], Node::items) {
            let other = files::parent(path).join(name.text()?);
            let real = other.canonicalize().unwrap_or_else(|_| other.clone());
            if self.open.contains(&real) {
                return Err(name
                    .spot
                    .problem("this file includes itself, directly or through others; remove one `include`"));
            } else if self.sources.len() > INCLUDES_MAX
                || self.sources.iter().map(|(_, text)| text.len()).sum::<usize>() > 4 * yaml::BYTES_MAX
            {
                return Err(name.spot.problem("the limit is 100 included files and 4 MiB in all"));
            } else if !self.seen.contains(&real) {
                self.read(&other).map_err(|error| name.spot.problem(error.to_string()))?;
                merge(&mut root, self.tree(&other)?)?;
            }
        }
        self.open.pop();
        Ok(root)
    }
}

fn merge(root: &mut Node, included: Node) -> Checked<()> {
    for entry in included.entries("a map with `rules` or `lists`")? {
        let spot = entry.spot;
        match &*entry.key {
            "version" | "description" => {}
            key @ ("rules" | "decisions") => {
                let items = [root.each(key), included.each(key)].concat();
                root.slot(key).ok_or_else(|| spot.problem("the including file is no map"))?.value = Value::List(items);
            }
            "lists" => {
                for list in entry.node.entries("a map from name to list")? {
                    let slot = root
                        .slot("lists")
                        .and_then(|lists| lists.slot(&list.key))
                        .filter(|slot| matches!(slot.value, Value::Null));
                    *slot.ok_or_else(|| {
                        list.spot.problem(format!("the list {} is defined twice; rename one", text::quote(&list.key)))
                    })? = list.node.clone();
                }
            }
            key => {
                return Err(spot.problem(format!(
                    "an included file gives only rules, lists and decisions; move {} to the main file",
                    text::quote(key)
                )));
            }
        }
    }
    Ok(())
}

/// Reads a `--where` condition. The braces around it may be left out.
pub fn filter(condition: &str) -> Result<Filter> {
    let node =
        yaml::parse(condition, 0).or_else(|problem| yaml::parse(&format!("{{{condition}}}"), 0).map_err(|_| problem));
    node.and_then(|node| Filter::compile(&node))
        .map_err(|problem| Diagnostic::new(problem, &[("--where".to_owned(), condition.to_owned())]).into())
}
