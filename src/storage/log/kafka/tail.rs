//! The unarchived end of the audit topic.

use super::{
    Topic,
    broker::{Broker, Cursor},
};
use crate::domain::{
    Context, Result, Tenant,
    event::{Event, Seq, check_format},
};
use crate::encoding::{avro::Record, chain::Tip};
use crate::storage::{
    archive::Archive,
    log::{Tail, TailSource, memory::partition_of},
    trail::{Flow, Trail},
};
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// A tail of up to this many bytes is read once and kept. A longer one is read again for each tenant.
const KEPT_BYTES_MAX: usize = 64 << 20;

/// How far one partition of the audit topic is archived. It lies in the archive, since it is true of that archive
/// alone, and it outlives a consumer group's offsets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ArchiveOffset {
    pub offset: i64,
    pub tips: BTreeMap<Tenant, Tip>,
    #[serde(skip)]
    name: String,
}

impl ArchiveOffset {
    pub fn load(archive: &Archive, topic_id: &str, partition: i32) -> Result<Self> {
        let name = format!("marks/{topic_id}-{partition}.json");
        Ok(Self { name: name.clone(), ..archive.store.get_json(&name)?.unwrap_or_default() })
    }

    pub fn save(&self, archive: &Archive) -> Result<()> {
        archive.store.put(&self.name, serde_json::to_vec(self).or_failed("cannot write a mark")?)
    }

    /// The tenant in an audit record's key, `<tenant>/<seq>`.
    pub fn tenant_of(message: &BorrowedMessage) -> Option<Tenant> {
        Self::tenant_in(message.key()?)
    }

    pub fn tenant_in(key: &[u8]) -> Option<Tenant> {
        str::from_utf8(key).ok()?.split_once('/')?.0.parse().ok()
    }

    pub fn event_in(payload: Option<&[u8]>) -> Result<Event> {
        let event = Event::decode(payload.unwrap_or_default()).map_err(|error| error.at("on the audit topic"))?;
        check_format(event.format).map(|()| event)
    }
}

struct KafkaTail {
    broker: Arc<dyn Broker>,
    archive: Archive,
    /// Each partition's mark and end.
    spans: BTreeMap<i32, (ArchiveOffset, i64)>,
    kept: Option<BTreeMap<Tenant, Vec<Vec<u8>>>>,
    /// The tenants that have events in it, each with the partition where they lie, whatever the count is now.
    active: BTreeMap<Tenant, (i32, Tip)>,
}

/// With `only`, the tail of other tenants may be left out.
pub fn trail_on(broker: &Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Trail> {
    Ok(Trail { tail: open(broker.clone(), archive, only)?, ..Trail::of_archive(archive.clone()) })
}

pub(super) fn open(broker: Arc<dyn Broker>, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
    let (topic_id, mut tail, mut bytes) = (broker.topic_id(Topic::Audit)?, Tail::default(), 0);
    let mut source = KafkaTail {
        broker: broker.clone(),
        archive: archive.clone(),
        spans: BTreeMap::new(),
        kept: Some(BTreeMap::new()),
        active: BTreeMap::new(),
    };
    let (mut reader, partitions) = (None::<Box<dyn Cursor>>, broker.partition_count());
    for partition in
        (0..partitions).filter(|partition| only.is_none_or(|tenant| partition_of(tenant, partitions) == *partition))
    {
        let (mark, (first, end)) =
            (ArchiveOffset::load(archive, &topic_id, partition)?, broker.offsets(Topic::Audit, partition)?);
        tail.tips.extend(mark.tips.clone());
        if mark.offset.max(first) < end {
            let reader = match &mut reader {
                Some(reader) => reader.seek(Topic::Audit, partition, mark.offset.max(first)).map(|()| reader)?,
                empty => empty.insert(broker.cursor("reader", Topic::Audit, partition, mark.offset)?),
            };
            reader.read_to(end, &mut |entry| {
                let Some(tenant) = ArchiveOffset::tenant_in(entry.key).filter(|_| entry.offset < end) else {
                    return Ok(true);
                };
                let (_, tip) = source.active.entry(tenant.clone()).or_insert((partition, Tip::default()));
                // One that cannot be read fails the scan that reaches it, which can say where.
                if let Ok(event) = ArchiveOffset::event_in(entry.payload)
                    && event.seq > tip.seq
                {
                    *tip = Tip::of(&event);
                    tail.note(&event);
                }
                bytes += entry.payload.map_or(0, <[u8]>::len);
                source.kept.take_if(|_| bytes > KEPT_BYTES_MAX);
                if let Some(kept) = &mut source.kept {
                    kept.entry(tenant).or_default().push(entry.payload.unwrap_or_default().to_vec());
                }
                Ok(true)
            })?;
        }
        source.spans.insert(partition, (mark, end));
    }
    for (tenant, (_, tip)) in &source.active {
        let known = tail.tips.entry(tenant.clone()).or_default();
        *known = if tip.seq >= known.seq { *tip } else { *known };
    }
    tail.source = Some(Box::new(source));
    Ok(tail)
}

impl TailSource for KafkaTail {
    fn read(&self, tenant: &Tenant, _: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let Some(&(partition, _)) = self.active.get(tenant) else { return Ok(()) };
        match (&self.kept, self.spans.get(&partition)) {
            (_, None) => Ok(()),
            (Some(kept), _) => {
                let flows =
                    kept.get(tenant).into_iter().flatten().map(|payload| each(ArchiveOffset::event_in(Some(payload))?));
                { flows }.find(|flow| *flow != Ok(true)).transpose().map(drop)
            }
            (None, Some((mark, end))) => {
                self.broker.cursor("reader", Topic::Audit, partition, mark.offset)?.read_to(*end, &mut |entry| {
                    let is_wanted = entry.offset < *end && ArchiveOffset::tenant_in(entry.key).as_ref() == Some(tenant);
                    if is_wanted { each(ArchiveOffset::event_in(entry.payload)?) } else { Ok(true) }
                })
            }
        }
    }

    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, _: bool) -> Result<()> {
        for (partition, (mut mark, end)) in self.spans.into_iter().filter(|(_, (mark, end))| mark.offset < *end) {
            let here = self.active.iter().filter(|(_, (home, _))| *home == partition);
            let here: Vec<_> = here.map(|(tenant, (_, tip))| (tenant, tip)).collect();
            if here.iter().all(|(tenant, tip)| tips.get(tenant).is_some_and(|archived| archived.seq >= tip.seq)) {
                mark.offset = end;
                mark.tips.extend(here.into_iter().map(|(tenant, tip)| (tenant.clone(), *tip)));
                mark.save(&self.archive)?;
            }
        }
        Ok(())
    }
}
