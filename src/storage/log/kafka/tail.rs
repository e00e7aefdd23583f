//! The unarchived end of the audit topic.

use super::{
    archive_offset::ArchiveOffset,
    broker::{Broker, Cursor, Entry},
    client::READER_GROUP,
    topic::Topic,
};
use crate::domain::{
    Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::chain::Tip;
use crate::storage::{
    archive::Archive,
    log::{Tail, memory::partition_of, tail::TailSource},
    trail::{Flow, Trail},
};
use std::{collections::BTreeMap, sync::Arc};

/// A tail of up to this many bytes is read once and cached. A longer one is read again for each tenant.
const CACHED_BYTES_MAX: usize = 64 << 20;

struct KafkaTail {
    broker: Arc<dyn Broker>,
    archive: Archive,
    /// The unarchived part of each partition.
    ranges: BTreeMap<i32, UnarchivedRange>,
    /// The chains that have events in the tail.
    chains: BTreeMap<Tenant, ChainEnd>,
    /// Each tenant's encoded events, unless the tail is too long to cache.
    cache: Option<BTreeMap<Tenant, Vec<Vec<u8>>>>,
    bytes_read: usize,
}

struct UnarchivedRange {
    archived: ArchiveOffset,
    /// The end of the partition when the tail was opened.
    end: i64,
}

struct ChainEnd {
    /// Where the events were found. It differs from `partition_of` if the topic's partition count was changed.
    partition: i32,
    tip: Tip,
}

/// The archive followed by the cluster's tail. With `only`, the tail of other tenants may be left out.
pub fn trail_on(broker: &Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Trail> {
    let tail = open(broker.clone(), archive, only)?;
    Ok(Trail { tail, ..Trail::of_archive(archive.clone()) })
}

pub(super) fn open(broker: Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
    let topic_id = broker.topic_id(Topic::Audit)?;
    let mut tail = Tail::default();
    let mut source = KafkaTail::new(broker.clone(), archive.clone());
    // One cursor serves all the partitions, and none is opened if the archive is up to date.
    let mut shared_cursor: Option<Box<dyn Cursor>> = None;
    for partition in partitions_to_read(broker.partition_count(), only) {
        let archived = ArchiveOffset::load(archive, &topic_id, partition)?;
        let (first, end) = broker.offsets(Topic::Audit, partition)?;
        tail.tips.extend(archived.tips.clone());
        let start = archived.offset.max(first);
        if start < end {
            let cursor = match &mut shared_cursor {
                Some(cursor) => {
                    cursor.seek(Topic::Audit, partition, start)?;
                    cursor
                }
                empty => empty.insert(broker.cursor(READER_GROUP, Topic::Audit, partition, archived.offset)?),
            };
            cursor.read_to(end, &mut |entry| {
                if entry.offset < end {
                    source.add(partition, &entry, &mut tail);
                }
                Ok(true)
            })?;
        }
        source.ranges.insert(partition, UnarchivedRange { archived, end });
    }
    for (tenant, chain) in &source.chains {
        let tip = tail.tips.entry(tenant.clone()).or_default();
        if chain.tip.seq >= tip.seq {
            *tip = chain.tip;
        }
    }
    tail.source = Some(Box::new(source));
    Ok(tail)
}

fn partitions_to_read(partition_count: i32, only: Option<&Tenant>) -> Vec<i32> {
    match only {
        Some(tenant) => vec![partition_of(tenant, partition_count)],
        None => (0..partition_count).collect(),
    }
}

impl KafkaTail {
    fn new(broker: Arc<dyn Broker>, archive: Archive) -> Self {
        Self {
            broker,
            archive,
            ranges: BTreeMap::new(),
            chains: BTreeMap::new(),
            cache: Some(BTreeMap::new()),
            bytes_read: 0,
        }
    }

    /// Takes in one record while the tail is being opened.
    fn add(&mut self, partition: i32, entry: &Entry, tail: &mut Tail) {
        let Some(tenant) = ArchiveOffset::tenant_in(entry.key) else { return };
        let chain = self.chains.entry(tenant.clone()).or_insert(ChainEnd { partition, tip: Tip::default() });
        // An unreadable event is passed over here. The scan that reaches it fails, and can say where it is.
        if let Ok(event) = ArchiveOffset::event_in(entry.payload)
            && event.seq > chain.tip.seq
        {
            chain.tip = Tip::of(&event);
            tail.index(&event);
        }
        let payload = entry.payload.unwrap_or_default();
        self.bytes_read += payload.len();
        if self.bytes_read > CACHED_BYTES_MAX {
            self.cache = None;
        }
        if let Some(cache) = &mut self.cache {
            cache.entry(tenant).or_default().push(payload.to_vec());
        }
    }

    fn read_from_topic(&self, tenant: &Tenant, partition: i32, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let Some(range) = self.ranges.get(&partition) else { return Ok(()) };
        let mut cursor = self.broker.cursor(READER_GROUP, Topic::Audit, partition, range.archived.offset)?;
        cursor.read_to(range.end, &mut |entry| {
            let is_wanted = entry.offset < range.end && ArchiveOffset::tenant_in(entry.key).as_ref() == Some(tenant);
            if !is_wanted {
                return Ok(true);
            }
            each(ArchiveOffset::event_in(entry.payload)?)
        })
    }
}

impl TailSource for KafkaTail {
    fn read(&self, tenant: &Tenant, _: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let Some(chain) = self.chains.get(tenant) else { return Ok(()) };
        let Some(cache) = &self.cache else { return self.read_from_topic(tenant, chain.partition, each) };
        let Some(payloads) = cache.get(tenant) else { return Ok(()) };
        for payload in payloads {
            let event = ArchiveOffset::event_in(Some(payload))?;
            let wants_more = each(event)?;
            if !wants_more {
                break;
            }
        }
        Ok(())
    }

    /// Advances the archive offset of each partition whose chains are all archived to their ends. Kafka's retention
    /// deletes the records later.
    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, _: bool) -> Result<()> {
        for (partition, UnarchivedRange { mut archived, end }) in self.ranges {
            if archived.offset >= end {
                continue;
            }
            let chains: Vec<_> = self.chains.iter().filter(|(_, chain)| chain.partition == partition).collect();
            let is_all_archived =
                chains.iter().all(|(tenant, chain)| tips.get(tenant).is_some_and(|tip| tip.seq >= chain.tip.seq));
            // If no event was read from the partition, nothing shows that the archive has what lies before its end.
            if chains.is_empty() || !is_all_archived {
                continue;
            }
            archived.offset = end;
            for (tenant, chain) in chains {
                archived.tips.insert(tenant.clone(), chain.tip);
            }
            archived.save(&self.archive)?;
        }
        Ok(())
    }
}
