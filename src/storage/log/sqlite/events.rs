//! The rows of the table `events`.
//!
//! A row holds one event as JSON, or a *pack*: consecutive ingested decisions of one chain, under the `seq` of the last.
//! SQLite writes each page four times before the archive has its events, so a large ingest is mostly spent on that
//! unless its events are packed.

use super::rows::Rows;
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::{avro::Record, event_json};
use rusqlite::{
    params,
    types::{FromSql, FromSqlResult, ValueRef},
};

/// A pack is written once its events take this many bytes, so that reading one of them stays cheap.
const PACK_BYTES: usize = 512 << 10;
const PACK_KIND: &str = "(pack)";
const PACK_ZSTD_LEVEL: i32 = 1;
const UNREADABLE_PACK: &str = "a pack of events is unreadable";

/// The column `event`.
pub(super) enum Stored {
    Line(String),
    /// Avro records, each after its length in four big-endian bytes, compressed together with zstd.
    Pack(Vec<u8>),
}

impl FromSql for Stored {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        match value {
            ValueRef::Blob(bytes) => Ok(Self::Pack(bytes.to_vec())),
            _ => String::column_result(value).map(Self::Line),
        }
    }
}

impl Stored {
    pub fn events(&self) -> Result<Vec<Event>> {
        match self {
            Self::Line(line) => Ok(vec![event_json::parse_stored(line)?]),
            Self::Pack(bytes) => unpack(bytes),
        }
    }
}

fn unpack(bytes: &[u8]) -> Result<Vec<Event>> {
    let records = zstd::decode_all(bytes).or_damaged(UNREADABLE_PACK)?;
    let mut rest = records.as_slice();
    let mut events = Vec::new();
    while let Some((length, after_length)) = rest.split_first_chunk() {
        let Some((record, after_record)) = after_length.split_at_checked(u32::from_be_bytes(*length) as usize) else {
            return Err(Error::damaged(UNREADABLE_PACK));
        };
        events.push(Event::decode(record)?);
        rest = after_record;
    }
    Ok(events)
}

pub(super) fn insert(rows: Rows, event: &Event) -> Result<()> {
    let values = params![event.tenant.as_str(), event.seq, event.kind, event_json::line(event)];
    rows.execute("INSERT INTO events VALUES (?, ?, ?, ?)", values)
}

pub(super) fn find(rows: Rows, tenant: &Tenant, seq: Seq) -> Result<Option<Event>> {
    let sql = "SELECT event FROM events WHERE tenant = ? AND seq >= ? ORDER BY seq LIMIT 1";
    let Some(stored) = rows.value::<Stored>(sql, params![tenant.as_str(), seq])? else { return Ok(None) };
    Ok(stored.events()?.into_iter().find(|event| event.seq == seq))
}

/// The events of one chain that a transaction has not written yet.
#[derive(Default)]
pub(super) struct OpenPack {
    records: Vec<u8>,
    count: i64,
    last: Seq,
}

impl OpenPack {
    pub fn add(&mut self, rows: Rows, event: &Event) -> Result<()> {
        let record = event.encode()?;
        self.records.extend((record.len() as u32).to_be_bytes());
        self.records.extend(record);
        self.count += 1;
        self.last = event.seq;
        if self.records.len() >= PACK_BYTES {
            self.write(rows, &event.tenant)?;
        }
        Ok(())
    }

    pub fn write(&mut self, rows: Rows, tenant: &Tenant) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let pack = zstd::bulk::compress(&self.records, PACK_ZSTD_LEVEL).or_failed("cannot pack events")?;
        // A pack uses up one rowid for each event, since the backlog is measured in rowids.
        let sql = "INSERT INTO events (rowid, tenant, seq, kind, event) \
                   VALUES ((SELECT coalesce(max(rowid), 0) FROM events) + ?, ?, ?, ?, ?)";
        rows.execute(sql, params![self.count, tenant.as_str(), self.last, PACK_KIND, pack])?;
        self.records.clear();
        self.count = 0;
        Ok(())
    }
}
