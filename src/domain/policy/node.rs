//! A parsed document that remembers where each value was written, with accessors that report problems there.

pub use crate::compat::types::domain_policy_node::*;

use crate::domain::{
    Error,
    decimal::Decimal,
    json::{self, Json, Shape},
    text,
};
use std::{slice, str::FromStr};

/// How much of a number an error message repeats.
const SHOWN_DIGITS_MAX: usize = 40;

/// A position in a policy's files. Lines and columns count from 1, and line 0 means that the position is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceLocation {
    /// The file's number. The file that the user named is 0, and the others were included.
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

impl SourceLocation {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { spot: self, message: message.into() }
    }
}

/// An error or a warning about a policy. The message says how to fix it.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub spot: SourceLocation,
    pub message: String,
}

/// The result of checking a part of a document.
pub type Checked<T> = Result<T, Problem>;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    /// Where the value was written.
    pub spot: SourceLocation,
    /// The value is a number whose canonical form differs from what was written, as with `1.10`. Such a number cannot
    /// be used as text.
    pub respelt: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// The digits, in the canonical form that `Decimal` prints.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// The entries, in the order in which they were written.
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// Where the key was written.
    pub spot: SourceLocation,
    pub node: Node,
}

// Building, editing and printing.
impl Node {
    pub fn new(value: Value, spot: SourceLocation) -> Self {
        Self { value, spot, respelt: false }
    }

    /// Converts compact JSON. The nodes have no locations.
    pub fn from_json(json: Json) -> Self {
        let nowhere = SourceLocation::default();
        let value = match json.shape() {
            Shape::Null => Value::Null,
            Shape::Bool => Value::Bool(json.0 == "true"),
            Shape::Number => match Decimal::parse(json.0) {
                Some(number) => Value::Number(number.to_string()),
                None => Value::Null,
            },
            Shape::Text => Value::Text(json.plain().into_owned()),
            Shape::List => Value::List(json.items().map(Self::from_json).collect()),
            Shape::Object => {
                let mut entries = Vec::new();
                for (key, member) in json.entries() {
                    entries.push(Entry { key: key.into_owned(), spot: nowhere, node: Self::from_json(member) });
                }
                Value::Map(entries)
            }
        };
        Self::new(value, nowhere)
    }

    /// The value under `key`, which is added as null if it is missing. A null node becomes a map first. Returns `None`
    /// if the node is anything else but a map.
    pub fn slot(&mut self, key: &str) -> Option<&mut Node> {
        if let Value::Null = self.value {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else { return None };
        if !entries.iter().any(|entry| entry.key == key) {
            entries.push(Entry { key: key.to_owned(), spot: self.spot, node: Node::new(Value::Null, self.spot) });
        }
        let entry = entries.iter_mut().find(|entry| entry.key == key)?;
        Some(&mut entry.node)
    }

    /// Removes and returns the value under `key`.
    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        let index = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(index).node)
    }

    /// The node as JSON, with keys in the order in which they were written.
    pub fn json(&self) -> String {
        let mut out = String::new();
        self.write_json(&mut out);
        out
    }

    /// The node as JSON, with sorted keys.
    pub fn canonical(&self) -> String {
        let unsorted = self.json();
        let mut out = String::new();
        Json(&unsorted).write_sorted(&mut out);
        out
    }

    fn write_json(&self, out: &mut String) {
        match &self.value {
            Value::Null => out.push_str("null"),
            Value::Bool(true) => out.push_str("true"),
            Value::Bool(false) => out.push_str("false"),
            Value::Number(digits) => out.push_str(digits),
            Value::Text(text) => json::write_text(out, text),
            Value::List(items) => json::write_list(out, items, Self::write_json),
            Value::Map(entries) => {
                let members = entries.iter().map(|entry| (&entry.key, &entry.node));
                json::write_object(out, members, Self::write_json);
            }
        }
    }
}

// Reading. Each `what` describes the expected value for an error message.
impl Node {
    /// The problem that this node is not what was expected.
    pub fn expected(&self, what: &str) -> Problem {
        let found = match &self.value {
            Value::Null => "nothing".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
            _ => text::quote(&self.json()),
        };
        self.spot.problem(format!("expected {what}, but found {found}"))
    }

