//! Fetches and decodes the footer of a Parquet file.
//!
//! A file ends with its metadata and then a trailer: the metadata's length in four bytes, and the magic bytes `PAR1`.

use super::{decoder, object::Object, store::Store};
use crate::domain::{Error, Result};
use bytes::Bytes;
use parquet::{arrow::arrow_reader::ArrowReaderMetadata, file::metadata::ParquetMetaDataReader};

const MAGIC: &[u8] = b"PAR1";
const TRAILER_BYTES: usize = 8;
/// Every Parquet file has at least the magic bytes at its start and the trailer at its end.
const FILE_BYTES_MIN: u64 = 12;
/// The first request fetches this much of a file's end, which is enough to hold most footers.
const FOOTER_BYTES_GUESS: u64 = 32 << 10;

pub(super) fn read(store: &Store, object: &Object) -> Result<ArrowReaderMetadata> {
    let url = store.url_of(&object.name);
    let not_parquet = || Error::damaged(format!("{url} is cut short or is no Parquet file"));
    if object.size < FILE_BYTES_MIN {
        return Err(not_parquet());
    }

    let mut suffix = read_suffix(store, object, FOOTER_BYTES_GUESS)?;
    let footer_bytes = match footer_length(&suffix) {
        Some(length) if length <= object.size => length,
        _ => return Err(not_parquet()),
    };
    if footer_bytes > suffix.len() as u64 {
        suffix = read_suffix(store, object, footer_bytes)?;
    }

    decoder::guarded(&url, || {
        let start = suffix.len() - footer_bytes as usize;
        let end = suffix.len() - TRAILER_BYTES;
        let metadata = ParquetMetaDataReader::decode_metadata(&suffix[start..end])?;
        decoder::with_zero_copy_text(metadata)
    })
}

/// The last `length` bytes of an object, or all of a shorter one.
fn read_suffix(store: &Store, object: &Object, length: u64) -> Result<Bytes> {
    store.read_range(object, object.size.saturating_sub(length)..object.size)
}

/// The length of the metadata and the trailer together, or `None` if `suffix` does not end with a trailer.
fn footer_length(suffix: &[u8]) -> Option<u64> {
    let length_bytes = suffix.strip_suffix(MAGIC)?.last_chunk()?;
    let metadata_length = u32::from_le_bytes(*length_bytes);
    Some(u64::from(metadata_length) + TRAILER_BYTES as u64)
}
