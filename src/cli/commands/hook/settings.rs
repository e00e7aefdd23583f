//! An agent's settings file, and the entries in it that run this hook.

use super::{args::Args, dialect::Dialect};
use crate::domain::{Context, Error, Result, coding_tools::CodingAgent};
use crate::storage::files;
use serde_json::{Value, json};
use std::{
    env,
    path::{Path, PathBuf},
};

/// Follows a shell line, so that a hook which is killed or cannot start stops the call too.
pub const OR_BLOCK: &str = " || exit 2";

pub struct SettingsFile {
    pub path: PathBuf,
    pub content: Value,
}

/// An entry that runs this hook.
pub struct Entry<'a> {
    pub members: &'a Value,
    /// Which tools it is for. `None` stands for all.
    pub matcher: Option<&'a str>,
    /// The program and its arguments.
    pub words: Vec<String>,
}

pub fn home() -> Result<PathBuf> {
    env::home_dir().ok_or_else(|| Error::input("there is no home folder; set HOME, or give --settings"))
}

/// The file that `install` and `uninstall` change.
pub fn chosen_path(agent: CodingAgent, args: &Args) -> Result<PathBuf> {
    let dialect = Dialect::of(agent);
    match &args.settings {
        Some(path) => Ok(path.clone()),
        None if args.user => Ok(home()?.join(dialect.user_file)),
        None => Ok(dialect.project_file.into()),
    }
}

impl SettingsFile {
    /// Reads JSON or TOML, by the file's ending. A file that is missing or blank counts as empty settings.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_if_there(path)?.unwrap_or_default();
        let text = text.trim_start_matches('\u{feff}');
        let name = path.display();
        let content = if text.trim().is_empty() {
            json!({})
        } else if is_toml(path) {
            toml::from_str(text).or_input(format_args!("{name} is no valid TOML, and is left as it is"))?
        } else {
            serde_json::from_str(text).or_input(format_args!("{name} is no valid JSON, and is left as it is"))?
        };
        Ok(Self { path: path.to_owned(), content })
    }

    pub fn to_text(&self) -> Result<String> {
        if is_toml(&self.path) {
            return toml::to_string(&self.content).or_failed("cannot write the settings as TOML");
        }
        Ok(format!("{:#}\n", self.content))
    }

    /// This hook's entries for an event.
    pub fn entries(&self, agent: CodingAgent, event: &str) -> Vec<Entry<'_>> {
        let mut entries = Vec::new();
        for item in self.content["hooks"][event].as_array().into_iter().flatten() {
            let matcher = item["matcher"].as_str().filter(|matcher| !["", "*", ".*"].contains(matcher));
            let in_item = item["hooks"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice);
            for members in in_item {
                entries.extend(our_words(members, agent).map(|words| Entry { members, matcher, words }));
            }
        }
        entries
    }

    /// Removes this hook from every event, and gives whether it was there. Other hooks stay.
    pub fn remove(&mut self, agent: CodingAgent) -> bool {
        let Some(Value::Object(events)) = self.content.get_mut("hooks") else { return false };
        let before = events.clone();
        events.retain(|_event, items| {
            let Value::Array(items) = items else { return true };
            let was_empty = items.is_empty();
            items.retain_mut(|item| match item.get_mut("hooks") {
                Some(Value::Array(group)) if !group.is_empty() => {
                    group.retain(|members| our_words(members, agent).is_none());
                    !group.is_empty()
                }
                _ => our_words(item, agent).is_none(),
            });
            was_empty || !items.is_empty()
        });
        *events != before
    }

    pub fn add(&mut self, dialect: &Dialect, event: &str, entry: Value) -> Result<()> {
        let Some(items) = items_of(&mut self.content, dialect, event) else {
            let name = self.path.display();
            return Err(Error::input(format!(
                "{name} is not laid out as {}'s settings are, and is left as it is",
                dialect.title
            )));
        };
        items.push(if dialect.has_groups { json!({"matcher": "*", "hooks": [entry]}) } else { entry });
        Ok(())
    }
}

/// An event's list, which is made if it is missing. It is `None` if the settings do not have the expected shape.
fn items_of<'a>(content: &'a mut Value, dialect: &Dialect, event: &str) -> Option<&'a mut Vec<Value>> {
    let root = content.as_object_mut()?;
    if !dialect.has_groups {
        root.entry("version").or_insert(json!(1));
    }
    let events = root.entry("hooks").or_insert(json!({})).as_object_mut()?;
    events.entry(event).or_insert(json!([])).as_array_mut()
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "toml")
}

/// The program and the arguments of an entry, if it runs this hook.
fn our_words(members: &Value, agent: CodingAgent) -> Option<Vec<String>> {
    let command = ["command", "exec", "bash"].iter().find_map(|key| members[key].as_str())?;
    let words = match members["args"].as_array() {
        Some(args) => [command].into_iter().chain(args.iter().filter_map(Value::as_str)).map(str::to_owned).collect(),
        None => shlex::split(command.trim_end_matches(OR_BLOCK))?,
    };
    matches!(&words[..], [_, hook, name, ..] if hook == "hook" && name == agent.name()).then_some(words)
}
