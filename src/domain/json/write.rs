//! Writes JSON strings, lists and objects in stored form.

use super::escape::{needs_escape, write_char};
use std::cmp::Ordering;

/// The order in which RFC 8785 sorts an object's keys. It differs from the order of their UTF-8 bytes.
pub(crate) fn compare_keys(left: &str, right: &str) -> Ordering {
    left.encode_utf16().cmp(right.encode_utf16())
}

/// Writes a string, escaped as in RFC 8785.
pub fn write_text(out: &mut String, text: &str) {
    // Unlike `any`, `fold` has no early exit, so the compiler can test many bytes at once.
    let has_escapes = text.bytes().fold(false, |found, byte| found | needs_escape(byte));
    out.push('"');
    if has_escapes {
        write_escaped(out, text);
    } else {
        out.push_str(text);
    }
    out.push('"');
}

fn write_escaped(out: &mut String, text: &str) {
    let mut written = 0;
    for (at, byte) in text.bytes().enumerate() {
        if needs_escape(byte) {
            out.push_str(&text[written..at]);
            write_char(out, byte.into());
            written = at + 1;
        }
    }
    out.push_str(&text[written..]);
}

/// The text as a JSON string.
pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    write_text(&mut out, text);
    out
}

/// Writes a list. `write` must write each item as JSON.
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

/// Writes an object, with its keys in the order given. `write` must write each value as JSON.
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
