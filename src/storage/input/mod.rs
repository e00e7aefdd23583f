//! Files as people save them: gzip, UTF-16, a byte order mark, any line ending, lines or an array of JSON.

mod sniff;

pub use sniff::{first_keys, is_export};

use crate::domain::{Context, Error, Result};
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

pub struct Input {
    pub name: String,
    reader: Box<dyn BufRead + Send>,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        Self::counting(path, |_| {})
    }

    /// `progress` is told of each run of bytes that is taken from the file.
    pub fn counting(path: &Path, progress: impl FnMut(u64) + Send + 'static) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new("standard input", Counted(io::stdin(), progress));
        }
        let file = File::open(path).or_input(format_args!("cannot open {}", path.display()))?;
        Self::new(&path.display().to_string(), Counted(file, progress))
    }

    /// Several files as one, each opened when its turn comes.
    pub fn joined(name: &str, paths: Vec<std::path::PathBuf>) -> Result<Self> {
        Self::new(name, Joined(None, paths.into_iter()))
    }

    pub fn new(name: &str, bytes: impl Read + Send + 'static) -> Result<Self> {
        let mut input = Self { name: name.to_owned(), reader: buffered(bytes) };
        if input.peek(2)? == [0x1f, 0x8b] {
            input.reader = buffered(flate2::bufread::MultiGzDecoder::new(input.reader));
        }
        match input.peek(4)?[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                return Err(Error::input(format!("{name} is UTF-32; save it as UTF-8")));
            }
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0] => {
                input.reader = buffered(Utf16::new(input.reader, u16::from_le_bytes))
            }
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255] => {
                input.reader = buffered(Utf16::new(input.reader, u16::from_be_bytes))
            }
            _ => {}
        }
        if input.peek(3)? == BOM {
            input.reader.consume(BOM.len());
        }
        Ok(input)
    }

    /// The first bytes of what is left, which stay to be read.
    pub fn peek(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.reader
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut head)
            .or_input(format_args!("cannot read {}", self.name))?;
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(Cursor::new(head.clone()).chain(rest));
        Ok(head)
    }

    /// All of it, or `None` if that is more than `limit` bytes.
    pub fn bytes(&mut self, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.reader
            .by_ref()
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .or_input(format_args!("cannot read {}", self.name))?;
        Ok(Some(bytes).filter(|bytes| bytes.len() <= limit))
    }

    pub fn text(mut self, limit: usize) -> Result<String> {
        let too_large = format!("{} is past the size limit of {} KiB; split it", self.name, limit / 1024);
        String::from_utf8(self.bytes(limit)?.ok_or_else(|| Error::input(too_large))?).map_err(|error| {
            let line =
                1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            Error::input(format!("{}:{line}: this line is not UTF-8; save the file as UTF-8", self.name))
        })
    }

    /// The JSON values in it, each of at most `limit` bytes.
    pub fn records(self, limit: usize) -> Records {
        Records { input: self, limit, line: 1, in_array: false, started: false, failed: false }
    }
}

const BOM: [u8; 3] = [0xef, 0xbb, 0xbf];

fn buffered(bytes: impl Read + Send + 'static) -> Box<dyn BufRead + Send> {
    Box::new(BufReader::with_capacity(1 << 16, bytes))
}

struct Joined(Option<File>, std::vec::IntoIter<std::path::PathBuf>);

impl Read for Joined {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match (self.0.as_mut().map_or(Ok(0), |file| file.read(into))?, self.1.len()) {
                (0, 1..) => self.0 = self.1.next().map(File::open).transpose()?,
                (count, _) => return Ok(count),
            }
        }
    }
}

struct Counted<R, F>(R, F);

impl<R: Read, F: FnMut(u64)> Read for Counted<R, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|count| self.1(*count as u64))
    }
}

/// UTF-16 as UTF-8. Half a pair becomes a byte that is no UTF-8, so that its record alone is refused.
struct Utf16 {
    source: Box<dyn BufRead + Send>,
    unit: fn([u8; 2]) -> u16,
    ready: Cursor<Vec<u8>>,
}

impl Utf16 {
    fn new(source: Box<dyn BufRead + Send>, unit: fn([u8; 2]) -> u16) -> Self {
        Self { source, unit, ready: Cursor::default() }
    }
}

impl Read for Utf16 {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ready.fill_buf()?.is_empty() {
            let (mut raw, mut text) = (Vec::new(), Vec::new());
            self.source.by_ref().take(1 << 14).read_to_end(&mut raw)?;
            if raw.last_chunk().is_some_and(|last| (0xd800..0xdc00).contains(&(self.unit)(*last))) {
                self.source.by_ref().take(2).read_to_end(&mut raw)?;
            }
            for decoded in char::decode_utf16(raw.as_chunks().0.iter().map(|pair| (self.unit)(*pair))) {
                match decoded {
                    Ok(c) => text.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                    Err(_) => text.push(0xff),
                }
            }
            self.ready = Cursor::new(text);
        }
        self.ready.read(into)
    }
}

