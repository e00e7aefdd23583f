//! The unarchived end of the audit topic.

use super::{
    archive_offset::ArchiveOffset,
    broker::{Broker, Cursor},
    client::READER_GROUP,
    partition_tail::{CachedChain, ChainTail, PartitionTail},
    topic::Topic,
};
use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Seq},
};
use crate::encoding::chain::Tip;
use crate::storage::{
    archive::Archive,
    lock,
    log::{Tail, memory::partition_of, tail::TailSource},
    trail::{Flow, Trail},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

struct KafkaTail {
    broker: Arc<dyn Broker>,
    archive: Archive,
    /// The unarchived part of each partition.
    ranges: BTreeMap<i32, UnarchivedRange>,
    /// The chains that have events in the tail.
    chains: BTreeMap<Tenant, ChainEnd>,
    /// Whether some chains of those partitions are left out.
    is_partial: bool,
}

struct UnarchivedRange {
    archived: Arc<ArchiveOffset>,
    /// The end of the partition when the tail was opened.
    end: i64,
    cached_bytes_max: usize,
    /// For a partition that was too long to keep: the records of the chains that were last read again.
    reread: Mutex<BTreeMap<Tenant, Arc<Payloads>>>,
}

type Payloads = Vec<Vec<u8>>;

struct ChainEnd {
    /// Where the events were found. It differs from `partition_of` if the topic's partition count was changed.
    partition: i32,
    tip: Tip,
    bytes: usize,
    cached: Option<CachedChain>,
}

/// The archive followed by the cluster's tail. With `only`, the tail of other tenants may be left out.
pub fn trail_on(broker: &Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Trail> {
    let tail = open(broker.clone(), archive, only)?;
    Ok(Trail { tail, ..Trail::of_archive(archive.clone()) })
}

/// Reads the tail from its start. `FollowedTails` is for a process that needs it again and again.
pub(super) fn open(broker: Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
    let topic_id = broker.topic_id(Topic::Audit)?;
    let mut builder = TailBuilder::new(broker.clone(), archive.clone());
    // One cursor serves all the partitions, and none is opened if the archive is up to date.
    let mut shared_cursor: Option<Box<dyn Cursor>> = None;
    for partition in partitions_to_read(broker.partition_count(), only) {
        let archived = ArchiveOffset::load(archive, &topic_id, partition)?;
        let (first, end) = broker.offsets(Topic::Audit, partition)?;
        let mut tail = PartitionTail::new(&*broker, partition, archived, first);
        if tail.end < end {
            let cursor = match &mut shared_cursor {
                Some(cursor) => {
                    cursor.seek(Topic::Audit, partition, tail.end)?;
                    cursor
                }
                empty => empty.insert(tail.open_cursor(&*broker)?),
            };
            tail.read_to(&mut **cursor, end)?;
        }
        builder.add(&tail, None);
    }
    Ok(builder.finish())
}

pub(super) fn partitions_to_read(partition_count: i32, only: Option<&Tenant>) -> Vec<i32> {
    match only {
        Some(tenant) => vec![partition_of(tenant, partition_count)],
        None => (0..partition_count).collect(),
    }
}

/// Makes a fixed view of some partitions' tails.
pub(super) struct TailBuilder {
    tail: Tail,
    source: KafkaTail,
}

impl TailBuilder {
    pub fn new(broker: Arc<dyn Broker>, archive: Archive) -> Self {
        let source = KafkaTail { broker, archive, ranges: BTreeMap::new(), chains: BTreeMap::new(), is_partial: false };
        Self { tail: Tail::default(), source }
    }

    /// Adds a partition's chains, or `only` one of them.
    pub fn add(&mut self, from: &PartitionTail, only: Option<&Tenant>) {
        let range = UnarchivedRange {
            archived: from.archived.clone(),
            end: from.end,
            cached_bytes_max: from.cached_bytes_max,
            reread: Mutex::default(),
        };
        self.source.ranges.insert(from.partition, range);
        let Some(tenant) = only else {
            for (tenant, tip) in &from.archived.tips {
                self.add_tip(tenant, *tip);
            }
            for (tenant, chain) in &from.chains {
                self.add_chain(from.partition, tenant, chain);
            }
            return;
        };
        self.source.is_partial = true;
        if let Some(tip) = from.archived.tips.get(tenant) {
            self.add_tip(tenant, *tip);
        }
        if let Some(chain) = from.chains.get(tenant) {
            self.add_chain(from.partition, tenant, chain);
        }
    }

    pub fn finish(self) -> Tail {
        Tail { source: Some(Box::new(self.source)), ..self.tail }
    }

    fn add_chain(&mut self, partition: i32, tenant: &Tenant, chain: &ChainTail) {
        self.add_tip(tenant, chain.tip);
        self.tail.erased.extend(chain.index.erased.clone());
        self.tail.documents.extend(chain.index.documents.clone());
        self.tail.sources.extend(chain.index.sources.clone());
        self.source
            .chains
            .insert(tenant.clone(), ChainEnd { partition, tip: chain.tip, bytes: chain.bytes, cached: chain.cached() });
    }

    fn add_tip(&mut self, tenant: &Tenant, tip: Tip) {
        let known = self.tail.tips.entry(tenant.clone()).or_default();
        if tip.seq >= known.seq {
            *known = tip;
        }
    }
}

impl KafkaTail {
    fn read_from_topic(&self, tenant: &Tenant, chain: &ChainEnd, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let range = &self.ranges[&chain.partition];
        if chain.bytes > range.cached_bytes_max {
            return self.each_record(chain.partition, |owner, payload| {
                if owner == *tenant { each(ArchiveOffset::event_in(Some(payload))?) } else { Ok(true) }
            });
        }
        for payload in self.reread(tenant, chain.partition)?.iter() {
            let wants_more = each(ArchiveOffset::event_in(Some(payload))?)?;
            if !wants_more {
                break;
            }
        }
        Ok(())
    }

    /// A chain's records. Readers go through the tenants by name, so one pass over the partition also collects the next
    /// chains, as many as fit. A pass for each chain would take a time that grows as the square of their number.
    fn reread(&self, tenant: &Tenant, partition: i32) -> Result<Arc<Payloads>> {
        let range = &self.ranges[&partition];
        let mut reread = lock(&range.reread);
        if !reread.contains_key(tenant) {
            reread.clear();
            let mut payloads = BTreeMap::new();
            let mut room = range.cached_bytes_max;
            for (name, chain) in self.chains.range::<Tenant, _>(tenant..) {
                if chain.partition == partition && chain.bytes <= room {
                    room -= chain.bytes;
                    payloads.insert(name.clone(), Payloads::new());
                }
            }
            self.each_record(partition, |owner, payload| {
                if let Some(chain) = payloads.get_mut(&owner) {
                    chain.push(payload.to_vec());
                }
                Ok(true)
            })?;
            reread.extend(payloads.into_iter().map(|(name, chain)| (name, Arc::new(chain))));
        }
        Ok(reread[tenant].clone())
    }

    fn each_record(&self, partition: i32, mut each: impl FnMut(Tenant, &[u8]) -> Flow) -> Result<()> {
        let range = &self.ranges[&partition];
        let mut cursor = self.broker.cursor(READER_GROUP, Topic::Audit, partition, range.archived.offset)?;
        cursor.read_to(range.end, &mut |entry| match ArchiveOffset::tenant_in(entry.key) {
            Some(tenant) if entry.offset < range.end => each(tenant, entry.payload.unwrap_or_default()),
            _ => Ok(true),
        })
    }
}

impl TailSource for KafkaTail {
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let Some(chain) = self.chains.get(tenant) else { return Ok(()) };
        match &chain.cached {
            Some(cached) => cached.read(first, each),
            None => self.read_from_topic(tenant, chain, each),
        }
    }

    fn find(&self, tenant: &Tenant, first: Seq, column: Column, value: &str) -> Option<Vec<Seq>> {
        let cached = self.chains.get(tenant)?.cached.as_ref()?;
        cached.find(first, column, value)
    }

    /// Advances the archive offset of each partition whose chains are all archived to their ends. Kafka's retention
    /// deletes the records later.
    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, _: bool) -> Result<()> {
        if self.is_partial {
            return Err(Error::failed("a tail that leaves chains out cannot be trimmed"));
        }
        for (partition, UnarchivedRange { archived, end, .. }) in self.ranges {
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
            let mut archived = Arc::unwrap_or_clone(archived);
            archived.offset = end;
            for (tenant, chain) in chains {
                archived.tips.insert(tenant.clone(), chain.tip);
            }
            archived.save(&self.archive)?;
        }
        Ok(())
    }
}
