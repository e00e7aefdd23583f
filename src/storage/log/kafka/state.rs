//! One chainer partition's output and durable state: events, answers, position and snapshots, in one transaction.

use super::{
    ArchiveOffset, Kafka, Topic,
    broker::{Broker, Producer},
    older_ids::{self, Listed, Pieces},
    submit,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Kind, Row},
    message::{Answer, Origin, Status},
    time::Time,
};
use crate::encoding::avro::{FleetAnswer, Record, Rejected, Reply, Setting, State};
use crate::storage::log::{StateStore, memory::MemoryStateStore};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

const PIECE_BYTES: usize = 512 << 10;
/// A snapshot follows once the tail has this many events, and as many as the snapshot has entries.
const TAIL_EVENTS_LEAST: u64 = 20_000;
/// An idle tail is folded into a snapshot long before retention could take it.
const TAIL_AGE_MAX: Duration = Duration::from_secs(600);

/// How long an answers topic that cannot be made is not looked for again.
const MISSING_AGE_MAX: Duration = Duration::from_secs(5);

/// Written in every transaction. It outlives the consumer group's offsets, which expire.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The next offset to read on the decisions topic.
    pub next: i64,
    /// Earlier offsets that still wait for their tenant's limits to be seeded.
    pub parked: BTreeSet<i64>,
    /// The last offset taken from each requests partition, by `<topic id>/<partition>`.
    pub sources: BTreeMap<String, i64>,
    snapshot: Snapshot,
    /// The events since the snapshot.
    tail_events: u64,
    #[serde(default, skip_serializing_if = "Listed::is_unused")]
    older_ids: Listed,
    /// The id of the decisions topic that the offsets belong to.
    #[serde(default)]
    topic_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Snapshot {
    generation: i64,
    pieces: usize,
    /// Offsets at or before the snapshot on the state topic, and its tail on the audit topic.
    state_offset: i64,
    audit_offset: i64,
}

/// An answer and whom it is for.
pub struct Outgoing {
    pub origin: Origin,
    pub tenant: Tenant,
    pub request_id: Option<String>,
    pub recorded_at: Time,
    pub answer: Answer,
}

/// The events of the next commit.
#[derive(Default)]
struct Staged {
    /// Each one's key and value.
    records: Vec<(String, Vec<u8>)>,
    activated: BTreeSet<Tenant>,
    erases: bool,
}

pub struct Partition {
    broker: Arc<dyn Broker>,
    number: i32,
    writer: Box<dyn Producer>,
    pub position: Position,
    /// The answers topic that serves each requests topic, or when it was found to be missing.
    answer_topics: BTreeMap<String, Result<String, Instant>>,
    snapshot_taken: Instant,
    snapshot_entries: u64,
    older_ids: Pieces,
    staged: Staged,
    /// The default policy in the last snapshot.
    default_policy: Option<String>,
}

impl Partition {
    /// Fences the previous writer, and only then reads where it stopped.
    pub fn take_over(kafka: &Kafka, number: i32) -> Result<Self> {
        Self::take_over_on(Arc::new(kafka.clone()), number)
    }

    pub fn take_over_on(broker: Arc<dyn Broker>, number: i32) -> Result<Self> {
        let writer = broker.transactional(&format!("chainer.{number}"))?;
        let (first, end) = broker.offsets(Topic::State, number)?;
        let mut reader = broker.cursor("reader", Topic::State, number, end)?;
        let (mut last, mut start, mut span) = (None, end, 4);
        while last.is_none() && start > first {
            (start, span) = ((end - span).max(first), span * 16);
            reader.seek(Topic::State, number, start)?;
            reader.read_to(end, &mut |entry| {
                if entry.key == b"position" {
                    last = Some(State::decode(entry.payload.unwrap_or_default())?.bytes);
                }
                Ok(true)
            })?;
        }
        let mut position: Position = last
            .map(|bytes| serde_json::from_slice(&bytes).or_damaged("the chainer's position is unreadable"))
            .transpose()?
            .unwrap_or_default();
        let topic_id = broker.topic_id(Topic::Decisions)?;
        let was_remade = match &position.topic_id {
            Some(recorded) => *recorded != topic_id,
            None => position.next > broker.offsets(Topic::Decisions, number)?.1,
        };
        if was_remade {
            tracing::warn!(partition = number, "the decisions topic was made anew, so it is read from its start");
            position.next = 0;
            position.parked.clear();
        }
        position.topic_id = Some(topic_id);
        Ok(Self {
            broker,
            number,
            writer,
            position,
            answer_topics: BTreeMap::new(),
            snapshot_taken: Instant::now(),
            snapshot_entries: 0,
            older_ids: Pieces::default(),
            staged: Staged::default(),
            default_policy: None,
        })
    }

