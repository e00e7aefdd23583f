//! Reads UTF-16 as UTF-8.

use std::{
    io::{self, BufRead, Cursor, Read},
    ops::Range,
};

/// How much is decoded at a time. It is even, so that no code unit is cut in half.
const CHUNK_BYTES: u64 = 16 << 10;
const UNIT_BYTES: u64 = 2;
/// The code units that start a surrogate pair.
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
/// A byte that never occurs in UTF-8.
const INVALID_UTF8: u8 = 0xff;

/// Half of a surrogate pair becomes a byte that is not UTF-8, so that only the record which holds it is refused.
pub(super) struct Utf16 {
    source: Box<dyn BufRead + Send>,
    /// Makes a code unit of two bytes, in the source's byte order.
    to_unit: fn([u8; 2]) -> u16,
    /// The UTF-8 that has been decoded and not yet read.
    decoded: Cursor<Vec<u8>>,
}

impl Utf16 {
    pub fn new(source: Box<dyn BufRead + Send>, to_unit: fn([u8; 2]) -> u16) -> Self {
        Self { source, to_unit, decoded: Cursor::default() }
    }

    /// Reads the next chunk of the source, and one more unit if the chunk would end inside a surrogate pair.
    fn read_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        self.source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        let last_unit = chunk.last_chunk().copied().map(self.to_unit);
        if last_unit.is_some_and(|unit| HIGH_SURROGATES.contains(&unit)) {
            self.source.by_ref().take(UNIT_BYTES).read_to_end(&mut chunk)?;
        }
        Ok(chunk)
    }

    fn decode(&self, chunk: &[u8]) -> Vec<u8> {
        let (pairs, _odd_byte) = chunk.as_chunks();
        let units = pairs.iter().copied().map(self.to_unit);
        let mut text = Vec::new();
        for decoded in char::decode_utf16(units) {
            match decoded {
                Ok(character) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                Err(_) => text.push(INVALID_UTF8),
            }
        }
        text
    }
}

impl Read for Utf16 {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let chunk = self.read_chunk()?;
            self.decoded = Cursor::new(self.decode(&chunk));
        }
        self.decoded.read(into)
    }
}
