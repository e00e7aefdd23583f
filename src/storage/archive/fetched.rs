//! Presents the byte ranges that were fetched from a file to the Parquet decoder, as if they were the whole file.

use super::{object::Object, store::Store};
use crate::domain::Result;
use bytes::{Buf, Bytes, buf::Reader};
use parquet::{
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};
use std::ops::Range;

pub(super) struct FetchedRanges {
    parts: Vec<Part>,
}

struct Part {
    /// Where the bytes start in the file.
    offset: u64,
    bytes: Bytes,
}

impl FetchedRanges {
    pub fn fetch(store: &Store, object: &Object, ranges: &[Range<u64>]) -> Result<Self> {
        let fetched = store.read(object, ranges)?;
        let parts = ranges.iter().zip(fetched).map(|(range, bytes)| Part { offset: range.start, bytes }).collect();
        Ok(Self { parts })
    }

    /// The bytes from `start` to the end of the part that holds at least `length` bytes from there.
    fn bytes_from(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        for part in &self.parts {
            let Some(skip) = start.checked_sub(part.offset) else { continue };
            if skip + length as u64 <= part.bytes.len() as u64 {
                return Ok(part.bytes.slice(skip as usize..));
            }
        }
        Err(ParquetError::General("a page lies outside its column".to_owned()))
    }
}

impl Length for FetchedRanges {
    fn len(&self) -> u64 {
        self.parts.iter().map(|part| part.offset + part.bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for FetchedRanges {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        // Asking for one byte passes over a part that ends exactly at `start`.
        let bytes = self.bytes_from(start, 1)?;
        Ok(bytes.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let bytes = self.bytes_from(start, length)?;
        Ok(bytes.slice(..length))
    }
}
