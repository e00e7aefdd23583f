//! Reads one Parquet file: only the row groups and columns that are asked for.

use super::{EventFile, Store};
use crate::domain::{
    Context, Error, Result,
    event::{Column, Event, INPUTS, Seq, Type, check_format},
    time::Time,
};
use crate::encoding::{batch::Batch, parquet as format};
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::{Buf, Bytes};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    bloom_filter::Sbbf,
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData},
        reader::{ChunkReader, Length},
        statistics::Statistics,
    },
};
use std::{panic::AssertUnwindSafe, sync::Arc};

pub struct OpenFile {
    pub file: EventFile,
    store: Store,
    metadata: ArrowReaderMetadata,
}

/// Enough to hold most footers.
const FOOTER_GUESS: u64 = 32 << 10;

impl OpenFile {
    pub(super) fn open(store: &Store, file: &EventFile) -> Result<Self> {
        let (size, name) = (file.object.size, format!("{}/{}", store.url, file.object.name));
        let last = |length: u64| {
            Ok::<_, Error>(store.read(&file.object, std::slice::from_ref(&(size - length.min(size)..size)))?.remove(0))
        };
        let mut end = if size < 12 { Bytes::new() } else { last(FOOTER_GUESS)? };
        let length = end
            .strip_suffix(b"PAR1")
            .and_then(<[u8]>::last_chunk)
            .map(|length| u64::from(u32::from_le_bytes(*length)) + 8);
        let length = length
            .filter(|length| *length <= size)
            .ok_or_else(|| Error::damaged(format!("{name} is cut short or is no Parquet file")))?;
        if length > end.len() as u64 {
            end = last(length)?;
        }
        let metadata = guarded(&name, || {
            let footer =
                Arc::new(ParquetMetaDataReader::decode_metadata(&end[end.len() - length as usize..end.len() - 8])?);
            let plain =
                ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
            let schema = Schema::new_with_metadata(
                plain.schema().fields().iter().map(uncopied).collect::<Vec<_>>(),
                plain.schema().metadata().clone(),
            );
            ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(Arc::new(schema)))
        })?;
        let open = Self { file: file.clone(), store: store.clone(), metadata };
        // A writer gives a file one format. A row that differs from the rest was changed, which its hash will show.
        let oldest =
            (0..open.groups()).filter_map(|group| open.bounds(group, Column::Format)).map(|(oldest, _)| oldest).min();
        check_format(oldest.unwrap_or(0)).map_err(|error| error.at(&name))?;
        Ok(open)
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.store.url, self.file.object.name)
    }

    pub fn groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    fn group(&self, group: usize) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(group)
    }

    pub fn rows_in(&self, group: usize) -> i64 {
        self.group(group).num_rows().clamp(0, i32::MAX.into())
    }

    pub fn rows(&self) -> i64 {
        (0..self.groups()).map(|group| self.rows_in(group)).sum()
    }

    pub fn last(&self) -> Seq {
        self.file.first + self.rows() - 1
    }

    /// About how many bytes its events take in memory.
    pub fn estimated_bytes(&self) -> usize {
        (0..self.groups()).map(|group| self.group(group).total_byte_size().max(0) as usize).sum::<usize>()
            + 1024 * self.rows() as usize
    }

    fn chunks(&self, group: usize, column: Column) -> impl Iterator<Item = (usize, &ColumnChunkMetaData)> {
        self.group(group)
            .columns()
            .iter()
            .enumerate()
            .filter(move |(_, chunk)| chunk.column_path().parts()[0] == column.name())
    }

    fn statistics(&self, group: usize, column: Column) -> Option<&Statistics> {
        self.chunks(group, column).next()?.1.statistics()
    }

    fn bounds(&self, group: usize, column: Column) -> Option<(i64, i64)> {
        let Statistics::Int64(values) = self.statistics(group, column)? else { return None };
        Some((*values.min_opt()?, *values.max_opt()?))
    }

    fn nulls(&self, group: usize, column: Column) -> Option<u64> {
        self.statistics(group, column)?.null_count_opt()
    }

    fn is_all_null(&self, group: usize, column: Column) -> bool {
        self.nulls(group, column) == Some(self.rows_in(group) as u64)
    }

    /// The earliest and latest `at` that the group may hold.
    pub fn times(&self, group: usize) -> (Time, Time) {
        // Another tool may have rewritten the file in another unit, so only bounds within the file's day are believed.
        let stated = self.bounds(group, Column::At).map(|(first, last)| (Time(first), Time(last)));
        let start = Time(self.file.day * crate::domain::time::DAY);
        stated
            .filter(|(first, _)| first.day() == self.file.day)
            .unwrap_or((start, start.plus(crate::domain::time::DAY - 1)))
    }

    /// False only if none of the columns holds the value in this group.
    pub fn may_hold(&self, group: usize, columns: &[Column], value: &str) -> Result<bool> {
        let mut ranges = Vec::new();
        for column in columns.iter().filter(|column| !self.is_all_null(group, **column)) {
            let place = self
                .chunks(group, *column)
                .next()
                .and_then(|(_, chunk)| chunk.bloom_filter_offset().zip(chunk.bloom_filter_length()));
            let Some((start, length)) = place else { return Ok(true) };
            ranges.push(start as u64..(start as u64).saturating_add(length as u64));
        }
        let filters = self.store.read(&self.file.object, &ranges)?;
        guarded(&self.name(), || {
            filters.iter().try_fold(false, |found, bytes| Ok(found || Sbbf::from_bytes(bytes)?.check(&value)))
        })
    }

    /// The columns that reading `wanted` takes. An input's hash is needed only where an input is gone.
    pub fn needed(&self, group: usize, wanted: &[Column], erasing: bool) -> Vec<Column> {
        let some_gone = |input, hash| {
            erasing || self.nulls(group, input).is_none() || self.nulls(group, input) != self.nulls(group, hash)
        };
        let hashes = INPUTS
            .into_iter()
            .filter(|(input, hash)| wanted.contains(input) && some_gone(*input, *hash))
            .map(|(_, hash)| hash);
        let is_empty = |column: &Column| column.kind() != Type::List && self.is_all_null(group, *column);
        wanted.iter().copied().chain(hashes).chain([Column::Seq]).filter(|column| !is_empty(column)).collect()
    }

    pub fn read(&self, group: usize, columns: &[Column]) -> Result<Batch> {
        let mut chunks: Vec<_> = columns.iter().flat_map(|column| self.chunks(group, *column)).collect();
        chunks.sort_by_key(|(leaf, _)| *leaf);
        chunks.dedup_by_key(|(leaf, _)| *leaf);
        let place = |(_, chunk): &(usize, &ColumnChunkMetaData)| {
            let start =
                chunk.dictionary_page_offset().filter(|offset| *offset > 0).unwrap_or(chunk.data_page_offset()) as u64;
            start..start.saturating_add(chunk.compressed_size() as u64)
        };
        let ranges: Vec<_> = chunks.iter().map(place).collect();
        let parts =
            Parts(ranges.iter().map(|range| range.start).zip(self.store.read(&self.file.object, &ranges)?).collect());
        let record = guarded(&self.name(), || {
            let mask = ProjectionMask::leaves(self.metadata.parquet_schema(), chunks.iter().map(|(leaf, _)| *leaf));
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(parts, self.layout(group, columns)?);
            let mut reader = builder
                .with_row_groups(vec![group])
                .with_projection(mask)
                .with_batch_size(self.rows_in(group) as usize)
                .build()?;
            let record = reader.next().transpose()?.filter(|record| record.num_rows() as i64 == self.rows_in(group));
            record.ok_or_else(|| ParquetError::General("rows are missing".to_owned()))
        })?;
        Batch::new(&record).map_err(|error| error.at(self.name()))
    }

    /// The decoder builds a dictionary row by row for a column of nulls, so such a column is read as views instead.
    fn layout(&self, group: usize, columns: &[Column]) -> Result<ArrowReaderMetadata, ParquetError> {
        let is_empty = |column: &&Column| column.kind() == Type::Label && self.is_all_null(group, **column);
        let empty: Vec<_> = columns.iter().filter(is_empty).map(|column| column.name()).collect();
        if empty.is_empty() {
            return Ok(self.metadata.clone());
        }
        let (schema, retyped) = (self.metadata.schema(), |field: &FieldRef| match field.data_type() {
            DataType::Dictionary(..) if empty.contains(&field.name().as_str()) => {
                Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View))
            }
            _ => field.clone(),
        });
        let schema = Schema::new_with_metadata(
            schema.fields().iter().map(retyped).collect::<Vec<_>>(),
            schema.metadata().clone(),
        );
        ArrowReaderMetadata::try_new(
            self.metadata.metadata().clone(),
            ArrowReaderOptions::new().with_schema(Arc::new(schema)),
        )
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for group in (0..self.groups()).filter(|group| self.rows_in(*group) > 0) {
            for row in self.read(group, Column::ALL)?.rows() {
                events.push(Event::from_row(&row).map_err(|error| error.at(self.name()))?);
            }
        }
        Ok(events)
    }

    /// Checks the bytes that the chain does not cover. A file that another tool rewrote has no checksum to hold.
    pub fn check_bytes(&self) -> Result<()> {
        if self.metadata.metadata().file_metadata().created_by() == Some(format::CREATED_BY) {
            let bytes = self.store.read(&self.file.object, std::slice::from_ref(&(0..self.file.object.size)))?;
            if !format::checksum_holds(&bytes[0]) {
                return Err(Error::damaged(format!("{} fails its checksum", self.name())));
            }
        }
        Ok(())
    }
}

