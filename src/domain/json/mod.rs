//! JSON that keeps its digits. `compact` checks text once at the edge; `Json` then reads the result in place.

mod compact;

pub use compact::{DEPTH_MAX, compact, compact_to_depth};

use super::decimal::Decimal;
use std::borrow::Cow;

/// One value in stored form: no whitespace, strings escaped as in RFC 8785. On other text the methods give
/// nonsense but never panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub &'a str);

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

    pub fn text(self) -> Option<Cow<'a, str>> {
        Some(unescape(self.0.strip_prefix('"')?.strip_suffix('"')?))
    }

    /// Text as it is, anything else as JSON.
    pub fn plain(self) -> Cow<'a, str> {
        self.text().unwrap_or(Cow::Borrowed(self.0))
    }

    pub fn integer(self) -> Option<i64> {
        self.0.parse().ok()
    }

    /// The members of an object; nothing for other values.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.raw_entries().map(|(key, value)| (unescape(key), value))
    }

    fn raw_entries(self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        let (text, bytes) = (self.0, self.0.as_bytes());
        let mut at = if self.shape() == Shape::Object { 1 } else { text.len() };
        std::iter::from_fn(move || {
            bytes.get(at).filter(|byte| **byte == b'"')?;
            let colon = string_end(bytes, at);
            let end = value_end(bytes, colon + 1);
            let entry = (text.get(at + 1..colon - 1)?, Json(text.get(colon + 1..end)?));
            at = end + 1;
            Some(entry)
        })
    }

    /// The items of a list; nothing for other values.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let text = self.0;
        let mut at = if self.shape() == Shape::List { 1 } else { text.len() };
        std::iter::from_fn(move || {
            text.as_bytes().get(at).filter(|byte| **byte != b']')?;
            let end = value_end(text.as_bytes(), at);
            let item = Json(text.get(at..end)?);
            at = end + 1;
            Some(item)
        })
    }

    /// A member by key, or an item by index.
    pub fn get(self, name: &str) -> Option<Json<'a>> {
        if self.shape() == Shape::List {
            return self.items().nth(name.parse().ok().filter(|_| !name.starts_with('+'))?);
        }
        if name.bytes().any(needs_escape) {
            return self.entries().find(|(key, _)| key == name).map(|(_, value)| value);
        }
        self.raw_entries().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The shape of what `get` would give, without finding where a long value ends.
    pub fn shape_of(self, name: &str) -> Option<Shape> {
        let first = self.0.strip_prefix("{\"").and_then(|rest| rest.strip_prefix(name)?.strip_prefix("\":"));
        first.filter(|_| !name.bytes().any(needs_escape)).map(Json).or_else(|| self.get(name)).map(Json::shape)
    }

    /// The value at a dotted path, unless it is null.
    pub fn at(self, path: &str) -> Option<Json<'a>> {
        path.split('.').try_fold(self, Json::get).filter(|value| value.shape() != Shape::Null)
    }

    pub fn text_at(self, path: &str) -> Option<Cow<'a, str>> {
        self.at(path)?.text()
    }

    /// Writes the value with the keys of every object in RFC 8785's order. Digits stay as they are.
    pub fn write_sorted(self, out: &mut String) {
        self.write_ordered(out, DEPTH_MAX, &|leaf, out| out.push_str(leaf.0));
    }

    /// Writes a form that is the same for equal values: sorted keys, and one spelling for each number, be it text.
    pub fn write_by_value(self, out: &mut String) {
        self.write_ordered(out, DEPTH_MAX, &|leaf, out| match Decimal::parse(leaf.plain().trim()) {
            Some(number) => out.push_str(&number.to_string()),
            None => out.push_str(leaf.0),
        });
    }

    fn write_ordered(self, out: &mut String, depth: usize, leaf: &dyn Fn(Json, &mut String)) {
        match self.shape() {
            Shape::Object if depth > 0 => {
                let mut entries: Vec<_> = self.entries().collect();
                entries.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
                write_object(out, entries, |value, out| value.write_ordered(out, depth - 1, leaf));
            }
            Shape::List if depth > 0 => {
                write_list(out, self.items(), |item, out| item.write_ordered(out, depth - 1, leaf))
            }
            _ => leaf(self, out),
        }
    }

    /// Whether `test` holds for some key or scalar at any depth. Keys come as text, with `true` beside them.
    pub fn any_leaf(self, mut test: impl FnMut(Json<'a>, bool) -> bool) -> bool {
        let (bytes, mut at) = (self.0.as_bytes(), 0);
        while let Some(byte) = bytes.get(at) {
            if b"{}[],:".contains(byte) {
                at += 1;
                continue;
            }
            let end = value_end(bytes, at);
            if test(Json(self.0.get(at..end).unwrap_or_default()), bytes.get(end) == Some(&b':')) {
                return true;
            }
            at = end;
        }
        false
    }
}

