//! Writes and reads a shard's result.
//!
//! A result is one zstd frame of records. Each record is its length, in eight little-endian bytes, and then a value in
//! postcard. The values are, in order:
//!
//! 1. a `Header`;
//! 2. for each of the shard's parts, a `Some(StoredRow)` for each pending row, and then a `None`;
//! 3. a list with a `StoredSums` for each comparison.

use super::plan::Plan;
use crate::domain::{
    Context, Error, Result,
    digest::Digest,
    event::{Cell, Column, Event, Row},
};
use crate::jobs::replay::{
    field_coverage::StoredCoverage,
    groups::EXAMPLE_CHARS_MAX,
    pending::Pending,
    report_builder::ReportBuilder,
    scan_query::{JUDGED_COLUMNS, LINE_COLUMNS},
    sums::Sums,
};
use crate::storage::archive::Store;
use bytes::{Buf, Bytes, buf};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fmt::Display,
    io::{self, BufReader, BufWriter, Read, Write},
    mem,
};

const UNWRITABLE: &str = "cannot write a shard's result";
const ZSTD_LEVEL: i32 = 1;
const BUFFER_BYTES: usize = 128 << 10;

/// Says which shard of which plan a result belongs to.
#[derive(PartialEq, Serialize, Deserialize)]
struct Header {
    plan: Digest,
    shard: usize,
}

/// A row that the ordered step must see. `P` lets the writer borrow what the reader owns.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow<P = Pending> {
    /// The index of the comparison that the row is pending for.
    pub comparison: usize,
    /// Only the columns that the ordered step reads are set.
    pub row: Event,
    pub pending: P,
}

/// What a shard summed up for one comparison. `S` lets the writer borrow what the reader owns.
#[derive(Serialize, Deserialize)]
struct StoredSums<S = Sums> {
    sums: S,
    field_coverage: StoredCoverage,
}

pub(super) struct ResultWriter {
    out: BufWriter<zstd::Encoder<'static, Vec<u8>>>,
    /// A buffer that is reused for each record.
    record: Vec<u8>,
    keeps_lines: bool,
}

impl ResultWriter {
    pub fn new(plan: &Plan, shard: usize) -> Result<Self> {
        let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL).or_failed(UNWRITABLE)?;
        encoder.include_checksum(true).or_failed(UNWRITABLE)?;
        let out = BufWriter::with_capacity(BUFFER_BYTES, encoder);
        let mut writer = Self { out, record: Vec::new(), keeps_lines: plan.keeps_lines };
        writer.write_record(&Header { plan: plan.id(), shard })?;
        Ok(writer)
    }

    pub fn write_row(&mut self, comparison: usize, source: &impl Row, pending: &Pending) -> Result<()> {
        let mut row = Event::default();
        copy_columns(source, &JUDGED_COLUMNS, &mut row)?;
        copy_columns(source, &[Column::Seq, Column::Engine], &mut row)?;
        if self.keeps_lines {
            copy_columns(source, &LINE_COLUMNS, &mut row)?;
        }
        row.args = source.text(Column::Args).map(args_for_example);
        self.write_record(&Some(StoredRow { comparison, row, pending }))
    }

    pub fn end_part(&mut self) -> Result<()> {
        self.write_record(&None::<StoredRow>)
    }

    /// Writes the builders' sums, and gives the bytes of the whole result.
    pub fn finish(mut self, builders: Vec<ReportBuilder>) -> Result<Vec<u8>> {
        let all_sums: Vec<_> = builders
            .iter()
            .map(|builder| StoredSums { sums: &builder.sums, field_coverage: builder.field_coverage.to_stored() })
            .collect();
        self.write_record(&all_sums)?;
        let encoder = self.out.into_inner().map_err(io::IntoInnerError::into_error).or_failed(UNWRITABLE)?;
        encoder.finish().or_failed(UNWRITABLE)
    }

    fn write_record(&mut self, value: &impl Serialize) -> Result<()> {
        self.record.clear();
        self.record = postcard::to_extend(value, mem::take(&mut self.record)).or_failed(UNWRITABLE)?;
        let length = self.record.len() as u64;
        self.out.write_all(&length.to_le_bytes()).or_failed(UNWRITABLE)?;
        self.out.write_all(&self.record).or_failed(UNWRITABLE)
    }
}

fn copy_columns(source: &impl Row, columns: &[Column], target: &mut Event) -> Result<()> {
    for &column in columns {
        let cell = source.cell(column);
        if cell != Cell::Null {
            target.set(column, cell)?;
        }
    }
    Ok(())
}

/// The start of `args`. It keeps one character more than an example shows, so that the merge knows when to mark the
/// example as cut.
fn args_for_example(args: &str) -> String {
    match args.char_indices().nth(EXAMPLE_CHARS_MAX + 1) {
        Some((end, _)) => args[..end].to_owned(),
        None => args.to_owned(),
    }
}

pub(super) struct ResultReader {
    pub shard: usize,
    /// The result's full name, for messages.
    url: String,
    input: BufReader<zstd::Decoder<'static, buf::Reader<Bytes>>>,
    /// A buffer that is reused for each record.
    record: Vec<u8>,
}

impl ResultReader {
    pub fn open(store: &Store, plan: &Plan, shard: usize) -> Result<Self> {
        let name = plan.result_name(shard);
        let bytes = store.get(&name)?.unwrap_or_default();
        let url = format!("{}/{name}", store.url);
        // The checksum is at the end of the frame, so the whole frame is decoded once before any record is trusted.
        zstd::stream::copy_decode(&bytes[..], io::sink()).map_err(|error| unreadable(&url, error))?;

        let decoder = zstd::Decoder::with_buffer(bytes.reader()).map_err(|error| unreadable(&url, error))?;
        let input = BufReader::with_capacity(BUFFER_BYTES, decoder);
        let mut reader = Self { shard, url, input, record: Vec::new() };
        let header: Header = reader.read_record()?;
        if header != (Header { plan: plan.id(), shard }) {
            return Err(unreadable(&reader.url, "it is of another shard or plan"));
        }
        Ok(reader)
    }

    /// Gives `None` at the end of each part.
    pub fn next_row(&mut self) -> Result<Option<StoredRow>> {
        self.read_record()
    }

    /// Reads the sums that follow the last part, and adds them to the builders.
    pub fn finish(mut self, builders: &mut [ReportBuilder]) -> Result<()> {
        let all_sums: Vec<StoredSums> = self.read_record()?;
        for (builder, stored) in builders.iter_mut().zip(all_sums) {
            builder.sums.merge(stored.sums);
            builder.field_coverage.merge(stored.field_coverage);
        }
        Ok(())
    }

    fn read_record<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.fill_record().map_err(|error| unreadable(&self.url, error))?;
        postcard::from_bytes(&self.record).map_err(|error| unreadable(&self.url, error))
    }

    fn fill_record(&mut self) -> io::Result<()> {
        let mut length = [0; size_of::<u64>()];
        self.input.read_exact(&mut length)?;
        self.record.clear();
        self.input.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut self.record)?;
        Ok(())
    }
}

fn unreadable(url: &str, cause: impl Display) -> Error {
    Error::damaged(format!("{url} is unreadable: {cause}; delete it, and run that shard again"))
}