/// Has text read as views of the page, or as keys of its dictionary, so that none is copied.
fn uncopied(field: &FieldRef) -> FieldRef {
    let kind = match Column::named(field.name()) {
        _ if field.data_type() != &DataType::Utf8 => return field.clone(),
        Some(column) if column.kind() == Type::Label => {
            DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
        }
        _ => DataType::Utf8View,
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

/// The decoder can panic on damaged bytes; that is one more way for a file to be unreadable.
fn guarded<T>(name: &str, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let decoded = crate::domain::panics::catch_expected(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(ParquetError::General("invalid encoding".to_owned())));
    decoded.or_damaged(format_args!("{name} is unreadable"))
}

/// The fetched parts of a file, each with its offset.
struct Parts(Vec<(u64, Bytes)>);

impl Parts {
    fn from(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = |(offset, bytes): &(u64, Bytes)| {
            let skip = start.checked_sub(*offset).filter(|skip| *skip + length.max(1) as u64 <= bytes.len() as u64)?;
            Some(bytes.slice(skip as usize..))
        };
        self.0.iter().find_map(rest).ok_or_else(|| ParquetError::General("a page lies outside its column".to_owned()))
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.0.iter().map(|(offset, bytes)| offset + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Parts {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length == 0 { Ok(Bytes::new()) } else { self.from(start, length).map(|bytes| bytes.slice(..length)) }
    }
}
