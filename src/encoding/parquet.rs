//! Writes events as Parquet, and checks an archive file's checksum.

use super::{batch::to_arrow, tallies};
use crate::domain::{
    Context, Result,
    digest::Digest,
    event::{Column, Row, Type},
    tally::Tallies,
};
use arrow::array::RecordBatch;
use memchr::memmem;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, Encoding, ZstdLevel},
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder},
    },
    schema::types::ColumnPath,
};
use std::{io::Write, ops::Range};

/// The number of rows in a row group, which is the unit that readers skip or process in parallel.
pub const GROUP_ROWS: usize = 16_384;

/// The columns that events are looked up by. Each has a bloom filter.
pub const INDEXED: [Column; 6] =
    [Column::Id, Column::RequestId, Column::Session, Column::Ref, Column::PayloadHash, Column::Hash];

/// The `created_by` in the footer of an archive file.
pub const CREATED_BY: &str = "precedent version 1";

/// The footer's key for the SHA-256 of the whole file, taken with this key's value set to zeros. The hash chain covers
/// only the rows, and this checksum also covers the indexes and the footer.
const CHECKSUM_KEY: &str = "precedent.sha256";
const CHECKSUM_HEX_DIGITS: usize = 64;
/// The footer's key for the fingerprint of the version of the file that this one replaces.
const REPLACES_KEY: &str = "precedent.replaces";

const ZSTD_LEVEL: i32 = 3;
/// Hex digits have no repeats worth finding. A higher level finds short ones, which only slow the reader down.
const ZSTD_LEVEL_FOR_IDS: i32 = 1;
const STATISTICS_BYTES_MAX: usize = 32;
const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.005;
/// How many events are converted to Arrow at a time, which bounds the memory for the copy.
const CHUNK_ROWS: usize = 4096;

/// A writer for tables that are not part of the archive, such as exports. The file gets the schema of `like`.
pub fn writer<W: Write + Send>(out: W, like: &RecordBatch) -> Result<ArrowWriter<W>> {
    let properties = common_properties().build();
    ArrowWriter::try_new(out, like.schema(), Some(properties)).or_failed("cannot write Parquet")
}

/// The bytes of an archive file that holds these events.
pub fn archive_file<R: Row>(events: &[R]) -> Result<Vec<u8>> {
    write_archive_file(events, Vec::new())
}

/// Like `archive_file`, for a file that takes the place of the version with the fingerprint `replaces`.
///
/// The footer records that fingerprint, so the bytes differ from every earlier version's even if the events do not.
pub(crate) fn archive_file_anew<R: Row>(events: &[R], replaces: Digest) -> Result<Vec<u8>> {
    let entry = KeyValue::new(REPLACES_KEY.to_owned(), replaces.to_string());
    write_archive_file(events, vec![entry])
}

fn write_archive_file<R: Row>(events: &[R], mut footer_entries: Vec<KeyValue>) -> Result<Vec<u8>> {
    for (group, events) in events.chunks(GROUP_ROWS).enumerate() {
        if let Some(text) = Tallies::of(events).as_ref().and_then(tallies::encode) {
            footer_entries.push(KeyValue::new(tallies::footer_key(group), text));
        }
    }
    let zeros = Digest::default().to_string();
    footer_entries.push(KeyValue::new(CHECKSUM_KEY.to_owned(), zeros));
    let properties = archive_properties(events.len(), footer_entries);
    let mut bytes = write_events(events, properties).or_failed("cannot write Parquet")?;
    if let Some(range) = checksum_range(&bytes) {
        let checksum = Digest::of(&bytes);
        bytes[range].copy_from_slice(&checksum.hex());
    }
    Ok(bytes)
}

fn write_events<R: Row>(events: &[R], properties: WriterProperties) -> Result<Vec<u8>, ParquetError> {
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let schema = to_arrow::<R>(&[]).schema();
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;
    for chunk in events.chunks(CHUNK_ROWS) {
        writer.write(&to_arrow(chunk))?;
    }
    writer.into_inner()
}

fn common_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(zstd(ZSTD_LEVEL)).set_max_row_group_row_count(Some(GROUP_ROWS))
}

fn archive_properties(row_count: usize, footer_entries: Vec<KeyValue>) -> WriterProperties {
    let mut properties = common_properties()
        .set_compression(Compression::SNAPPY)
        .set_created_by(CREATED_BY.to_owned())
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_statistics_truncate_length(Some(STATISTICS_BYTES_MAX))
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(footer_entries));
    for &column in Column::ALL {
        let path = ColumnPath::from(column.name());
        properties = properties.set_column_compression(path.clone(), compression_of(column));
        if rarely_repeats(column) {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
        }
        let rises_steadily = column == Column::Seq || column.kind() == Type::Time;
        if rises_steadily {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        if INDEXED.contains(&column) {
            let distinct_values_max = row_count.min(GROUP_ROWS) as u64;
            properties = properties
                .set_column_bloom_filter_fpp(path.clone(), BLOOM_FALSE_POSITIVE_RATE)
                .set_column_bloom_filter_max_ndv(path, distinct_values_max);
        }
    }
    properties.build()
}

/// The bulk of a file gets zstd. The many small columns get Snappy, since zstd takes longer to set up than to read them.
fn compression_of(column: Column) -> Compression {
    match column {
        Column::Args | Column::Context | Column::ModelOutput | Column::Session => zstd(ZSTD_LEVEL),
        _ if rarely_repeats(column) => zstd(ZSTD_LEVEL_FOR_IDS),
        _ => Compression::SNAPPY,
    }
}

fn zstd(level: i32) -> Compression {
    Compression::ZSTD(ZstdLevel::try_new(level).expect("the level is one of zstd's"))
}

/// Whether nearly every event has its own value in the column, so that a dictionary would save nothing.
fn rarely_repeats(column: Column) -> bool {
    match column {
        Column::Id | Column::RequestId => true,
        Column::PolicyHash => false,
        _ => column.name().ends_with("hash"),
    }
}

/// Where the checksum's hex digits lie in a file.
fn checksum_range(bytes: &[u8]) -> Option<Range<usize>> {
    /// Thrift puts a field tag and a length between the key and its value.
    const VALUE_HEADER_BYTES: usize = 2;

    let key_start = memmem::rfind(bytes, CHECKSUM_KEY.as_bytes())?;
    let start = key_start + CHECKSUM_KEY.len() + VALUE_HEADER_BYTES;
    let end = start + CHECKSUM_HEX_DIGITS;
    (end <= bytes.len()).then_some(start..end)
}

/// Whether a file still has exactly the bytes that `archive_file` wrote.
pub fn checksum_holds(bytes: &[u8]) -> bool {
    let Some(range) = checksum_range(bytes) else {
        return false;
    };
    let before = &bytes[..range.start];
    let after = &bytes[range.end..];
    let checksum = Digest::of_parts(&[before, &[b'0'; CHECKSUM_HEX_DIGITS], after]);
    checksum.hex() == bytes[range]
}