/// The index just past the string that opens at `at`.
fn string_end(bytes: &[u8], mut at: usize) -> usize {
    at += 1;
    // Keys and most values are short, and a plain loop gets there before a vector search has started.
    let near = bytes.len().min(at + 16);
    while at < near && !matches!(bytes[at], b'"' | b'\\') {
        at += 1;
    }
    loop {
        match bytes.get(at) {
            None => return bytes.len(),
            Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(_) => at = memchr::memchr2(b'"', b'\\', &bytes[at..]).map_or(bytes.len(), |found| at + found),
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

fn unescape(inner: &str) -> Cow<'_, str> {
    // On short text a plain loop ends before a vector search has started.
    let first = if inner.len() < 32 {
        inner.bytes().position(|byte| byte == b'\\')
    } else {
        memchr::memchr(b'\\', inner.as_bytes())
    };
    let Some(first) = first else { return Cow::Borrowed(inner) };
    let (mut out, mut rest, mut next) = (String::with_capacity(inner.len()), inner, Some(first));
    while let Some(slash) = next {
        out.push_str(&rest[..slash]);
        let (c, length) = compact::escape_at(rest, slash).unwrap_or(('\\', 1));
        out.push(c);
        rest = &rest[slash + length..];
        next = memchr::memchr(b'\\', rest.as_bytes());
    }
    Cow::Owned(out + rest)
}

fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Writes a string, escaped as in RFC 8785.
pub fn write_text(out: &mut String, text: &str) {
    out.push('"');
    // No early exit, so that the compiler can test many bytes at once.
    if text.bytes().fold(false, |found, byte| found | needs_escape(byte)) {
        let mut start = 0;
        for (at, byte) in text.bytes().enumerate().filter(|(_, byte)| needs_escape(*byte)) {
            out.push_str(&text[start..at]);
            write_char(out, byte.into());
            start = at + 1;
        }
        out.push_str(&text[start..]);
    } else {
        out.push_str(text);
    }
    out.push('"');
}

fn write_char(out: &mut String, c: char) {
    match c {
        '"' => out.push_str("\\\""),
        '\\' => out.push_str("\\\\"),
        '\u{8}' => out.push_str("\\b"),
        '\t' => out.push_str("\\t"),
        '\n' => out.push_str("\\n"),
        '\u{c}' => out.push_str("\\f"),
        '\r' => out.push_str("\\r"),
        ..' ' => out.push_str(&format!("\\u{:04x}", c as u32)),
        _ => out.push(c),
    }
}

pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    write_text(&mut out, text);
    out
}

pub fn write_list<T>(out: &mut String, items: impl IntoIterator<Item = T>, mut write: impl FnMut(T, &mut String)) {
    out.push('[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(']');
}

pub fn write_object<K: AsRef<str>, T>(
    out: &mut String,
    entries: impl IntoIterator<Item = (K, T)>,
    mut write: impl FnMut(T, &mut String),
) {
    out.push('{');
    for (index, (key, value)) in entries.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_text(out, key.as_ref());
        out.push(':');
        write(value, out);
    }
    out.push('}');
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