    /// The value under `key`, if the node is a map that has that key.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// The value under a required key. The error shows `example` as a value for it.
    pub fn need(&self, key: &str, example: &str) -> Checked<&Node> {
        match self.get(key) {
            Some(node) => Ok(node),
            None => Err(self.spot.problem(format!("`{key}` is missing here; add it, as in `{key}: {example}`"))),
        }
    }

    /// The entries of a map, sorted by key. A stored document has sorted keys, and it must compile to the same policy
    /// as the file that it came from.
    pub fn entries(&self, what: &str) -> Checked<Vec<&Entry>> {
        let Value::Map(entries) = &self.value else { return Err(self.expected(what)) };
        let mut sorted: Vec<_> = entries.iter().collect();
        sorted.sort_by_key(|entry| &entry.key);
        Ok(sorted)
    }

    /// Checks that the node is a map whose keys are all among `known`, and returns the node.
    pub fn keys(&self, what: &str, known: &[&str]) -> Checked<&Self> {
        let Value::Map(entries) = &self.value else {
            return Err(self.expected(&format!("{what}: a map with keys such as `{}`", known[0])));
        };
        for entry in entries {
            if !known.contains(&entry.key.as_str()) {
                let key = text::quote(&entry.key);
                let fix = text::suggest(&entry.key, known);
                return Err(entry.spot.problem(format!("unknown key {key} in {what}; {fix}")));
            }
        }
        Ok(self)
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => slice::from_ref(self),
        }
    }

    /// The items under `key`. There are none if the key is absent or its value is null.
    pub fn each(&self, key: &str) -> &[Node] {
        match self.get(key) {
            Some(node) if !matches!(node.value, Value::Null) => node.items(),
            _ => &[],
        }
    }

    /// The node's text. A number counts as the text of its digits, so that a tenant can be called 42.
    pub fn text(&self) -> Checked<&str> {
        match &self.value {
            Value::Number(digits) if self.respelt => {
                let number = text::clip(digits, SHOWN_DIGITS_MAX);
                let message = format!("text is wanted here, but this reads as the number {number}; put it in quotes");
                Err(self.spot.problem(message))
            }
            Value::Text(text) | Value::Number(text) => Ok(text),
            _ => Err(self.expected("text")),
        }
    }

    /// The text of each item under `key`.
    pub fn texts(&self, key: &str) -> Checked<Vec<String>> {
        self.each(key).iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    /// The text under an optional key.
    pub fn text_at(&self, key: &str) -> Checked<Option<String>> {
        let Some(node) = self.get(key) else { return Ok(None) };
        Ok(Some(node.text()?.to_owned()))
    }

    pub fn flag(&self) -> Checked<bool> {
        match self.value {
            Value::Bool(flag) => Ok(flag),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    /// The node as a whole number from `least` to `most`, both included.
    pub fn whole(&self, least: i64, most: i64) -> Checked<i64> {
        if let Value::Number(digits) = &self.value
            && let Ok(number) = digits.parse()
            && (least..=most).contains(&number)
        {
            return Ok(number);
        }
        Err(self.expected(&format!("a whole number from {least} to {most}")))
    }

    /// Parses the node's text.
    pub fn parse<T: FromStr<Err = Error>>(&self) -> Checked<T> {
        self.text()?.parse().map_err(|error: Error| self.spot.problem(error.to_string()))
    }

    /// Parses the text under an optional key.
    pub fn parse_at<T: FromStr<Err = Error>>(&self, key: &str) -> Checked<Option<T>> {
        self.get(key).map(Node::parse).transpose()
    }

    /// Reads a setting that is one of two words, and returns whether it is the second. The first is the default.
    pub fn choice(&self, key: &str, words: [&str; 2]) -> Checked<bool> {
        let Some(node) = self.get(key) else { return Ok(false) };
        let word = node.text()?;
        if !words.contains(&word) {
            return Err(node.spot.problem(text::unknown(key, word, &words)));
        }
        let [_default, alternative] = words;
        Ok(word == alternative)
    }
}
