//! Writes JSON strings, lists and objects in stored form.

use super::escape::{needs_escape, write_char};
use std::cmp::Ordering;

/// The order in which RFC 8785 sorts an object's keys. It differs from the order of their UTF-8 bytes.
pub(crate) fn compare_keys(left: &str, right: &str) -> Ordering {
    left.encode_utf16().cmp(right.encode_utf16())
}

/// Writes a string, escaped as in RFC 8785.
pub fn write_text(out: &mut String, text: &str) {
    out.push('"');
    let mut rest = text;
    while let Some(at) = first_escape(rest.as_bytes()) {
        out.push_str(&rest[..at]);
        write_char(out, rest.as_bytes()[at].into());
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// The index of the first byte that must be escaped. For speed, it skips whole chunks that have none.
#[inline]
fn first_escape(bytes: &[u8]) -> Option<usize> {
    const CHUNK_BYTES: usize = 16;

    // Unlike `any`, `fold` has no early exit, so the compiler can test many bytes at once.
    let is_plain = |chunk: &&[u8; CHUNK_BYTES]| !chunk.iter().fold(false, |found, byte| found | needs_escape(*byte));
    let (chunks, rest) = bytes.as_chunks::<CHUNK_BYTES>();
    let skipped = chunks.iter().take_while(is_plain).count() * CHUNK_BYTES;
    let is_only_rest_left = skipped + rest.len() == bytes.len();
    if is_only_rest_left && bytes.last_chunk().as_ref().is_some_and(is_plain) {
        return None;
    }
    let offset = bytes[skipped..].iter().position(|byte| needs_escape(*byte))?;
    Some(skipped + offset)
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
