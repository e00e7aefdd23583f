//! Splits an input into JSON values.

use super::{
    nesting::Nesting,
    reader::{Input, UTF8_BOM},
};
use crate::domain::{Context, Result};
use std::io::{self, BufRead};

/// Starts each value of a JSON text sequence.
const RECORD_SEPARATOR: u8 = 0x1e;
const DOS_END_OF_FILE: u8 = 0x1a;

pub struct Record {
    /// The line on which the record starts.
    pub line: u64,
    /// `None` if the record is longer than the limit.
    pub bytes: Option<Vec<u8>>,
}

/// Splits JSON Lines, a JSON array, or values printed over several lines. It only finds where each value ends, and
/// does not check that the value is valid.
pub struct Records {
    input: Input,
    /// The most bytes that a record may have.
    limit: usize,
    line: u64,
    /// Whether the reader is among the items of a top-level array.
    in_array: bool,
    /// Whether a `[` opens an array of records. It does so at the start, and directly after another such array.
    may_open_array: bool,
    /// After a read error there are no more records.
    failed: bool,
}

impl Input {
    /// The JSON values in the input, each of at most `limit` bytes.
    pub fn records(self, limit: usize) -> Records {
        Records { input: self, limit, line: 1, in_array: false, may_open_array: true, failed: false }
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let record = self.read_record();
        self.failed = record.is_err();
        record.or_input(format_args!("{}:{}: cannot read on", self.input.name, self.line)).transpose()
    }
}

impl Records {
    fn read_record(&mut self) -> io::Result<Option<Record>> {
        if !self.skip_to_record()? {
            return Ok(None);
        }
        self.may_open_array = false;
        let line = self.line;
        let mut record = Vec::new();
        if !self.in_array {
            self.read_line(&mut record)?;
        }
        if self.in_array || opens_multiline_object(&record) {
            self.read_rest_of_value(&mut record)?;
        }
        let bytes = if record.len() <= self.limit { Some(record) } else { None };
        Ok(Some(Record { line, bytes }))
    }

    /// Skips what lies between records. Gives false at the end of the input.
    fn skip_to_record(&mut self) -> io::Result<bool> {
        while let Some(byte) = self.peek()? {
            match byte {
                b'[' if self.may_open_array && !self.in_array => self.in_array = true,
                b']' if self.in_array => {
                    self.in_array = false;
                    self.may_open_array = true;
                }
                b',' if self.in_array => {}
                b' ' | b'\t' | b'\r' | b'\n' | RECORD_SEPARATOR | DOS_END_OF_FILE => {}
                // Files that were concatenated may each bring a byte order mark.
                _ if UTF8_BOM.contains(&byte) => {}
                _ => return Ok(true),
            }
            self.consume(byte)?;
        }
        if self.in_array {
            return Err(io::Error::other("the array is never closed, so the file may be cut short"));
        }
        Ok(false)
    }

    /// Reads up to the next line break. It keeps at most one byte past the limit, which shows that the record is too
    /// long.
    fn read_line(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let buffer = self.input.reader.fill_buf()?;
            let line_break = memchr::memchr2(b'\n', b'\r', buffer);
            let length = line_break.unwrap_or(buffer.len());
            let space_left = (self.limit + 1).saturating_sub(record.len());
            record.extend(&buffer[..length.min(space_left)]);
            self.input.reader.consume(length);
            if line_break.is_some() || length == 0 {
                return Ok(());
            }
        }
    }

    /// Reads on until the value's brackets balance. `record` holds its first line, or nothing.
    fn read_rest_of_value(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        let mut nesting = Nesting::default();
        for byte in record.iter() {
            nesting.advance(*byte);
        }
        while let Some(byte) = self.peek()? {
            // Outside an array, a `{` at the start of a line begins the next record. A record that was cut short
            // therefore does not swallow those after it.
            let is_line_start = matches!(record.last(), Some(b'\r' | b'\n'));
            let starts_next_record = !self.in_array && is_line_start && byte == b'{';
            let is_separator = matches!(byte, b',' | b']' | b'\r' | b'\n');
            let follows_value = is_separator && nesting.is_at_top_level() && !record.is_empty();
            if starts_next_record || follows_value {
                break;
            }
            nesting.advance(byte);
            if record.len() <= self.limit {
                record.push(byte);
            }
            self.consume(byte)?;
            if byte == b'}' && nesting.is_at_top_level() {
                break;
            }
        }
        Ok(())
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.reader.fill_buf()?.first().copied())
    }

    /// Consumes the byte that was just peeked, and counts lines. LF, CRLF and a lone CR each end one line.
    fn consume(&mut self, byte: u8) -> io::Result<()> {
        self.input.reader.consume(1);
        if byte == b'\n' || (byte == b'\r' && self.peek()? != Some(b'\n')) {
            self.line += 1;
        }
        Ok(())
    }
}

/// Whether a line is the first of an object that continues on the next line.
fn opens_multiline_object(line: &[u8]) -> bool {
    line.starts_with(b"{") && matches!(line.trim_ascii_end().last(), Some(b'{' | b'[' | b','))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Cursor;

    const LIMIT: usize = 40;

    /// Gives each record's line, and its text with no white space.
    fn split(bytes: impl Into<Vec<u8>>) -> Vec<(u64, String)> {
        let input = Input::new("test", Cursor::new(bytes.into())).unwrap();
        let mut found = Vec::new();
        for record in input.records(LIMIT) {
            let Record { line, bytes } = record.unwrap();
            let text = match bytes {
                Some(bytes) => String::from_utf8(bytes).unwrap().split_whitespace().collect(),
                None => "too large".to_owned(),
            };
            found.push((line, text));
        }
        found
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        let a = r#"{"a":"}😀\""}"#;
        let b = r#"{"b":[1]}"#;
        let utf16: Vec<u8> = format!("\u{feff}{a}\r\n{b}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, lines) in [
            (format!("{a}\n{b}\n").into_bytes(), [1, 2]),
            (format!("\u{feff}\r\n{a}\r\n\r\n\u{feff}{b}").into_bytes(), [2, 4]),
            (format!("{a}\r{b}\r").into_bytes(), [1, 2]),
            (format!("[{a},\n {b}]\n").into_bytes(), [1, 2]),
            (format!("{a}\n{{\n  \"b\": [\n1]\n}}\n").into_bytes(), [1, 2]),
            (utf16, [1, 2]),
        ] {
            assert_eq!(split(bytes), [(lines[0], a.to_owned()), (lines[1], b.to_owned())]);
        }
    }

    #[test]
    fn a_broken_record_takes_no_other_along() {
        let text = format!("{{\"a\":1,\n{{\"b\":2}}\n{{\"c\":\"{}\"}}\nnonsense\n{{\"d\":\"cut\n{{}}", "x".repeat(50));
        let found: Vec<_> = split(text).into_iter().map(|(_, text)| text).collect();
        assert_eq!(found, ["{\"a\":1,", "{\"b\":2}", "too large", "nonsense", "{\"d\":\"cut", "{}"]);
    }
}
