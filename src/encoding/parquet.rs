//! The bytes of an archive file.

use super::batch::to_arrow;
use crate::domain::{
    Context, Result,
    digest::Digest,
    event::{Column, Row, Type},
};
use arrow::array::RecordBatch;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, Encoding, ZstdLevel},
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder},
    },
    schema::types::ColumnPath,
};
use std::io::Write;

/// The unit that readers skip, and work on in parallel.
pub const GROUP_ROWS: usize = 16_384;

/// The columns that events are looked up by.
pub const INDEXED: [Column; 6] =
    [Column::Id, Column::RequestId, Column::Session, Column::Ref, Column::PayloadHash, Column::Hash];

/// The chain covers the rows. This checksum, of the whole file with itself zeroed, covers the indexes and footer too.
const CHECKSUM_KEY: &str = "precedent.sha256";
const REPLACES_KEY: &str = "precedent.replaces";
pub const CREATED_BY: &str = "precedent version 1";

fn compressed() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3).expect("3 is a zstd level")))
        .set_max_row_group_row_count(Some(GROUP_ROWS))
}

/// A writer for tables that leave the archive, such as exports.
pub fn writer<W: Write + Send>(out: W, like: &RecordBatch) -> Result<ArrowWriter<W>> {
    ArrowWriter::try_new(out, like.schema(), Some(compressed().build())).or_failed("cannot write Parquet")
}

pub fn archive_file<R: Row>(events: &[R]) -> Result<Vec<u8>> {
    write_archive_file(events, None)
}

/// A file of the same events whose bytes differ from those of every earlier version, which `replaces` tells apart.
pub(crate) fn archive_file_anew<R: Row>(events: &[R], replaces: Digest) -> Result<Vec<u8>> {
    write_archive_file(events, Some(KeyValue::new(REPLACES_KEY.to_owned(), replaces.to_string())))
}

fn write_archive_file<R: Row>(events: &[R], note: Option<KeyValue>) -> Result<Vec<u8>> {
    let checksum = KeyValue::new(CHECKSUM_KEY.to_owned(), Digest::default().to_string());
    let mut properties = compressed()
        .set_created_by(CREATED_BY.to_owned())
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_statistics_truncate_length(Some(32))
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(note.into_iter().chain([checksum]).collect()));
    for column in Column::ALL {
        let path = ColumnPath::from(column.name());
        let is_unique = column.name().ends_with("hash") && *column != Column::PolicyHash
            || matches!(column, Column::Id | Column::RequestId);
        if is_unique {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
        }
        if *column == Column::Seq || column.kind() == Type::Time {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        if INDEXED.contains(column) {
            let distinct = events.len().min(GROUP_ROWS) as u64;
            properties = properties
                .set_column_bloom_filter_fpp(path.clone(), 0.005)
                .set_column_bloom_filter_max_ndv(path, distinct);
        }
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let write = || {
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), to_arrow(&events[..0]).schema(), options)?;
        events.chunks(4096).try_for_each(|chunk| writer.write(&to_arrow(chunk)))?;
        writer.into_inner()
    };
    let mut bytes = write().or_failed("cannot write Parquet")?;
    if let Some(place) = checksum_place(&bytes) {
        let checksum = Digest::of(&bytes);
        bytes[place].copy_from_slice(&checksum.hex());
    }
    Ok(bytes)
}

fn checksum_place(bytes: &[u8]) -> Option<std::ops::Range<usize>> {
    // Thrift puts a field tag and a length between the key and its value.
    let start = memchr::memmem::rfind(bytes, CHECKSUM_KEY.as_bytes())? + CHECKSUM_KEY.len() + 2;
    bytes.get(start..start + 64).map(|_| start..start + 64)
}

/// Whether a file that `archive_file` wrote still has its bytes.
pub fn checksum_holds(bytes: &[u8]) -> bool {
    checksum_place(bytes).is_some_and(|place| {
        Digest::of_parts(&[&bytes[..place.start], &[b'0'; 64], &bytes[place.end..]]).hex() == bytes[place]
    })
}
