//! Reads one Parquet file of events, fetching only the row groups and columns that are asked for.

use super::{decoder, event_file::EventFile, fetched::FetchedRanges, footer, store::Store};
use crate::domain::{
    Error, Result,
    event::{Column, Event, INPUTS, Seq, Type, check_format},
    tally::Tallies,
    time::{DAY, Time},
};
use crate::encoding::{
    batch::Batch,
    parquet::{CREATED_BY, checksum_holds},
    tallies,
};
use arrow::array::RecordBatch;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
    },
    bloom_filter::Sbbf,
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, RowGroupMetaData},
        statistics::Statistics,
    },
};
use std::ops::Range;

/// About how many bytes an event takes in memory besides its values.
const EVENT_OVERHEAD_BYTES: usize = 1024;

/// A file of events whose footer has been read. A `group` in its methods is the index of a row group.
pub struct OpenFile {
    pub file: EventFile,
    store: Store,
    metadata: ArrowReaderMetadata,
}

/// The data of one leaf column in one row group. A column of maps has two leaves, for its keys and its values.
struct ColumnChunk<'a> {
    /// The leaf's index in the Parquet schema.
    leaf: usize,
    metadata: &'a ColumnChunkMetaData,
}

impl ColumnChunk<'_> {
    /// Where the chunk's pages lie in the file. The dictionary page comes first, if there is one.
    fn byte_range(&self) -> Range<u64> {
        let start = match self.metadata.dictionary_page_offset() {
            Some(offset) if offset > 0 => offset as u64,
            _ => self.metadata.data_page_offset() as u64,
        };
        start..start.saturating_add(self.metadata.compressed_size() as u64)
    }
}

/// The least and the greatest value of an integer column in one row group.
struct Bounds {
    min: i64,
    max: i64,
}

impl OpenFile {
    pub(super) fn open(store: &Store, file: &EventFile) -> Result<Self> {
        let metadata = footer::read(store, &file.object)?;
        let open = Self { file: file.clone(), store: store.clone(), metadata };
        check_format(open.format()).map_err(|error| error.at(open.name()))?;
        Ok(open)
    }

    /// The version of the event format, or 0 if the footer does not give it.
    ///
    /// A writer uses one format for a whole file, so the oldest format is taken. A row with a newer one was changed,
    /// which its hash will show.
    fn format(&self) -> i64 {
        let bounds = (0..self.groups()).filter_map(|group| self.bounds(group, Column::Format));
        bounds.map(|bounds| bounds.min).min().unwrap_or(0)
    }

    /// The file's full address, for a message.
    pub fn name(&self) -> String {
        self.store.url_of(&self.file.object.name)
    }