    /// The snapshot with its tail folded in by `fold`, which says whether an event was new to it. `None` if there is
    /// no snapshot, or retention has taken part of the tail.
    pub fn restore(
        &mut self,
        mut fold: impl FnMut(&mut MemoryStateStore, Event) -> Result<bool>,
    ) -> Result<Option<MemoryStateStore>> {
        let (Snapshot { generation, pieces, state_offset, audit_offset }, broker) =
            (self.position.snapshot, &self.broker);
        if pieces == 0 {
            return Ok(None);
        }
        let (mut bytes, mut found, mut reader) =
            (Vec::new(), 0, broker.cursor("reader", Topic::State, self.number, state_offset)?);
        reader.read_to(broker.offsets(Topic::State, self.number)?.1, &mut |entry| {
            if entry.key == format!("snapshot/{found}").as_bytes()
                && let Some(payload) = entry.payload
            {
                let piece = State::decode(payload)?;
                if piece.generation == generation {
                    bytes.extend(piece.bytes);
                    found += 1;
                }
            }
            Ok(found < pieces)
        })?;
        if found < pieces {
            return Ok(None);
        }
        let (mut state_store, mut folded, (first, end)) =
            (MemoryStateStore::restore(&bytes)?, 0, broker.offsets(Topic::Audit, self.number)?);
        self.snapshot_entries = state_store.size() as u64;
        let Some(older_ids) = Pieces::restore(&**broker, self.number, &self.position.older_ids, &mut state_store)?
        else {
            return Ok(None);
        };
        if self.position.tail_events > 0 {
            reader.seek(Topic::Audit, self.number, audit_offset.max(first))?;
            reader.read_to(end, &mut |entry| {
                if let Ok(event) = ArchiveOffset::event_in(entry.payload) {
                    folded += u64::from(fold(&mut state_store, event)?);
                }
                Ok(folded < self.position.tail_events)
            })?;
        }
        self.default_policy = state_store.default_policy()?;
        if folded != self.position.tail_events {
            return Ok(None);
        }
        self.older_ids = older_ids;
        Ok(Some(state_store))
    }

    /// Fails if the decisions topic is known to be another than the one that this partition's offsets belong to.
    pub(crate) fn check_topic(&self) -> Result<()> {
        match self.broker.topic_id_at_once(Topic::Decisions) {
            Some(id) if self.position.topic_id.as_ref() != Some(&id) => {
                Err(Error::failed("the decisions topic was made anew"))
            }
            _ => Ok(()),
        }
    }

    /// Whether a commit is due though nothing has happened.
    pub fn wants_snapshot(&self) -> bool {
        (self.position.tail_events > 0 && self.snapshot_taken.elapsed() > TAIL_AGE_MAX) || self.older_ids.has_aged()
    }

