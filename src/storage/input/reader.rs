//! Opens a file or a stream as plain UTF-8, whatever its compression and encoding.

use super::utf16::Utf16;
use crate::domain::{Context, Error, Result};
use flate2::bufread::MultiGzDecoder;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    mem,
    path::{Path, PathBuf},
    vec,
};

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
pub(super) const UTF8_BOM: [u8; 3] = [0xef, 0xbb, 0xbf];

/// A stream of bytes that has been decompressed and decoded, and has lost its byte order mark.
pub struct Input {
    /// What messages call the input.
    pub name: String,
    pub(super) reader: Box<dyn BufRead + Send>,
}

enum Encoding {
    Utf8,
    Utf16LittleEndian,
    Utf16BigEndian,
    Utf32,
}

impl Input {
    /// Opens a file, or standard input if the path is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::counting(path, |_| {})
    }

    /// Opens a file as `open` does. `progress` gets the number of bytes of each read from the file.
    pub fn counting(path: &Path, progress: impl FnMut(u64) + Send + 'static) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new("standard input", CountingReader { source: io::stdin(), progress });
        }
        let name = path.display().to_string();
        let file = File::open(path).or_input(format_args!("cannot open {name}"))?;
        Self::new(&name, CountingReader { source: file, progress })
    }

    /// Reads several files as one. Each is opened when its turn comes.
    pub fn joined(name: &str, paths: Vec<PathBuf>) -> Result<Self> {
        Self::new(name, JoinedFiles { current: None, remaining: paths.into_iter() })
    }

    /// Reads any stream. Its compression and encoding are told from its first bytes.
    pub fn new(name: &str, bytes: impl Read + Send + 'static) -> Result<Self> {
        let mut input = Self { name: name.to_owned(), reader: buffered(bytes) };
        if input.peek(GZIP_MAGIC.len())? == GZIP_MAGIC {
            input.reader = buffered(MultiGzDecoder::new(input.reader));
        }
        match Encoding::detect(&input.peek(Encoding::HEAD_BYTES)?) {
            Encoding::Utf8 => {}
            Encoding::Utf16LittleEndian => input.reader = buffered(Utf16::new(input.reader, u16::from_le_bytes)),
            Encoding::Utf16BigEndian => input.reader = buffered(Utf16::new(input.reader, u16::from_be_bytes)),
            Encoding::Utf32 => return Err(Error::input(format!("{name} is UTF-32; save it as UTF-8"))),
        }
        // By now, the byte order mark of UTF-16 has become that of UTF-8.
        if input.peek(UTF8_BOM.len())? == UTF8_BOM {
            input.reader.consume(UTF8_BOM.len());
        }
        Ok(input)
    }

    /// Gives up to `length` of the next bytes, and leaves them to be read again.
    pub fn peek(&mut self, length: usize) -> Result<Vec<u8>> {
        let head = self.read_up_to(length as u64)?;
        let rest = mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(Cursor::new(head.clone()).chain(rest));
        Ok(head)
    }

    /// Reads the rest of the input. Gives `None` if that is more than `limit` bytes.
    pub fn bytes(&mut self, limit: usize) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_up_to(limit as u64 + 1)?;
        if bytes.len() > limit {
            return Ok(None);
        }
        Ok(Some(bytes))
    }

    /// Reads the rest of the input as text of at most `limit` bytes.
    pub fn text(mut self, limit: usize) -> Result<String> {
        let Some(bytes) = self.bytes(limit)? else {
            let kibibytes = limit / 1024;
            return Err(Error::input(format!("{} is past the size limit of {kibibytes} KiB; split it", self.name)));
        };
        String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
            Error::input(format!("{}:{line}: this line is not UTF-8; save the file as UTF-8", self.name))
        })
    }

    fn read_up_to(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut limited = self.reader.by_ref().take(length);
        limited.read_to_end(&mut bytes).or_input(format_args!("cannot read {}", self.name))?;
        Ok(bytes)
    }
}

impl Encoding {
    /// How many bytes `detect` looks at.
    const HEAD_BYTES: usize = 4;

    /// Goes by the byte order mark. UTF-16 with no mark shows itself by the zero byte in each ASCII character.
    fn detect(head: &[u8]) -> Self {
        match head {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => Self::Utf32,
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0] => Self::Utf16LittleEndian,
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255] => Self::Utf16BigEndian,
            _ => Self::Utf8,
        }
    }
}

fn buffered(bytes: impl Read + Send + 'static) -> Box<dyn BufRead + Send> {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, bytes))
}

struct JoinedFiles {
    current: Option<File>,
    remaining: vec::IntoIter<PathBuf>,
}

impl Read for JoinedFiles {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(file) = &mut self.current {
                let count = file.read(into)?;
                if count > 0 {
                    return Ok(count);
                }
            }
            let Some(path) = self.remaining.next() else { return Ok(0) };
            self.current = Some(File::open(path)?);
        }
    }
}

struct CountingReader<R, F> {
    source: R,
    progress: F,
}

impl<R: Read, F: FnMut(u64)> Read for CountingReader<R, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(into)?;
        (self.progress)(count as u64);
        Ok(count)
    }
}
