//! The strict JSON reader. General parsers round numbers and keep one of two repeated keys; this does neither.

use super::{needs_escape, write_char};
use crate::domain::{Error, Result, decimal::Decimal, text};
use std::ops::Range;

pub const DEPTH_MAX: usize = 64;

/// Checks JSON text and gives its stored form. Messages never quote a value, which may be one to mask.
pub fn compact(text: &str) -> Result<String> {
    compact_to_depth(text, DEPTH_MAX)
}

pub fn compact_to_depth(text: &str, depth_max: usize) -> Result<String> {
    let mut reader = Reader { text, at: 0, out: String::with_capacity(text.len()), keys: Vec::new(), depth_max };
    reader.value(0)?;
    match reader.peek() {
        None => Ok(reader.out),
        Some(_) => Err(reader.fail("more text follows the value; put each value on a line of its own")),
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    out: String,
    /// Where the keys of the objects now open lie in `out`.
    keys: Vec<Range<usize>>,
    depth_max: usize,
}

impl Reader<'_> {
    fn fail(&self, why: &str) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(self.at)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let ended = if self.at >= self.text.len() { "the text ends early, " } else { "" };
        Error::input(match before.matches('\n').count() {
            0 => format!("invalid JSON at column {column}: {ended}{why}"),
            breaks => format!("invalid JSON at its line {}, column {column}: {ended}{why}", breaks + 1),
        })
    }

    /// The next byte that is not whitespace.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.out.push(byte.into());
            self.at += 1;
        }
        found
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            Some(b'{' | b'[') if depth >= self.depth_max => {
                Err(self.fail(&format!("nesting is too deep; the limit is {} levels", self.depth_max)))
            }
            Some(b'{') => self.object(depth),
            Some(b'[') => self.members(b'[', b']', |reader| reader.value(depth + 1)),
            Some(b'"') => self.string(),
            _ => {
                let rest = &self.text[self.at..];
                let length =
                    rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
                let word = &rest[..length];
                if !matches!(word, "true" | "false" | "null") && Decimal::parse(word).is_none() {
                    return Err(
                        self.fail("expected a value: text in double quotes, a number, true, false, null, [ or {")
                    );
                }
                self.out.push_str(word);
                self.at += length;
                Ok(())
            }
        }
    }

    fn members(&mut self, open: u8, close: u8, mut member: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.take(open);
        if self.take(close) {
            return Ok(());
        }
        loop {
            member(self)?;
            if self.take(close) {
                return Ok(());
            }
            if !self.take(b',') {
                return Err(self.fail(&format!("expected `,` or `{}`", char::from(close))));
            }
        }
    }

    fn object(&mut self, depth: usize) -> Result<()> {
        let first = self.keys.len();
        self.members(b'{', b'}', |reader| {
            if reader.peek() != Some(b'"') {
                return Err(reader.fail("expected a key in double quotes, with no comma after the last member"));
            }
            let start = reader.out.len();
            reader.string()?;
            reader.keys.push(start + 1..reader.out.len() - 1);
            if !reader.take(b':') {
                return Err(reader.fail("expected `:` after the key"));
            }
            reader.value(depth + 1)
        })?;
        let (out, keys) = (self.out.as_bytes(), &mut self.keys[first..]);
        keys.sort_unstable_by_key(|key| (key.len(), &out[key.clone()]));
        if let Some(pair) = keys.windows(2).find(|pair| out[pair[0].clone()] == out[pair[1].clone()]) {
            let key = text::quote(&self.out[pair[0].clone()]);
            return Err(Error::input(format!(
                "the key {key} is repeated in one object, so its value is ambiguous; send it once"
            )));
        }
        self.keys.truncate(first);
        Ok(())
    }

    fn string(&mut self) -> Result<()> {
        self.take(b'"');
        loop {
            let rest = &self.text[self.at..];
            let plain = rest.bytes().position(needs_escape).unwrap_or(rest.len());
            self.out.push_str(&rest[..plain]);
            self.at += plain;
            match rest.as_bytes().get(plain) {
                Some(b'"') => {
                    self.take(b'"');
                    return Ok(());
                }
                Some(b'\\') => {
                    let (c, length) = escape_at(self.text, self.at).map_err(|why| self.fail(why))?;
                    write_char(&mut self.out, c);
                    self.at += length;
                }
                Some(_) => return Err(self.fail("a control character inside text must be escaped, as in \\n")),
                None => return Err(self.fail("expected a closing `\"`")),
            }
        }
    }
}

/// The character that the escape at `at` stands for, and the escape's length.
pub(super) fn escape_at(text: &str, at: usize) -> Result<(char, usize), &'static str> {
    let unit = |at: usize| {
        let hex = text.get(at..at + 6)?.strip_prefix("\\u").filter(|hex| !hex.starts_with('+'))?;
        u16::from_str_radix(hex, 16).ok()
    };
    let simple = match text.as_bytes().get(at + 1) {
        Some(byte @ (b'"' | b'\\' | b'/')) => char::from(*byte),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'u') => {
            let first = unit(at).ok_or("\\u needs four hex digits")?;
            return match char::decode_utf16([first].into_iter().chain(unit(at + 6))).next() {
                Some(Ok(c)) => Ok((c, 6 * c.len_utf16())),
                _ => Err("half a surrogate pair is no character; send both halves or neither"),
            };
        }
        _ => return Err("unknown escape; write a backslash as \\\\"),
    };
    Ok((simple, 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_form_keeps_order_and_digits() {
        let text = r#" { "b" : [1.50, -0, 1E+400], "a": "\u00e9\/\u001F\ud83d\ude00\u000a" } "#;
        assert_eq!(compact(text).unwrap(), r#"{"b":[1.50,-0,1E+400],"a":"é/\u001f😀\n"}"#);
    }

    #[test]
    fn faults_name_their_cause() {
        let deep = "[".repeat(65) + &"]".repeat(65);
        for (text, cause) in [
            (r#"{"a":1,"\u0061":2}"#, "`a` is repeated"),
            (r#"[{"x":{"a":1,"b":1,"a":1}}]"#, "`a` is repeated"),
            (r#""\ud83d""#, "surrogate"),
            (r#""\ude00\ud83d""#, "surrogate"),
            ("[1,]", "column 4"),
            ("{\"a\":", "ends early"),
            ("NaN", "expected a value"),
            ("1 2", "more text"),
            ("\"a\tb\"", "control"),
            (&deep, "64 levels"),
        ] {
            assert!(compact(text).unwrap_err().to_string().contains(cause), "{text}");
        }
        assert!(compact(&deep[1..129]).is_ok());
    }
}
