//! The unarchived end of the audit topic.

use super::{Kafka, Reader, Topic};
use crate::domain::{
    Context, Result, Tenant,
    event::{Event, Seq, check_format},
};
use crate::encoding::{avro::Record, chain::Tip};
use crate::storage::{
    archive::Archive,
    log::{Tail, TailSource},
    trail::Flow,
};
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A tail of up to this many bytes is read once and kept. A longer one is read again for each tenant.
const KEPT_BYTES_MAX: usize = 64 << 20;

/// How far one partition of the audit topic is archived. It lies in the archive, since it is true of that archive
/// alone, and it outlives a consumer group's offsets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mark {
    pub offset: i64,
    pub tips: BTreeMap<Tenant, Tip>,
    #[serde(skip)]
    name: String,
}

impl Mark {
    pub fn load(archive: &Archive, topic_id: &str, partition: i32) -> Result<Self> {
        let name = format!("marks/{topic_id}-{partition}.json");
        Ok(Self { name: name.clone(), ..archive.store.get_json(&name)?.unwrap_or_default() })
    }

    pub fn save(&self, archive: &Archive) -> Result<()> {
        archive.store.put(&self.name, serde_json::to_vec(self).or_failed("cannot write a mark")?)
    }

    /// The tenant in an audit record's key, `<tenant>/<seq>`.
    pub fn tenant_of(message: &BorrowedMessage) -> Option<Tenant> {
        str::from_utf8(message.key()?).ok()?.split_once('/')?.0.parse().ok()
    }

    pub fn event_in(payload: Option<&[u8]>) -> Result<Event> {
        let event = Event::decode(payload.unwrap_or_default()).map_err(|error| error.at("on the audit topic"))?;
        check_format(event.format).map(|()| event)
    }
}

struct KafkaTail {
    kafka: Kafka,
    archive: Archive,
    /// Each partition's mark and end.
    spans: BTreeMap<i32, (Mark, i64)>,
    kept: Option<BTreeMap<Tenant, Vec<Vec<u8>>>>,
    /// The tenants that have events in it.
    active: BTreeMap<Tenant, Tip>,
}

pub(super) fn open(kafka: &Kafka, archive: &Archive, only: Option<&Tenant>) -> Result<Tail> {
    let (topic_id, mut tail, mut bytes) = (kafka.topic_id(&kafka.address.topic(Topic::Audit))?, Tail::default(), 0);
    let mut source = KafkaTail {
        kafka: kafka.clone(),
        archive: archive.clone(),
        spans: BTreeMap::new(),
        kept: Some(BTreeMap::new()),
        active: BTreeMap::new(),
    };
    let mut reader = None;
    for partition in
        (0..kafka.partitions).filter(|partition| only.is_none_or(|tenant| kafka.partition_of(tenant) == *partition))
    {
        let (mark, (first, end)) =
            (Mark::load(archive, &topic_id, partition)?, kafka.offsets(Topic::Audit, partition)?);
        tail.tips.extend(mark.tips.clone());
        if mark.offset.max(first) < end {
            let reader: &mut Reader = match &mut reader {
                Some(reader) => reader,
                empty => empty.insert(Reader::new(&kafka.address, "reader")?),
            };
            reader.seek(Topic::Audit, partition, mark.offset.max(first))?;
            reader.read_to(end, |message| {
                let Some(tenant) = Mark::tenant_of(message).filter(|_| message.offset() < end) else { return Ok(true) };
                let tip = source.active.entry(tenant.clone()).or_default();
                // One that cannot be read fails the scan that reaches it, which can say where.
                if let Ok(event) = Mark::event_in(message.payload())
                    && event.seq > tip.seq
                {
                    *tip = Tip::of(&event);
                    tail.note(&event);
                }
                bytes += message.payload_len();
                source.kept.take_if(|_| bytes > KEPT_BYTES_MAX);
                if let Some(kept) = &mut source.kept {
                    kept.entry(tenant).or_default().push(message.payload().unwrap_or_default().to_vec());
                }
                Ok(true)
            })?;
        }
        source.spans.insert(partition, (mark, end));
    }
    for (tenant, tip) in &source.active {
        let known = tail.tips.entry(tenant.clone()).or_default();
        *known = if tip.seq >= known.seq { *tip } else { *known };
    }
    tail.source = Some(Box::new(source));
    Ok(tail)
}

impl TailSource for KafkaTail {
    fn read(&self, tenant: &Tenant, _: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let partition = self.kafka.partition_of(tenant);
        match (&self.kept, self.spans.get(&partition).filter(|_| self.active.contains_key(tenant))) {
            (_, None) => Ok(()),
            (Some(kept), _) => {
                let flows = kept.get(tenant).into_iter().flatten().map(|payload| each(Mark::event_in(Some(payload))?));
                { flows }.find(|flow| *flow != Ok(true)).transpose().map(drop)
            }
            (None, Some((mark, end))) => {
                self.kafka.reader("reader", Topic::Audit, partition, mark.offset)?.read_to(*end, |message| {
                    let is_wanted = message.offset() < *end && Mark::tenant_of(message).as_ref() == Some(tenant);
                    if is_wanted { each(Mark::event_in(message.payload())?) } else { Ok(true) }
                })
            }
        }
    }

    fn shed(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, _: bool) -> Result<()> {
        for (partition, (mut mark, end)) in self.spans.into_iter().filter(|(_, (mark, end))| mark.offset < *end) {
            let here: Vec<_> =
                self.active.iter().filter(|(tenant, _)| self.kafka.partition_of(tenant) == partition).collect();
            if here.iter().all(|(tenant, tip)| tips.get(tenant).is_some_and(|archived| archived.seq >= tip.seq)) {
                mark.offset = end;
                mark.tips.extend(here.into_iter().map(|(tenant, tip)| (tenant.clone(), *tip)));
                mark.save(&self.archive)?;
            }
        }
        Ok(())
    }
}