    /// Takes the ledger's new events for the next commit. They are quickest to encode while they are in the cache.
    pub fn stage(&mut self, state_store: &mut MemoryStateStore) -> Result<()> {
        for event in state_store.events.drain(..) {
            self.staged.records.push((format!("{}/{}", event.tenant, event.seq), event.encode()?));
            match Row::kind(&event) {
                Some(Kind::PolicyActivated) => _ = self.staged.activated.insert(event.tenant),
                Some(Kind::Erased) => self.staged.erases = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// Commits the ledger's new events with their answers. `rebuilt` state is snapshotted and its policies republished.
    pub fn commit(&mut self, state_store: &mut MemoryStateStore, outgoing: &[Outgoing], rebuilt: bool) -> Result<()> {
        self.stage(state_store)?;
        let Staged { records, activated: mut changed, erases } = std::mem::take(&mut self.staged);
        changed.extend(state_store.heads().filter(|_| rebuilt).map(|(tenant, _)| tenant.clone()));
        self.position.tail_events += records.len() as u64;
        // A tail is folded under one policy and from whole payloads, so neither may change within it.
        let due = rebuilt
            || !changed.is_empty()
            || state_store.default_policy()? != self.default_policy
            || erases
            || self.wants_snapshot()
            || self.position.tail_events >= TAIL_EVENTS_LEAST.max(self.snapshot_entries);
        let mut expired_ids = 0..0;
        if due {
            let listed = &mut self.position.older_ids;
            expired_ids = self.older_ids.update(&*self.broker, &*self.writer, self.number, listed, state_store)?;
        }
        let (old_pieces, snapshot) =
            (self.position.snapshot.pieces, if due { self.snapshot(state_store)? } else { Vec::new() });
        for place in outgoing.iter().filter_map(|outgoing| outgoing.origin.place.as_ref()) {
            self.find_answer_topic(&place.topic)?;
        }
        let (address, here) = (self.broker.address(), Some(self.number));
        let put_state = |key: &str, bytes: Option<&[u8]>| {
            let value = bytes
                .map(|bytes| State { generation: self.position.snapshot.generation, bytes: bytes.to_vec() }.encode())
                .transpose()?;
            self.writer.send(&address.topic(Topic::State), here, key, value.as_deref(), &[])
        };
        self.writer.transact(&mut || {
            let audit = address.topic(Topic::Audit);
            records.iter().try_for_each(|(key, value)| self.writer.send(&audit, here, key, Some(value), &[]))?;
            for tenant in &changed {
                let head = state_store.tenant_store(tenant)?.head().clone();
                let document = head
                    .policy
                    .filter(|_| head.own_policy)
                    .map(|hash| state_store.document(&hash))
                    .transpose()?
                    .flatten();
                let value = document.map(|value| Setting { value }.encode()).transpose()?;
                self.writer.send(
                    &address.topic(Topic::Config),
                    Some(0),
                    &format!("policy/{tenant}"),
                    value.as_deref(),
                    &[],
                )?;
            }
            outgoing.iter().try_for_each(|outgoing| self.answer(outgoing))?;
            for index in 0..if due { old_pieces.max(self.position.snapshot.pieces) } else { 0 } {
                put_state(&format!("snapshot/{index}"), snapshot.chunks(PIECE_BYTES).nth(index))?;
            }
            expired_ids.clone().try_for_each(|number| put_state(&older_ids::key(number), None))?;
            put_state("position", Some(&serde_json::to_vec(&self.position).or_failed("cannot write the position")?))
        })
    }

    fn snapshot(&mut self, state_store: &mut MemoryStateStore) -> Result<Vec<u8>> {
        let (bytes, end) =
            (state_store.snapshot()?, |topic| Ok::<_, Error>(self.broker.offsets(topic, self.number)?.1));
        let (generation, pieces) = (self.position.snapshot.generation + 1, bytes.len().div_ceil(PIECE_BYTES));
        self.position.snapshot =
            Snapshot { generation, pieces, state_offset: end(Topic::State)?, audit_offset: end(Topic::Audit)? };
        (self.position.tail_events, self.snapshot_taken, self.default_policy) =
            (0, Instant::now(), state_store.default_policy()?);
        self.snapshot_entries = state_store.size() as u64;
        Ok(bytes)
    }

    /// A write to a missing topic would fail the transaction for every tenant, so one is made, or the answers are left
    /// out. The shared topic cannot stand in, since other tenants read it.
    fn find_answer_topic(&mut self, requests: &str) -> Result<()> {
        let is_known =
            |found: &Result<String, Instant>| found.as_ref().err().is_none_or(|when| when.elapsed() < MISSING_AGE_MAX);
        if self.answer_topics.get(requests).is_some_and(is_known) {
            return Ok(());
        }
        let address = self.broker.address();
        let topic = requests.replacen(&address.topic(Topic::Requests), &address.topic(Topic::Answers), 1);
        let provided = self.broker.provide_answers(&topic)?.map_err(|error| {
            tracing::error!("decisions on {requests} are recorded but not answered: {error}");
            Instant::now()
        });
        self.answer_topics.insert(requests.to_owned(), provided.map(|()| topic));
        Ok(())
    }

    fn answer(&self, Outgoing { origin, tenant, request_id, recorded_at, answer }: &Outgoing) -> Result<()> {
        let (address, correlation) = (self.broker.address(), origin.correlation.clone());
        let Some(place) = &origin.place else {
            let partition = submit::reply_partition(&correlation, self.broker.partition_count());
            return self.writer.send(
                &address.topic(Topic::Replies),
                Some(partition),
                "",
                Some(&Reply { correlation, answer: answer.clone() }.encode()?),
                &[],
            );
        };
        let (key, tenant) = (tenant.as_str(), Some(tenant.clone()).filter(|tenant| !tenant.is_defaults()));
        let Answer { status, decision, error, .. } = answer.clone();
        if status == Status::Refused {
            let cause = error.clone().unwrap_or_default();
            let rejected = Rejected {
                request: place.clone(),
                tenant: tenant.clone(),
                cause,
                recorded_at: *recorded_at,
                record: origin.record.clone(),
            };
            self.writer.send(
                &address.topic(Topic::Rejected),
                None,
                key,
                Some(&rejected.encode()?),
                &[("cause", rejected.cause.as_bytes())],
            )?;
        }
        let mut headers = vec![("status", status.name().as_bytes())];
        headers.extend(decision.as_ref().map(|decision| ("outcome", decision.outcome.name().as_bytes())));
        headers.extend(Some(("correlation", &origin.correlation[..])).filter(|_| !correlation.is_empty()));
        let value = FleetAnswer {
            request: place.clone(),
            id: request_id.clone(),
            tenant,
            correlation,
            status,
            decision,
            error,
        }
        .encode()?;
        self.answer_topics[&place.topic]
            .as_ref()
            .map_or(Ok(()), |topic| self.writer.send(topic, None, key, Some(&value), &headers))
    }
}
