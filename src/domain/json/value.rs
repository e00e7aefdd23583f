//! Reads a JSON value in stored form where it lies, without building a tree.

use super::{
    compact::DEPTH_MAX,
    escape::{needs_escape, unescape},
    write::{compare_keys, write_list, write_object},
};
use crate::domain::decimal::Decimal;
use std::{borrow::Cow, iter};

/// How much of a string is searched with a plain loop. Keys and most values are short, and on those the loop ends
/// before a vector search has started.
const SHORT_STRING_BYTES: usize = 16;

/// One value in stored form: no whitespace, and strings escaped as in RFC 8785.
///
/// On any other text the methods give meaningless results, but they never panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub &'a str);

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Null,
    Bool,
    Number,
    Text,
    List,
    Object,
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json("null");

    /// The value's type. Only the first byte is read.
    pub fn shape(self) -> Shape {
        match self.0.as_bytes().first() {
            Some(b'"') => Shape::Text,
            Some(b'{') => Shape::Object,
            Some(b'[') => Shape::List,
            Some(b't' | b'f') => Shape::Bool,
            Some(b'n') | None => Shape::Null,
            Some(_) => Shape::Number,
        }
    }

    /// Whether the text is one value and nothing more.
    pub fn is_whole(self) -> bool {
        value_end(self.0.as_bytes(), 0) == self.0.len()
    }

    /// The content of a string, or `None` for any other value.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let escaped = self.0.strip_prefix('"')?.strip_suffix('"')?;
        Some(unescape(escaped))
    }

    /// The content of a string, or the JSON text of any other value.
    pub fn plain(self) -> Cow<'a, str> {
        self.text().unwrap_or(Cow::Borrowed(self.0))
    }

    pub fn integer(self) -> Option<i64> {
        self.0.parse().ok()
    }

    /// The members of an object. Any other value has none.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.raw_entries().map(|(key, value)| (unescape(key), value))
    }

    /// The members of an object, with their keys still escaped.
    fn raw_entries(self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        let text = self.0;
        let bytes = text.as_bytes();
        let mut at = if self.shape() == Shape::Object { 1 } else { text.len() };
        iter::from_fn(move || {
            if *bytes.get(at)? != b'"' {
                return None;
            }
            let colon = string_end(bytes, at);
            let end = value_end(bytes, colon + 1);
            let key = text.get(at + 1..colon - 1)?;
            let value = text.get(colon + 1..end)?;
            at = end + 1;
            Some((key, Json(value)))
        })
    }

    /// The items of a list. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let text = self.0;
        let mut at = if self.shape() == Shape::List { 1 } else { text.len() };
        iter::from_fn(move || {
            let bytes = text.as_bytes();
            if *bytes.get(at)? == b']' {
                return None;
            }
            let end = value_end(bytes, at);
            let item = text.get(at..end)?;
            at = end + 1;
            Some(Json(item))
        })
    }

    /// An object's member by its key, or a list's item by its index.
    pub fn get(self, name: &str) -> Option<Json<'a>> {
        if self.shape() == Shape::List {
            // `parse` accepts a plus sign, but `+1` is no index.
            if name.starts_with('+') {
                return None;
            }
            let index = name.parse().ok()?;
            return self.items().nth(index);
        }
        if name.bytes().any(needs_escape) {
            return self.entries().find(|(key, _)| key == name).map(|(_, value)| value);
        }
        // The stored form escapes only what it must, so this name can be compared with the keys as they are written.
        self.raw_entries().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The shape of what `get` would give. For an object's first member, it does not scan to the end of the value.
    pub fn shape_of(self, name: &str) -> Option<Shape> {
        if let Some(rest) = self.after_first_key(name)
            && !name.bytes().any(needs_escape)
        {
            return Some(Json(rest).shape());
        }
        self.get(name).map(Json::shape)
    }

    /// The rest of the text, if it starts with `{"name":`.
    fn after_first_key(self, name: &str) -> Option<&'a str> {
        self.0.strip_prefix("{\"")?.strip_prefix(name)?.strip_prefix("\":")
    }

    /// The value at a dotted path, unless it is null.
    pub fn at(self, path: &str) -> Option<Json<'a>> {
        let value = path.split('.').try_fold(self, Json::get)?;
        if value.shape() == Shape::Null { None } else { Some(value) }
    }

    /// The content of the string at a dotted path.
    pub fn text_at(self, path: &str) -> Option<Cow<'a, str>> {
        self.at(path)?.text()
    }

    /// Writes the value with the keys of every object in RFC 8785's order. Digits stay as they are.
    pub fn write_sorted(self, out: &mut String) {
        self.write_ordered(out, DEPTH_MAX, &|leaf, out| out.push_str(leaf.0));
    }

    /// Writes a form that is the same for equal values. Keys are sorted, and each number has one spelling, even if it
    /// was sent as a string.
    pub fn write_by_value(self, out: &mut String) {
        self.write_ordered(out, DEPTH_MAX, &write_normalized_leaf);
    }

    /// Sorts keys down to `levels_left` levels. `write_leaf` writes the scalars, and anything nested more deeply.
    fn write_ordered(self, out: &mut String, levels_left: usize, write_leaf: &dyn Fn(Json, &mut String)) {
        let write_child = |child: Json, out: &mut String| child.write_ordered(out, levels_left - 1, write_leaf);
        match self.shape() {
            Shape::Object if levels_left > 0 => {
                let mut entries: Vec<_> = self.entries().collect();
                entries.sort_by(|(left, _), (right, _)| compare_keys(left, right));
                write_object(out, entries, write_child);
            }
            Shape::List if levels_left > 0 => write_list(out, self.items(), write_child),
            _ => write_leaf(self, out),
        }
    }

    /// Whether `test` holds for some key or scalar at any depth. Its second argument is true for a key.
    pub fn any_leaf(self, mut test: impl FnMut(Json<'a>, bool) -> bool) -> bool {
        let bytes = self.0.as_bytes();
        let mut at = 0;
        while let Some(byte) = bytes.get(at) {
            if b"{}[],:".contains(byte) {
                at += 1;
                continue;
            }
            let end = value_end(bytes, at);
            let leaf = Json(self.0.get(at..end).unwrap_or_default());
            let is_key = bytes.get(end) == Some(&b':');
            if test(leaf, is_key) {
                return true;
            }
            at = end;
        }
        false
    }
}