    /// The number of row groups.
    pub fn groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    fn group(&self, group: usize) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(group)
    }

    pub fn rows_in(&self, group: usize) -> i64 {
        // A damaged footer may give any number.
        self.group(group).num_rows().clamp(0, i32::MAX.into())
    }

    pub fn rows(&self) -> i64 {
        (0..self.groups()).map(|group| self.rows_in(group)).sum()
    }

    /// The `seq` of the file's last event.
    pub fn last(&self) -> Seq {
        self.file.first + self.rows() - 1
    }

    /// About how many bytes the file's events take in memory.
    pub fn estimated_bytes(&self) -> usize {
        let value_bytes: usize =
            (0..self.groups()).map(|group| self.group(group).total_byte_size().max(0) as usize).sum();
        value_bytes + EVENT_OVERHEAD_BYTES * self.rows() as usize
    }

    fn chunks(&self, group: usize, column: Column) -> impl Iterator<Item = ColumnChunk<'_>> {
        let leaves = self.group(group).columns().iter().enumerate();
        let chunks = leaves.map(|(leaf, metadata)| ColumnChunk { leaf, metadata });
        chunks.filter(move |chunk| chunk.metadata.column_path().parts()[0] == column.name())
    }

    fn statistics(&self, group: usize, column: Column) -> Option<&Statistics> {
        let chunk = self.chunks(group, column).next()?;
        chunk.metadata.statistics()
    }

    fn bounds(&self, group: usize, column: Column) -> Option<Bounds> {
        let Statistics::Int64(values) = self.statistics(group, column)? else { return None };
        Some(Bounds { min: *values.min_opt()?, max: *values.max_opt()? })
    }

    fn null_count(&self, group: usize, column: Column) -> Option<u64> {
        self.statistics(group, column)?.null_count_opt()
    }

    /// An empty list counts as null here, since the statistics do not tell the two apart.
    pub(crate) fn is_all_null(&self, group: usize, column: Column) -> bool {
        self.null_count(group, column) == Some(self.rows_in(group) as u64)
    }

    /// The earliest and the latest `at` that the group may hold.
    pub fn times(&self, group: usize) -> (Time, Time) {
        // Another tool may have rewritten the file in another unit, so bounds are trusted only within the file's day.
        if let Some(bounds) = self.bounds(group, Column::At)
            && Time(bounds.min).day() == self.file.day
        {
            return (Time(bounds.min), Time(bounds.max));
        }
        let midnight = Time(self.file.day * DAY);
        (midnight, midnight.plus(DAY - 1))
    }

    /// Asks the group's bloom filters. Returns false only if none of the columns holds the value in this group.
    pub fn may_hold(&self, group: usize, columns: &[Column], value: &str) -> Result<bool> {
        let mut ranges = Vec::new();
        for &column in columns {
            if self.is_all_null(group, column) {
                continue;
            }
            match self.bloom_filter_range(group, column) {
                Some(range) => ranges.push(range),
                None => return Ok(true),
            }
        }
        let filters = self.store.read(&self.file.object, &ranges)?;
        decoder::guarded(&self.name(), || {
            for filter in &filters {
                if Sbbf::from_bytes(filter)?.check(&value) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    fn bloom_filter_range(&self, group: usize, column: Column) -> Option<Range<u64>> {
        let chunk = self.chunks(group, column).next()?;
        let start = chunk.metadata.bloom_filter_offset()? as u64;
        let length = chunk.metadata.bloom_filter_length()? as u64;
        Some(start..start.saturating_add(length))
    }

    /// The columns to fetch from a group in order to read `wanted`. `erasing` says that the reader will hide some of
    /// the group's inputs.
    ///
    /// `seq` is always fetched. An input's hash is fetched only where an input may be gone, since it then tells an
    /// erased input from one that was never given. A column that is null throughout is left out, unless it is a list.
    pub fn needed(&self, group: usize, wanted: &[Column], erasing: bool) -> Vec<Column> {
        let mut columns = Vec::with_capacity(wanted.len() + INPUTS.len() + 1);
        columns.extend_from_slice(wanted);
        for (input, hash) in INPUTS {
            if wanted.contains(&input) && (erasing || self.may_lack_input(group, input, hash)) {
                columns.push(hash);
            }
        }
        columns.push(Column::Seq);
        columns.retain(|column| column.kind() == Type::List || !self.is_all_null(group, *column));
        columns
    }

    /// Whether some row of the group may have the hash of an input but not the input.
    fn may_lack_input(&self, group: usize, input: Column, hash: Column) -> bool {
        let null_inputs = self.null_count(group, input);
        null_inputs.is_none() || null_inputs != self.null_count(group, hash)
    }

    /// Fetches and decodes these columns of one group.
    pub fn read(&self, group: usize, columns: &[Column]) -> Result<Batch> {
        let mut chunks: Vec<ColumnChunk> = columns.iter().flat_map(|column| self.chunks(group, *column)).collect();
        chunks.sort_by_key(|chunk| chunk.leaf);
        chunks.dedup_by_key(|chunk| chunk.leaf);
        let ranges: Vec<Range<u64>> = chunks.iter().map(ColumnChunk::byte_range).collect();
        let fetched = FetchedRanges::fetch(&self.store, &self.file.object, &ranges)?;
        let record = decoder::guarded(&self.name(), || self.decode(group, columns, &chunks, fetched))?;
        Batch::new(&record).map_err(|error| error.at(self.name()))
    }

    fn decode(
        &self,
        group: usize,
        columns: &[Column],
        chunks: &[ColumnChunk],
        fetched: FetchedRanges,
    ) -> Result<RecordBatch, ParquetError> {
        let rows = self.rows_in(group) as usize;
        let projection = ProjectionMask::leaves(self.metadata.parquet_schema(), chunks.iter().map(|chunk| chunk.leaf));
        let metadata = self.metadata_for(group, columns)?;
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, metadata)
            .with_row_groups(vec![group])
            .with_projection(projection)
            .with_batch_size(rows)
            .build()?;
        match reader.next().transpose()? {
            Some(record) if record.num_rows() == rows => Ok(record),
            _ => Err(ParquetError::General("rows are missing".to_owned())),
        }
    }

    /// The decoder builds a dictionary row by row for a column of nulls, so such a column is read as views instead.
    fn metadata_for(&self, group: usize, columns: &[Column]) -> Result<ArrowReaderMetadata, ParquetError> {
        let is_null_label = |column: &&Column| column.kind() == Type::Label && self.is_all_null(group, **column);
        let null_labels: Vec<&str> = columns.iter().filter(is_null_label).map(|column| column.name()).collect();
        if null_labels.is_empty() {
            return Ok(self.metadata.clone());
        }
        decoder::without_dictionaries(&self.metadata, &null_labels)
    }

    /// Every event as the file has it. Erased inputs that are still in the file are not hidden.
    pub fn events(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for group in 0..self.groups() {
            if self.rows_in(group) == 0 {
                continue;
            }
            let batch = self.read(group, Column::ALL)?;
            for row in batch.rows() {
                let event = Event::from_row(&row).map_err(|error| error.at(self.name()))?;
                events.push(event);
            }
        }
        Ok(events)
    }

    /// False if another tool rewrote the file. Such a tool may change rows, and keep the footer's entries.
    fn is_as_archived(&self) -> bool {
        self.metadata.metadata().file_metadata().created_by() == Some(CREATED_BY)
    }

    /// The group's tallies, if the footer has some that can be read.
    pub(crate) fn tallies(&self, group: usize) -> Option<Tallies> {
        if !self.is_as_archived() {
            return None;
        }
        let key = tallies::footer_key(group);
        let entries = self.metadata.metadata().file_metadata().key_value_metadata()?;
        let entry = entries.iter().find(|entry| entry.key == key)?;
        tallies::decode(entry.value.as_ref()?)
    }

    /// Checks the file's checksum, which protects the bytes that the chain's hashes do not cover. A file that another
    /// tool rewrote has no checksum, and passes.
    pub fn check_bytes(&self) -> Result<()> {
        if !self.is_as_archived() {
            return Ok(());
        }
        let object = &self.file.object;
        let bytes = self.store.read_range(object, 0..object.size)?;
        if !checksum_holds(&bytes) {
            return Err(Error::damaged(format!("{} fails its checksum", self.name())));
        }
        Ok(())
    }
}
