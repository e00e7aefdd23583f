//! Checks JSON text strictly, and gives its stored form.
//!
//! General parsers round numbers, and silently keep one of two repeated keys. This reader does neither.

use super::escape::{needs_escape, read_escape, write_char};
use crate::domain::{Error, Result, decimal::Decimal, text};
use std::ops::Range;

/// How many levels of objects and lists `compact` accepts.
pub const DEPTH_MAX: usize = 64;

/// Checks JSON text and gives its stored form. An error never quotes a value, because a policy may mask that value.
pub fn compact(text: &str) -> Result<String> {
    compact_to_depth(text, DEPTH_MAX)
}

/// Like `compact`, with another limit on nesting.
pub fn compact_to_depth(text: &str, depth_max: usize) -> Result<String> {
    let mut reader = Reader { text, at: 0, out: String::with_capacity(text.len()), keys: Vec::new(), depth_max };
    reader.copy_value(0)?;
    if reader.peek().is_some() {
        return Err(reader.error("more text follows the value; put each value on a line of its own"));
    }
    Ok(reader.out)
}

/// A recursive-descent parser that copies `text` to `out` as it checks it.
struct Reader<'a> {
    text: &'a str,
    /// The index of the next byte of `text`.
    at: usize,
    out: String,
    /// The positions in `out` of the keys of all objects that are still open, outermost first.
    keys: Vec<Range<usize>>,
    depth_max: usize,
}

impl Reader<'_> {
    /// An error at the current position.
    fn error(&self, why: &str) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(self.at)];
        let line = before.matches('\n').count() + 1;
        let start_of_line = before.rsplit('\n').next().unwrap_or_default();
        let column = start_of_line.chars().count() + 1;
        let ended = if self.at >= self.text.len() { "the text ends early, " } else { "" };
        if line == 1 {
            Error::input(format!("invalid JSON at column {column}: {ended}{why}"))
        } else {
            Error::input(format!("invalid JSON at its line {line}, column {column}: {ended}{why}"))
        }
    }

    /// Skips whitespace, and gives the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    /// Copies `byte` if it comes next, and says whether it did.
    fn accept(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.out.push(byte.into());
            self.at += 1;
        }
        found
    }

    fn copy_value(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            Some(b'{' | b'[') if depth >= self.depth_max => {
                Err(self.error(&format!("nesting is too deep; the limit is {} levels", self.depth_max)))
            }
            Some(b'{') => self.copy_object(depth),
            Some(b'[') => self.copy_sequence(b'[', b']', |reader| reader.copy_value(depth + 1)),
            Some(b'"') => self.copy_string(),
            _ => self.copy_literal(),
        }
    }

    /// Copies a number, `true`, `false` or `null`.
    fn copy_literal(&mut self) -> Result<()> {
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let word = &rest[..length];
        let is_valid = matches!(word, "true" | "false" | "null") || Decimal::parse(word).is_some();
        if !is_valid {
            return Err(self.error("expected a value: text in double quotes, a number, true, false, null, [ or {"));
        }
        self.out.push_str(word);
        self.at += length;
        Ok(())
    }

    /// Copies a pair of brackets and the comma-separated elements between them.
    fn copy_sequence(
        &mut self,
        open: u8,
        close: u8,
        mut copy_element: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.accept(open);
        if self.accept(close) {
            return Ok(());
        }
        loop {
            copy_element(self)?;
            if self.accept(close) {
                return Ok(());
            }
            if !self.accept(b',') {
                return Err(self.error(&format!("expected `,` or `{}`", char::from(close))));
            }
        }
    }

    fn copy_object(&mut self, depth: usize) -> Result<()> {
        let first_key = self.keys.len();
        self.copy_sequence(b'{', b'}', |reader| reader.copy_member(depth))?;
        self.check_keys_differ(first_key)?;
        self.keys.truncate(first_key);
        Ok(())
    }

    /// Copies one `"key": value` of the object at `depth`.
    fn copy_member(&mut self, depth: usize) -> Result<()> {
        if self.peek() != Some(b'"') {
            return Err(self.error("expected a key in double quotes, with no comma after the last member"));
        }
        let opening_quote = self.out.len();
        self.copy_string()?;
        let closing_quote = self.out.len() - 1;
        self.keys.push(opening_quote + 1..closing_quote);
        if !self.accept(b':') {
            return Err(self.error("expected `:` after the key"));
        }
        self.copy_value(depth + 1)
    }

    /// Fails if two of the keys from `first_key` on are equal. They are compared in stored form, so a key cannot be
    /// repeated by escaping it differently.
    fn check_keys_differ(&mut self, first_key: usize) -> Result<()> {
        let out = self.out.as_bytes();
        let keys = &mut self.keys[first_key..];
        keys.sort_unstable_by_key(|key| (key.len(), &out[key.clone()]));
        let repeated = keys.windows(2).find(|pair| out[pair[0].clone()] == out[pair[1].clone()]);
        if let Some(pair) = repeated {
            let key = text::quote(&self.out[pair[0].clone()]);
            return Err(Error::input(format!(
                "the key {key} is repeated in one object, so its value is ambiguous; send it once"
            )));
        }
        Ok(())
    }

    fn copy_string(&mut self) -> Result<()> {
        self.accept(b'"');
        loop {
            let rest = &self.text[self.at..];
            let plain_bytes = rest.bytes().position(needs_escape).unwrap_or(rest.len());
            self.out.push_str(&rest[..plain_bytes]);
            self.at += plain_bytes;
            match rest.as_bytes().get(plain_bytes) {
                Some(b'"') => {
                    self.accept(b'"');
                    return Ok(());
                }
                Some(b'\\') => {
                    let (c, length) = read_escape(self.text, self.at).map_err(|why| self.error(why))?;
                    write_char(&mut self.out, c);
                    self.at += length;
                }
                Some(_) => return Err(self.error("a control character inside text must be escaped, as in \\n")),
                None => return Err(self.error("expected a closing `\"`")),
            }
        }
    }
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
