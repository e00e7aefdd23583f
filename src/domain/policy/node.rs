//! A document tree that remembers where each value was written.

pub use crate::compat::types::domain_policy_node::*;

use crate::domain::{
    Error,
    decimal::Decimal,
    json::{self, Json, Shape},
    text,
};
use std::str::FromStr;

/// A place in a policy's files. Lines and columns count from 1; line 0 is no place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceLocation {
    /// 0 is the file that was named; others were included.
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

/// An error or a warning about a policy. The message says how to fix it.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub spot: SourceLocation,
    pub message: String,
}

pub type Checked<T> = Result<T, Problem>;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    pub spot: SourceLocation,
    /// A number that was written otherwise than its one form, such as 1.10, and so cannot stand for text.
    pub respelt: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// In `Decimal`'s one form.
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub spot: SourceLocation,
    pub node: Node,
}

impl SourceLocation {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { spot: self, message: message.into() }
    }
}

impl Node {
    pub fn new(value: Value, spot: SourceLocation) -> Self {
        Self { value, spot, respelt: false }
    }

    pub fn from_json(json: Json) -> Self {
        let entry = |(key, value): (std::borrow::Cow<str>, _)| Entry {
            key: key.into(),
            spot: SourceLocation::default(),
            node: Self::from_json(value),
        };
        let value = match json.shape() {
            Shape::Null => Value::Null,
            Shape::Bool => Value::Bool(json.0 == "true"),
            Shape::Number => Decimal::parse(json.0).map_or(Value::Null, |number| Value::Number(number.to_string())),
            Shape::Text => Value::Text(json.plain().into()),
            Shape::List => Value::List(json.items().map(Self::from_json).collect()),
            Shape::Object => Value::Map(json.entries().map(entry).collect()),
        };
        Self::new(value, SourceLocation::default())
    }

    /// JSON in the order written.
    pub fn json(&self) -> String {
        let mut out = String::new();
        self.write(&mut out);
        out
    }

    /// JSON with sorted keys.
    pub fn canonical(&self) -> String {
        let mut out = String::new();
        Json(&self.json()).write_sorted(&mut out);
        out
    }

    fn write(&self, out: &mut String) {
        match &self.value {
            Value::Null => out.push_str("null"),
            Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
            Value::Number(digits) => out.push_str(digits),
            Value::Text(text) => json::write_text(out, text),
            Value::List(items) => json::write_list(out, items, Self::write),
            Value::Map(entries) => {
                json::write_object(out, entries.iter().map(|entry| (&entry.key, &entry.node)), Self::write)
            }
        }
    }

    pub fn expected(&self, what: &str) -> Problem {
        let found = match &self.value {
            Value::Null => "nothing".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
            _ => text::quote(&self.json()),
        };
        self.spot.problem(format!("expected {what}, but found {found}"))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// The value under `key`, made if it is not there. `None` if this is no map.
    pub fn slot(&mut self, key: &str) -> Option<&mut Node> {
        let spot = self.spot;
        if let Value::Null = self.value {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else { return None };
        let index = entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
            entries.push(Entry { key: key.to_owned(), spot, node: Node::new(Value::Null, spot) });
            entries.len() - 1
        });
        Some(&mut entries[index].node)
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        let index = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(index).node)
    }

    /// The entries by key, so that a file and its stored document compile alike.
    pub fn entries(&self, what: &str) -> Checked<Vec<&Entry>> {
        let Value::Map(entries) = &self.value else { return Err(self.expected(what)) };
        let mut sorted: Vec<_> = entries.iter().collect();
        sorted.sort_by_key(|entry| &entry.key);
        Ok(sorted)
    }

    /// Checks that this is a map with no key but the known ones.
    pub fn keys(&self, what: &str, known: &[&str]) -> Checked<&Self> {
        let Value::Map(entries) = &self.value else {
            return Err(self.expected(&format!("{what}: a map with keys such as `{}`", known[0])));
        };
        match entries.iter().find(|entry| !known.contains(&&*entry.key)) {
            Some(entry) => Err(entry.spot.problem(format!(
                "unknown key {} in {what}; {}",
                text::quote(&entry.key),
                text::suggest(&entry.key, known)
            ))),
            None => Ok(self),
        }
    }

    pub fn need(&self, key: &str, example: &str) -> Checked<&Node> {
        self.get(key)
            .ok_or_else(|| self.spot.problem(format!("`{key}` is missing here; add it, as in `{key}: {example}`")))
    }

    /// The items of a list; a lone value is a list of one.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// The items under `key`; none if it is absent or left empty.
    pub fn each(&self, key: &str) -> &[Node] {
        self.get(key).filter(|node| !matches!(node.value, Value::Null)).map_or(&[], Node::items)
    }

    /// Text; a number stands for its digits, so that a tenant can be called 42.
    pub fn text(&self) -> Checked<&str> {
        match &self.value {
            Value::Number(digits) if self.respelt => Err(self.spot.problem(format!(
                "text is wanted here, but this reads as the number {}; put it in quotes",
                text::clip(digits, 40)
            ))),
            Value::Text(text) | Value::Number(text) => Ok(text),
            _ => Err(self.expected("text")),
        }
    }

    pub fn texts(&self, key: &str) -> Checked<Vec<String>> {
        self.each(key).iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    pub fn text_at(&self, key: &str) -> Checked<Option<String>> {
        self.get(key).map(|node| node.text().map(str::to_owned)).transpose()
    }

    pub fn flag(&self) -> Checked<bool> {
        if let Value::Bool(flag) = self.value { Ok(flag) } else { Err(self.expected("`true` or `false`")) }
    }

    pub fn whole(&self, least: i64, most: i64) -> Checked<i64> {
        let number = if let Value::Number(digits) = &self.value { digits.parse().ok() } else { None };
        number
            .filter(|number| (least..=most).contains(number))
            .ok_or_else(|| self.expected(&format!("a whole number from {least} to {most}")))
    }

    pub fn parse<T: FromStr<Err = Error>>(&self) -> Checked<T> {
        self.text()?.parse().map_err(|error: Error| self.spot.problem(error.to_string()))
    }

    pub fn parse_at<T: FromStr<Err = Error>>(&self, key: &str) -> Checked<Option<T>> {
        self.get(key).map(Node::parse).transpose()
    }

    /// Whether `key` holds the second of two words. The first is the default.
    pub fn choice(&self, key: &str, words: [&str; 2]) -> Checked<bool> {
        let Some(node) = self.get(key) else { return Ok(false) };
        let word = node.text()?;
        if words.contains(&word) {
            Ok(word == words[1])
        } else {
            Err(node.spot.problem(text::unknown(key, word, &words)))
        }
    }
}
