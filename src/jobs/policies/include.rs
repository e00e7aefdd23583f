//! Reads a policy's file and the files that it includes, and joins them into one document.

use crate::domain::{
    Result,
    policy::node::{Checked, Entry, Node, Value},
    text,
};
use crate::encoding::yaml;
use crate::storage::{files, input::Input};
use std::path::{Path, PathBuf};

const INCLUDES_MAX: usize = 100;
const TOTAL_BYTES_MAX: usize = 4 * yaml::BYTES_MAX;

/// The files that have been read. A file's number is its index in `sources`, and is what a node's location holds.
#[derive(Default)]
pub(super) struct Loader {
    /// The name and the text of each file.
    sources: Vec<(String, String)>,
    /// The canonical path of each file.
    paths: Vec<PathBuf>,
    /// The canonical paths of the files whose includes are being followed right now.
    including: Vec<PathBuf>,
}

impl Loader {
    /// Reads a file, and gives its number.
    pub fn read(&mut self, path: &Path) -> Result<usize> {
        let input = Input::open(path)?;
        let name = input.name.clone();
        let text = input.text(yaml::BYTES_MAX)?;
        self.sources.push((name, text));
        self.paths.push(canonical(path));
        Ok(self.sources.len() - 1)
    }

    /// Parses the file that was read from `path`, and puts what it includes after its own rules.
    pub fn parse_with_includes(&mut self, file: usize, path: &Path) -> Checked<Node> {
        let (_, text) = &self.sources[file];
        let mut root = yaml::parse(text, file)?;
        self.including.push(self.paths[file].clone());
        if let Some(includes) = root.remove("include") {
            for name in includes.items() {
                let included_path = files::parent(path).join(name.text()?);
                self.include(&mut root, name, &included_path)?;
            }
        }
        self.including.pop();
        Ok(root)
    }

    pub fn into_sources(self) -> Vec<(String, String)> {
        self.sources
    }

    /// Adds one file to `root`, unless it was included before. Problems are reported at `name`, the node that names it.
    fn include(&mut self, root: &mut Node, name: &Node, path: &Path) -> Checked<()> {
        let canonical_path = canonical(path);
        if self.including.contains(&canonical_path) {
            return Err(name
                .spot
                .problem("this file includes itself, directly or through others; remove one `include`"));
        }
        let total_bytes: usize = self.sources.iter().map(|(_, text)| text.len()).sum();
        if self.sources.len() > INCLUDES_MAX || total_bytes > TOTAL_BYTES_MAX {
            return Err(name.spot.problem("the limit is 100 included files and 4 MiB in all"));
        }
        if self.paths.contains(&canonical_path) {
            return Ok(());
        }
        let file = self.read(path).map_err(|error| name.spot.problem(error.to_string()))?;
        let included = self.parse_with_includes(file, path)?;
        merge(root, &included)
    }
}

/// The canonical form of a path, or the path itself if it has none, as when the file is missing.
fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Adds an included file's rules, decisions and lists to the including file.
fn merge(root: &mut Node, included: &Node) -> Checked<()> {
    for entry in included.entries("a map with `rules` or `lists`")? {
        match entry.key.as_str() {
            "version" | "description" => {}
            key @ ("rules" | "decisions") => {
                let items = [root.each(key), included.each(key)].concat();
                let Some(slot) = root.slot(key) else {
                    return Err(entry.spot.problem("the including file is no map"));
                };
                slot.value = Value::List(items);
            }
            "lists" => {
                for list in entry.node.entries("a map from name to list")? {
                    add_list(root, list)?;
                }
            }
            key => {
                return Err(entry.spot.problem(format!(
                    "an included file gives only rules, lists and decisions; move {} to the main file",
                    text::quote(key)
                )));
            }
        }
    }
    Ok(())
}

fn add_list(root: &mut Node, list: &Entry) -> Checked<()> {
    let slot = root.slot("lists").and_then(|lists| lists.slot(&list.key));
    match slot {
        Some(slot) if matches!(slot.value, Value::Null) => {
            *slot = list.node.clone();
            Ok(())
        }
        _ => Err(list.spot.problem(format!("the list {} is defined twice; rename one", text::quote(&list.key)))),
    }
}
