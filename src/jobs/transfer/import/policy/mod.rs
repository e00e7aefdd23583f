//! Other tools' policies, translated. Whatever does not carry over exactly is a warning that names its rule.

mod memnox;
mod shadowaudit;

use crate::domain::{
    Context, Error, Result,
    json::Json,
    named_enum,
    policy::node::{Checked, Node},
};
use crate::encoding::yaml;
use crate::jobs::policies::{Diagnostic, PolicyFile};
use crate::storage::input::Input;
use serde::Serialize;
use serde_json::{Value, json};
use std::path::Path;

named_enum! {
    Peer, "tool" { ShadowAudit = "shadowaudit", CapFence = "capfence", Memnox = "memnox" }
}

#[derive(Serialize)]
pub struct Translation {
    /// YAML, with the warnings as comments at its top.
    pub policy: String,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn rule(&mut self, id: &str, warning: &str) {
        self.0.push(format!("rule {}: {warning}", crate::domain::text::quote(id)));
    }
}

/// `taxonomy` holds ShadowAudit's risk keywords.
pub fn translate(peer: Peer, path: &Path, taxonomy: Option<&Path>) -> Result<Translation> {
    let mut notes = Notes::default();
    let document = match peer {
        Peer::Memnox => read(path, |root| memnox::translate(root, &mut notes))?,
        _ => shadowaudit::translate(path, peer == Peer::CapFence, taxonomy, &mut notes)?,
    };
    let comments: String =
        notes.0.iter().map(|warning| format!("# Note: {}\n", crate::domain::text::visible(warning))).collect();
    let policy =
        format!("# Translated from {peer}.\n{comments}{}", yaml::write(&Node::from_json(Json(&document.to_string()))));
    PolicyFile::parse("the translation", &policy)?;
    Ok(Translation { policy, warnings: notes.0 })
}

/// Reads YAML or TOML, and places any problem that `take` finds in it.
fn read<T>(path: &Path, take: impl FnOnce(&Node) -> Checked<T>) -> Result<T> {
    let (name, text) = (path.display().to_string(), Input::open(path)?.text(yaml::BYTES_MAX)?);
    let root = match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        true => Ok(Node::from_json(Json(&toml::from_str::<Value>(&text).or_input(&name)?.to_string()))),
        false => yaml::parse(&text, 0),
    };
    root.and_then(|root| take(&root)).map_err(|problem| Error::from(Diagnostic::new(problem, &[(name, text)])))
}

/// A scalar as it was written. A number that a double cannot hold is refused, not rounded.
fn scalar(node: &Node) -> Checked<Value> {
    let value: Value = serde_json::from_str(&node.json()).map_err(|_| node.expected("a number of ordinary size"))?;
    if Node::from_json(Json(&value.to_string())).json() == node.json() {
        Ok(value)
    } else {
        Err(node.expected("a number of at most 15 digits"))
    }
}

/// All of some conditions, as one map where their keys allow.
fn all_of(conditions: Vec<Value>) -> Value {
    let entries: Vec<_> = conditions
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let merged: serde_json::Map<_, _> = entries.iter().cloned().collect();
    if merged.len() == entries.len() { merged.into() } else { json!({"all": conditions}) }
}

/// Drops the keys that say nothing.
fn tidy(mut rule: Value) -> Value {
    rule.as_object_mut()
        .into_iter()
        .for_each(|keys| keys.retain(|_, value| !value.is_null() && *value != json!({}) && *value != json!([])));
    rule
}

/// A glob as a regex. `?` is one character only if `question` says so.
fn glob_regex(glob: &str, question: bool) -> String {
    let part = |c: char| match c {
        '*' => ".*".to_owned(),
        '?' if question => ".".to_owned(),
        _ => regex::escape(&c.to_string()),
    };
    format!("^{}$", glob.chars().map(part).collect::<String>())
}
