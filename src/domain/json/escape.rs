//! Reads and writes the escape sequences in JSON strings.

use std::borrow::Cow;

/// The length of an escape such as `\n`.
const SHORT_ESCAPE_BYTES: usize = 2;
/// The length of an escape such as `\u00e9`.
const UNICODE_ESCAPE_BYTES: usize = 6;
/// On text shorter than this, a plain loop ends before a vector search has started.
const VECTOR_SEARCH_BYTES_MIN: usize = 32;

/// Whether RFC 8785 escapes this byte. The test has no branches, so that the compiler can vectorize loops over it.
#[inline]
pub(super) fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Writes one character of a string, escaped as in RFC 8785.
pub(super) fn write_char(out: &mut String, c: char) {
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

/// Decodes the text between a string's quotes. A backslash that starts no valid escape is kept as it is.
#[inline]
pub(super) fn unescape(escaped: &str) -> Cow<'_, str> {
    let mut next_backslash = if escaped.len() < VECTOR_SEARCH_BYTES_MIN {
        escaped.bytes().position(|byte| byte == b'\\')
    } else {
        memchr::memchr(b'\\', escaped.as_bytes())
    };
    if next_backslash.is_none() {
        return Cow::Borrowed(escaped);
    }
    let mut out = String::with_capacity(escaped.len());
    let mut rest = escaped;
    while let Some(backslash) = next_backslash {
        out.push_str(&rest[..backslash]);
        let (c, length) = read_escape(rest, backslash).unwrap_or(('\\', 1));
        out.push(c);
        rest = &rest[backslash + length..];
        next_backslash = memchr::memchr(b'\\', rest.as_bytes());
    }
    out.push_str(rest);
    Cow::Owned(out)
}

/// Reads the escape whose backslash is at `at`. Gives the character that it stands for, and its length in bytes.
pub(super) fn read_escape(text: &str, at: usize) -> Result<(char, usize), &'static str> {
    let c = match text.as_bytes().get(at + 1) {
        Some(byte @ (b'"' | b'\\' | b'/')) => char::from(*byte),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'u') => return read_unicode_escape(text, at),
        _ => return Err("unknown escape; write a backslash as \\\\"),
    };
    Ok((c, SHORT_ESCAPE_BYTES))
}

/// Reads one `\uXXXX`, or two of them if they form a surrogate pair.
fn read_unicode_escape(text: &str, at: usize) -> Result<(char, usize), &'static str> {
    let first = read_code_unit(text, at).ok_or("\\u needs four hex digits")?;
    let second = read_code_unit(text, at + UNICODE_ESCAPE_BYTES);
    let code_units = [Some(first), second].into_iter().flatten();
    match char::decode_utf16(code_units).next() {
        Some(Ok(c)) => Ok((c, UNICODE_ESCAPE_BYTES * c.len_utf16())),
        _ => Err("half a surrogate pair is no character; send both halves or neither"),
    }
}

/// The UTF-16 code unit of the `\uXXXX` at `at`, if there is one.
fn read_code_unit(text: &str, at: usize) -> Option<u16> {
    let escape = text.get(at..at + UNICODE_ESCAPE_BYTES)?;
    let hex = escape.strip_prefix("\\u")?;
    // `from_str_radix` accepts a plus sign, which JSON does not.
    if hex.starts_with('+') {
        return None;
    }
    u16::from_str_radix(hex, 16).ok()
}
