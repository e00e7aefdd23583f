//! A shard's result: one zstd frame of records, each a length and postcard. First the plan and the shard's number, then
//! each part's pending rows and a `None`, then the sums.

use crate::domain::{
    Context, Error, Result,
    digest::Digest,
    event::{Cell, Column, Event, Row},
};
use crate::jobs::replay::{
    JUDGED, SHOWN,
    chain_replay::Pending,
    field_coverage::StoredCoverage,
    report::Builder,
    sums::{EXAMPLE_CHARS_MAX, Sums},
};
use crate::storage::archive::Store;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{self, BufReader, BufWriter, Read, Write};

/// A row that the ordered pass must see, cut down to what that reads.
#[derive(Serialize, Deserialize)]
pub(super) struct Item<P = Pending> {
    pub candidate: usize,
    pub row: Event,
    pub pending: P,
}

const UNWRITABLE: &str = "cannot write a shard's result";

pub(super) struct Writer {
    out: BufWriter<zstd::Encoder<'static, Vec<u8>>>,
    record: Vec<u8>,
}

impl Writer {
    pub fn new(plan: Digest, shard: usize) -> Result<Self> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).or_failed(UNWRITABLE)?;
        encoder.include_checksum(true).or_failed(UNWRITABLE)?;
        let mut writer = Self { out: BufWriter::with_capacity(1 << 17, encoder), record: Vec::new() };
        writer.put(&(plan, shard)).map(|()| writer)
    }

    fn put(&mut self, record: &impl Serialize) -> Result<()> {
        self.record.clear();
        self.record = postcard::to_extend(record, std::mem::take(&mut self.record)).or_failed(UNWRITABLE)?;
        let length = (self.record.len() as u64).to_le_bytes();
        self.out.write_all(&length).and_then(|()| self.out.write_all(&self.record)).or_failed(UNWRITABLE)
    }

    pub fn pending(&mut self, candidate: usize, whole: &impl Row, pending: &Pending, is_shown: bool) -> Result<()> {
        let mut row = Event::default();
        for column in JUDGED.iter().chain(&[Column::Seq, Column::Engine]).chain(SHOWN.iter().filter(|_| is_shown)) {
            if let Some(cell) = Some(whole.cell(*column)).filter(|cell| *cell != Cell::Null) {
                row.set(*column, cell)?;
            }
        }
        // One character more than an example shows, so that it is known to be cut.
        let start = |args: &str| {
            args[..args.char_indices().nth(EXAMPLE_CHARS_MAX + 1).map_or(args.len(), |(end, _)| end)].to_owned()
        };
        row.args = whole.text(Column::Args).map(start);
        self.put(&Some(Item { candidate, row, pending }))
    }

    pub fn end_part(&mut self) -> Result<()> {
        self.put(&None::<Item>)
    }

    pub fn finish(mut self, reports: Vec<Builder>) -> Result<Vec<u8>> {
        self.put(&reports.iter().map(|report| (&report.sums, report.field_coverage.hand_on())).collect::<Vec<_>>())?;
        self.out
            .into_inner()
            .map_err(io::IntoInnerError::into_error)
            .and_then(zstd::Encoder::finish)
            .or_failed(UNWRITABLE)
    }
}

pub(super) struct Reader {
    name: String,
    input: BufReader<zstd::Decoder<'static, bytes::buf::Reader<Bytes>>>,
    record: Vec<u8>,
}

impl Reader {
    pub fn open(place: &Store, name: &str, plan: Digest, shard: usize) -> Result<Self> {
        let (bytes, name) = (place.get(name)?.unwrap_or_default(), format!("{}/{name}", place.url));
        // The checksum stands at the end, and nothing may be believed before it.
        zstd::stream::copy_decode(&bytes[..], io::sink()).map_err(|error| unreadable(&name, error))?;
        let input = BufReader::with_capacity(
            1 << 17,
            zstd::Decoder::with_buffer(bytes.reader()).map_err(|error| unreadable(&name, error))?,
        );
        let mut reader = Self { name, input, record: Vec::new() };
        if reader.take::<(Digest, usize)>()? == (plan, shard) {
            Ok(reader)
        } else {
            Err(unreadable(&reader.name, "it is of another shard or plan"))
        }
    }

    fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 8];
        self.record.clear();
        let read = self
            .input
            .read_exact(&mut length)
            .and_then(|()| (&mut self.input).take(u64::from_le_bytes(length)).read_to_end(&mut self.record));
        read.map_err(|error| unreadable(&self.name, error))?;
        postcard::from_bytes(&self.record).map_err(|error| unreadable(&self.name, error))
    }

    /// `None` at the end of each part.
    pub fn next(&mut self) -> Result<Option<Item>> {
        self.take()
    }

    pub fn finish(mut self, reports: &mut [Builder]) -> Result<()> {
        for (report, (sums, stored_coverage)) in reports.iter_mut().zip(self.take::<Vec<(Sums, StoredCoverage)>>()?) {
            report.sums.merge(sums);
            report.field_coverage.merge(stored_coverage);
        }
        Ok(())
    }
}

fn unreadable(name: &str, why: impl std::fmt::Display) -> Error {
    Error::damaged(format!("{name} is unreadable: {why}; delete it, and run that shard again"))
}