pub struct Record {
    /// The line on which it starts.
    pub line: u64,
    /// `None` if it is past the limit.
    pub bytes: Option<Vec<u8>>,
}

/// Splits JSON Lines, a JSON array, or values printed over several lines. It checks nothing but where values end.
pub struct Records {
    input: Input,
    limit: usize,
    line: u64,
    in_array: bool,
    started: bool,
    failed: bool,
}

impl Records {
    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.reader.fill_buf()?.first().copied())
    }

    /// Takes one byte, counting lines. A lone CR ends one too.
    fn step(&mut self, byte: u8) -> io::Result<()> {
        self.input.reader.consume(1);
        self.line += u64::from(byte == b'\n' || (byte == b'\r' && self.peek()? != Some(b'\n')));
        Ok(())
    }

    /// Takes bytes up to the first that `find` names, keeping no more than just past the limit.
    fn take_until(&mut self, record: &mut Vec<u8>, find: impl Fn(&[u8]) -> Option<usize>) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.input.reader.fill_buf()?;
            let found = find(buffer);
            let (length, shutdown) = (found.unwrap_or(buffer.len()), found.map(|at| buffer[at]));
            record.extend(&buffer[..length.min((self.limit + 1).saturating_sub(record.len()))]);
            self.input.reader.consume(length);
            if shutdown.is_some() || length == 0 {
                return Ok(shutdown);
            }
        }
    }

    fn read(&mut self) -> io::Result<Option<Record>> {
        loop {
            let Some(byte) = self.peek()? else {
                let cut = std::mem::take(&mut self.in_array);
                return if cut {
                    Err(io::Error::other("the array is never closed, so the file may be cut short"))
                } else {
                    Ok(None)
                };
            };
            match byte {
                b'[' if !self.started && !self.in_array => self.in_array = true,
                b']' if self.in_array => (self.in_array, self.started) = (false, false),
                b',' if self.in_array => {}
                // Files that were joined carry a mark each; 0x1e separates a JSON sequence, and 0x1a ends a DOS file.
                b' ' | b'\t' | b'\r' | b'\n' | 0x1e | 0x1a | 0xef | 0xbb | 0xbf => {}
                _ => break,
            }
            self.step(byte)?;
        }
        let (line, mut record) = (self.line, Vec::new());
        self.started = true;
        if !self.in_array {
            self.take_until(&mut record, |buffer| memchr::memchr2(b'\n', b'\r', buffer))?;
        }
        if self.in_array || opens_block(&record) {
            self.take_value(&mut record)?;
        }
        Ok(Some(Record { line, bytes: Some(record).filter(|record| record.len() <= self.limit) }))
    }

    /// Reads on until the brackets balance. `record` holds the value's first line, if any.
    fn take_value(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        let mut state = Brackets::default();
        record.iter().for_each(|byte| state.take(*byte));
        while let Some(byte) = self.peek()? {
            let at_margin = record.last().is_some_and(|last| b"\r\n".contains(last));
            // Outside an array, `{` at the margin starts the next record, so one that was cut short takes no other along.
            if (!self.in_array && at_margin && byte == b'{')
                || (state.depth == 0 && !state.in_text && !record.is_empty() && b",]\r\n".contains(&byte))
            {
                break;
            }
            state.take(byte);
            if record.len() <= self.limit {
                record.push(byte);
            }
            self.step(byte)?;
            if state.depth == 0 && !state.in_text && byte == b'}' {
                break;
            }
        }
        Ok(())
    }
}

/// Whether a line is the first of an object that goes on below.
fn opens_block(line: &[u8]) -> bool {
    line.starts_with(b"{") && line.trim_ascii_end().last().is_some_and(|last| b"{[,".contains(last))
}

#[derive(Default)]
struct Brackets {
    depth: usize,
    in_text: bool,
    escaped: bool,
}

impl Brackets {
    fn take(&mut self, byte: u8) {
        match byte {
            b'\n' | b'\r' => (self.in_text, self.escaped) = (false, false),
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_text = !self.in_text,
            b'\\' => self.escaped = self.in_text,
            b'{' | b'[' if !self.in_text => self.depth += 1,
            b'}' | b']' if !self.in_text => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let read = self.read();
        self.failed = read.is_err();
        read.or_input(format_args!("{}:{}: cannot read on", self.input.name, self.line)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(bytes: impl Into<Vec<u8>>) -> Vec<(u64, String)> {
        let records = Input::new("test", Cursor::new(bytes.into())).unwrap().records(40).map(Result::unwrap);
        let squeezed = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap().split_whitespace().collect();
        records.map(|record| (record.line, record.bytes.map_or("too large".to_owned(), squeezed))).collect()
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        let (a, b) = (r#"{"a":"}😀\""}"#, r#"{"b":[1]}"#);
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
