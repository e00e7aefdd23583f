//! Commits and restores the work of one chainer partition.
//!
//! One transaction writes the events, the changed policies, the answers, the position and, if one is due, a snapshot.
//! The state is restored from the last snapshot and its tail, which is the events that were written after it.

pub use super::{answers::Outgoing, position::Position};

use super::{
    answers::AnswerRouter,
    archive_offset::ArchiveOffset,
    broker::{Broker, Cursor, Producer},
    client::READER_GROUP,
    config::CONFIG_PARTITION,
    handle::Kafka,
    older_ids::{self, PIECE_BYTES, Pieces},
    position::{POSITION_KEY, SnapshotLocation},
    topic::Topic,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Kind, Row},
};
use crate::encoding::avro::{Record, Setting, State};
use crate::storage::log::{StateStore, memory::MemoryStateStore};
use std::{
    collections::BTreeSet,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

/// A snapshot is due once the tail has this many events, and as many as the last snapshot has entries.
const TAIL_EVENTS_LEAST: u64 = 20_000;
/// A snapshot is also due once the tail is this old, which is long before retention could delete it.
const TAIL_AGE_MAX: Duration = Duration::from_secs(600);

/// The events of the next commit.
#[derive(Default)]
struct Staged {
    records: Vec<AuditRecord>,
    /// The tenants whose policy must be published on the config topic.
    changed_policies: BTreeSet<Tenant>,
    has_erasure: bool,
}

struct AuditRecord {
    key: String,
    value: Vec<u8>,
}

/// A snapshot that the next transaction writes, and the records that it makes obsolete.
struct PendingSnapshot {
    bytes: Vec<u8>,
    /// How many pieces the snapshot before it had.
    previous_pieces: usize,
    /// The numbers of the pieces of older ids that are no longer needed.
    expired_ids: Range<u64>,
}

pub struct Partition {
    broker: Arc<dyn Broker>,
    number: i32,
    writer: Box<dyn Producer>,
    pub position: Position,
    answers: AnswerRouter,
    snapshot_taken: Instant,
    snapshot_entries: u64,
    /// The hash of the default policy in the last snapshot.
    snapshot_default_policy: Option<String>,
    older_ids: Pieces,
    staged: Staged,
}

impl Partition {
    /// Fences the previous writer, and only then reads where it stopped.
    pub fn take_over(kafka: &Kafka, number: i32) -> Result<Self> {
        Self::take_over_on(Arc::new(kafka.clone()), number)
    }

    /// Like `take_over`, on any broker.
    pub fn take_over_on(broker: Arc<dyn Broker>, number: i32) -> Result<Self> {
        let writer = broker.transactional(&format!("chainer.{number}"))?;
        let position = Position::load(&*broker, number)?;
        Ok(Self {
            answers: AnswerRouter::new(broker.clone()),
            broker,
            number,
            writer,
            position,
            snapshot_taken: Instant::now(),
            snapshot_entries: 0,
            snapshot_default_policy: None,
            older_ids: Pieces::default(),
            staged: Staged::default(),
        })
    }

    /// Gives the snapshot with its tail folded in by `fold`, which says whether an event was new to the state. Gives
    /// `None` if there is no sound snapshot, or if a part of it or of its tail is gone. The caller must then rebuild.
    pub fn restore(
        &mut self,
        mut fold: impl FnMut(&mut MemoryStateStore, Event) -> Result<bool>,
    ) -> Result<Option<MemoryStateStore>> {
        let location = self.position.snapshot;
        if location.pieces == 0 {
            return Ok(None);
        }
        let mut cursor = self.broker.cursor(READER_GROUP, Topic::State, self.number, location.state_offset)?;
        let Some(snapshot) = self.read_snapshot(&mut *cursor)? else { return Ok(None) };
        let Some(mut state_store) = MemoryStateStore::restore_if_whole(&snapshot)? else { return Ok(None) };
        let (first, end) = self.broker.offsets(Topic::Audit, self.number)?;
        self.snapshot_entries = state_store.size() as u64;

        let older_ids = Pieces::restore(&*self.broker, self.number, &self.position.older_ids, &mut state_store)?;
        let Some(older_ids) = older_ids else { return Ok(None) };

        let tail_offsets = location.audit_offset.max(first)..end;
        let folded = self.fold_tail(&mut *cursor, tail_offsets, |event| fold(&mut state_store, event))?;
        self.snapshot_default_policy = state_store.default_policy()?;
        if folded != self.position.tail_events {
            // Retention has deleted a part of the tail.
            return Ok(None);
        }
        self.older_ids = older_ids;
        Ok(Some(state_store))
    }

    /// Joins the pieces of the position's snapshot. Gives `None` if one is missing.
    fn read_snapshot(&self, cursor: &mut dyn Cursor) -> Result<Option<Vec<u8>>> {
        let location = self.position.snapshot;
        let end = self.end_offset(Topic::State)?;
        let mut bytes = Vec::new();
        let mut found = 0;
        cursor.read_to(end, &mut |entry| {
            if entry.key == snapshot_key(found).as_bytes()
                && let Some(payload) = entry.payload
            {
                let piece = State::decode(payload)?;
                if piece.generation == location.generation {
                    bytes.extend(piece.bytes);
                    found += 1;
                }
            }
            Ok(found < location.pieces)
        })?;
        if found < location.pieces {
            return Ok(None);
        }
        Ok(Some(bytes))
    }

    /// Gives `fold` the events after the snapshot, and counts those that were new to it.
    fn fold_tail(
        &self,
        cursor: &mut dyn Cursor,
        offsets: Range<i64>,
        mut fold: impl FnMut(Event) -> Result<bool>,
    ) -> Result<u64> {
        if self.position.tail_events == 0 {
            return Ok(0);
        }
        let mut folded = 0;
        cursor.seek(Topic::Audit, self.number, offsets.start)?;
        cursor.read_to(offsets.end, &mut |entry| {
            if let Ok(event) = ArchiveOffset::event_in(entry.payload) {
                let was_new = fold(event)?;
                if was_new {
                    folded += 1;
                }
            }
            Ok(folded < self.position.tail_events)
        })?;
        Ok(folded)
    }

    /// Fails if the decisions topic is known to be another than the one that this partition's offsets belong to.
    pub(crate) fn check_topic(&self) -> Result<()> {
        if let Some(id) = self.broker.topic_id_at_once(Topic::Decisions)
            && self.position.topic_id.as_ref() != Some(&id)
        {
            return Err(Error::failed("the decisions topic was made anew"));
        }
        Ok(())
    }

    /// Whether the passing of time has made a snapshot due, so that the caller should commit even with no new events.
    pub fn wants_snapshot(&self) -> bool {
        let has_old_tail = self.position.tail_events > 0 && self.snapshot_taken.elapsed() > TAIL_AGE_MAX;
        has_old_tail || self.older_ids.has_aged()
    }

    /// Takes the state store's new events for the next commit. Encoding them early is quicker, since they are still in
    /// the processor's cache.
    pub fn stage(&mut self, state_store: &mut MemoryStateStore) -> Result<()> {
        for event in state_store.events.drain(..) {
            let key = format!("{}/{}", event.tenant, event.seq);
            self.staged.records.push(AuditRecord { key, value: event.encode()? });
            match Row::kind(&event) {
                Some(Kind::PolicyActivated) => {
                    self.staged.changed_policies.insert(event.tenant);
                }
                Some(Kind::Erased) => self.staged.has_erasure = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// Commits the state store's new events with their answers. If the state was just `rebuilt`, the commit also writes
    /// a snapshot and publishes every tenant's policy again.
    pub fn commit(&mut self, state_store: &mut MemoryStateStore, outgoing: &[Outgoing], rebuilt: bool) -> Result<()> {
        self.stage(state_store)?;
        let mut staged = std::mem::take(&mut self.staged);
        if rebuilt {
            for (tenant, _) in state_store.heads() {
                staged.changed_policies.insert(tenant.clone());
            }
        }
        self.position.tail_events += staged.records.len() as u64;
        let needs_snapshot = rebuilt || self.is_snapshot_due(&staged, state_store)?;
        let snapshot = if needs_snapshot { Some(self.prepare_snapshot(state_store)?) } else { None };
        self.answers.prepare(outgoing)?;

        self.writer.transact(&mut || {
            self.send_events(&staged.records)?;
            for tenant in &staged.changed_policies {
                self.send_policy(state_store, tenant)?;
            }
            for answer in outgoing {
                self.answers.send(&*self.writer, answer)?;
            }
            if let Some(snapshot) = &snapshot {
                self.send_snapshot(snapshot)?;
            }
            self.send_position()
        })
    }

    fn is_snapshot_due(&self, staged: &Staged, state_store: &mut MemoryStateStore) -> Result<bool> {
        // A tail is folded under one policy and from whole payloads, so it may hold no policy change and no erasure.
        if !staged.changed_policies.is_empty() || staged.has_erasure {
            return Ok(true);
        }
        if state_store.default_policy()? != self.snapshot_default_policy {
            return Ok(true);
        }
        let is_tail_long = self.position.tail_events >= TAIL_EVENTS_LEAST.max(self.snapshot_entries);
        Ok(is_tail_long || self.wants_snapshot())
    }

    /// Stores the older ids, takes a snapshot, and points the position at the place where it will be written.
    fn prepare_snapshot(&mut self, state_store: &mut MemoryStateStore) -> Result<PendingSnapshot> {
        let list = &mut self.position.older_ids;
        let expired_ids = self.older_ids.update(&*self.broker, &*self.writer, self.number, list, state_store)?;
        let previous = self.position.snapshot;
        let bytes = state_store.snapshot()?;
        self.position.snapshot = SnapshotLocation {
            generation: previous.generation + 1,
            pieces: bytes.len().div_ceil(PIECE_BYTES),
            state_offset: self.end_offset(Topic::State)?,
            audit_offset: self.end_offset(Topic::Audit)?,
        };
        self.position.tail_events = 0;
        self.snapshot_taken = Instant::now();
        self.snapshot_default_policy = state_store.default_policy()?;
        self.snapshot_entries = state_store.size() as u64;
        Ok(PendingSnapshot { bytes, previous_pieces: previous.pieces, expired_ids })
    }

    fn send_events(&self, records: &[AuditRecord]) -> Result<()> {
        let topic = self.broker.address().topic(Topic::Audit);
        for record in records {
            self.writer.send(&topic, Some(self.number), &record.key, Some(&record.value), &[])?;
        }
        Ok(())
    }

    /// Publishes a tenant's own policy on the config topic, or deletes the key if the tenant follows the default.
    fn send_policy(&self, state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<()> {
        let value = match own_policy_document(state_store, tenant)? {
            Some(document) => Some(Setting { value: document }.encode()?),
            None => None,
        };
        let topic = self.broker.address().topic(Topic::Config);
        let key = format!("policy/{tenant}");
        self.writer.send(&topic, Some(CONFIG_PARTITION), &key, value.as_deref(), &[])
    }

    fn send_snapshot(&self, snapshot: &PendingSnapshot) -> Result<()> {
        for (index, piece) in snapshot.bytes.chunks(PIECE_BYTES).enumerate() {
            self.put_state(&snapshot_key(index), piece)?;
        }
        for index in self.position.snapshot.pieces..snapshot.previous_pieces {
            self.delete_state(&snapshot_key(index))?;
        }
        for number in snapshot.expired_ids.clone() {
            self.delete_state(&older_ids::key(number))?;
        }
        Ok(())
    }

    fn send_position(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.position).or_failed("cannot write the position")?;
        self.put_state(POSITION_KEY, &json)
    }

    fn put_state(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let value = State { generation: self.position.snapshot.generation, bytes: bytes.to_vec() }.encode()?;
        let topic = self.broker.address().topic(Topic::State);
        self.writer.send(&topic, Some(self.number), key, Some(&value), &[])
    }

    fn delete_state(&self, key: &str) -> Result<()> {
        let topic = self.broker.address().topic(Topic::State);
        self.writer.send(&topic, Some(self.number), key, None, &[])
    }

    fn end_offset(&self, topic: Topic) -> Result<i64> {
        let (_, end) = self.broker.offsets(topic, self.number)?;
        Ok(end)
    }
}

fn snapshot_key(index: usize) -> String {
    format!("snapshot/{index}")
}

fn own_policy_document(state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<Option<String>> {
    let head = state_store.tenant_store(tenant)?.head();
    if !head.own_policy {
        return Ok(None);
    }
    let Some(hash) = head.policy.clone() else { return Ok(None) };
    state_store.document(&hash)
}
