//! The unarchived records of one partition of the audit topic, as far as they have been read.

use super::{
    archive_offset::ArchiveOffset,
    broker::{Broker, Cursor, Entry},
    client::READER_GROUP,
    topic::Topic,
};
use crate::domain::{
    Result, Tenant,
    event::{Column, Event, Seq},
    index,
};
use crate::encoding::chain::Tip;
use crate::storage::{lock, log::Tail, trail::Flow};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

/// The most bytes of records that are kept, of all partitions together. A partition that has more than its share is
/// read from the topic again, a share at a time.
const CACHED_BYTES_MAX: usize = 256 << 20;

/// Records are handed out this many at a time, so that no lock is held while a reader works on them.
const RECORDS_AT_ONCE: usize = 256;

pub(super) struct PartitionTail {
    pub partition: i32,
    pub archived: Arc<ArchiveOffset>,
    /// The first offset that has not been read.
    pub end: i64,
    pub chains: BTreeMap<Tenant, ChainTail>,
    bytes_read: usize,
    pub cached_bytes_max: usize,
}

#[derive(Default)]
pub(super) struct ChainTail {
    pub tip: Tip,
    /// The size of its records.
    pub bytes: usize,
    /// The chain's erasures and policy documents.
    pub index: Tail,
    /// `None` once the partition has too many to keep.
    records: Option<Arc<Mutex<Vec<CachedRecord>>>>,
    /// Whether a record was unreadable, or was not the next of the chain.
    is_irregular: bool,
}

#[derive(Clone)]
struct CachedRecord {
    payload: Arc<[u8]>,
    seq: Seq,
    id_key: Option<u64>,
    ref_key: Option<u64>,
}

/// The records that a chain had at one moment. Later ones are added behind them.
pub(super) struct CachedChain {
    records: Arc<Mutex<Vec<CachedRecord>>>,
    count: usize,
    is_irregular: bool,
}

impl PartitionTail {
    /// A tail that has read nothing yet. `first_kept` is the first offset that retention has left.
    pub fn new(broker: &dyn Broker, partition: i32, archived: ArchiveOffset, first_kept: i64) -> Self {
        Self {
            partition,
            end: archived.offset.max(first_kept),
            archived: Arc::new(archived),
            chains: BTreeMap::new(),
            bytes_read: 0,
            cached_bytes_max: CACHED_BYTES_MAX / broker.partition_count() as usize,
        }
    }

    pub fn open_cursor(&self, broker: &dyn Broker) -> Result<Box<dyn Cursor>> {
        broker.cursor(READER_GROUP, Topic::Audit, self.partition, self.end)
    }

    /// Reads on to the offset `end`, with a cursor that stands where the last read ended.
    pub fn read_to(&mut self, cursor: &mut dyn Cursor, end: i64) -> Result<()> {
        cursor.read_to(end, &mut |entry| {
            self.add(&entry);
            self.end = entry.offset + 1;
            Ok(true)
        })?;
        self.end = self.end.max(end);
        Ok(())
    }

    fn add(&mut self, entry: &Entry) {
        let Some(tenant) = ArchiveOffset::tenant_in(entry.key) else { return };
        let payload = entry.payload.unwrap_or_default();
        let had_room = self.bytes_read <= self.cached_bytes_max;
        self.bytes_read += payload.len();
        let has_room = self.bytes_read <= self.cached_bytes_max;
        if had_room && !has_room {
            for chain in self.chains.values_mut() {
                chain.records = None;
            }
        }
        let chain = self.chains.entry(tenant).or_default();
        // An unreadable event is passed over here. The scan that reaches it fails, and can say where it is.
        let event = ArchiveOffset::event_in(entry.payload).ok();
        chain.follow(event.as_ref());
        chain.bytes += payload.len();
        if has_room {
            let records = chain.records.get_or_insert_default();
            lock(records).push(CachedRecord::new(payload, event.as_ref()));
        }
    }
}

impl ChainTail {
    fn follow(&mut self, event: Option<&Event>) {
        let Some(event) = event else {
            self.is_irregular = true;
            return;
        };
        if self.tip.seq > 0 && event.seq != self.tip.seq + 1 {
            self.is_irregular = true;
        }
        if event.seq > self.tip.seq {
            self.tip = Tip::of(event);
            self.index.index(event);
        }
    }

    /// The records up to now, if they are kept.
    pub fn cached(&self) -> Option<CachedChain> {
        let records = self.records.clone()?;
        let count = lock(&records).len();
        Some(CachedChain { records, count, is_irregular: self.is_irregular })
    }
}

impl CachedRecord {
    fn new(payload: &[u8], event: Option<&Event>) -> Self {
        let mut record = Self { payload: payload.into(), seq: 0, id_key: None, ref_key: None };
        if let Some(event) = event {
            record.seq = event.seq;
            record.id_key = index::key(Column::Id, &event.id);
            record.ref_key = event.r#ref.as_deref().and_then(|id| index::key(Column::Ref, id));
        }
        record
    }
}

impl CachedChain {
    /// As `Tail::read`.
    pub fn read(&self, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let start = if self.is_irregular { 0 } else { self.index_of(first) };
        for page_start in (start..self.count).step_by(RECORDS_AT_ONCE) {
            let page_end = self.count.min(page_start + RECORDS_AT_ONCE);
            let page = lock(&self.records)[page_start..page_end].to_vec();
            for record in page {
                let event = ArchiveOffset::event_in(Some(&record.payload))?;
                let wants_more = each(event)?;
                if !wants_more {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// As `Tail::find`.
    pub fn find(&self, first: Seq, column: Column, value: &str) -> Option<Vec<Seq>> {
        let key_of: fn(&CachedRecord) -> Option<u64> = match column {
            Column::Id => |record| record.id_key,
            Column::Ref => |record| record.ref_key,
            _ => return None,
        };
        let key = index::key(column, value)?;
        let start = self.index_of(first);
        let records = lock(&self.records);
        if self.is_irregular || records[0].seq > first {
            return None;
        }
        let found = records[start..self.count].iter().filter(|record| key_of(record) == Some(key));
        Some(found.map(|record| record.seq).collect())
    }

    /// How many records of a regular chain come before the event `seq`.
    fn index_of(&self, seq: Seq) -> usize {
        lock(&self.records)[..self.count].partition_point(|record| record.seq < seq)
    }
}