/// Writes a number, or a string that holds one, in the number's canonical form. Other values stay as they are.
fn write_normalized_leaf(leaf: Json, out: &mut String) {
    let text = leaf.plain();
    match Decimal::parse(text.trim()) {
        Some(number) => out.push_str(&number.to_string()),
        None => out.push_str(leaf.0),
    }
}

/// The index just past the string that opens at `at`.
fn string_end(bytes: &[u8], mut at: usize) -> usize {
    at += 1;
    let short_end = bytes.len().min(at + SHORT_STRING_BYTES);
    while at < short_end && !matches!(bytes[at], b'"' | b'\\') {
        at += 1;
    }
    loop {
        match bytes.get(at) {
            None => return bytes.len(),
            Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(_) => match memchr::memchr2(b'"', b'\\', &bytes[at..]) {
                Some(offset) => at += offset,
                None => return bytes.len(),
            },
        }
    }
}

/// The index just past the value that starts at `at`.
fn value_end(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' if depth == 0 => return string_end(bytes, at),
            b'"' => at = string_end(bytes, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' if depth == 0 => return at,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_in_place() {
        let json = Json(r#"{"a":{"b":[1,{"c":"x\"],"},null]},"q\"":true,"":2.50}"#);
        assert_eq!(json.text_at("a.b.1.c").unwrap(), "x\"],");
        assert_eq!(json.at("a.b.2"), None);
        assert_eq!(json.get("q\""), Some(Json("true")));
        assert_eq!(json.get(""), Some(Json("2.50")));
        assert_eq!(json.at("a.b").unwrap().items().count(), 3);
        assert_eq!(json.get("b"), None);
    }

    #[test]
    fn keys_sort_by_utf16() {
        let mut out = String::new();
        Json("{\"\u{ff21}\":1.0,\"\u{1f600}\":{\"b\":1,\"a\":2}}").write_sorted(&mut out);
        assert_eq!(out, "{\"\u{1f600}\":{\"a\":2,\"b\":1},\"\u{ff21}\":1.0}");
    }
}
