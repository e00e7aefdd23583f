//! Writes a partition's snapshots to the state topic, a few tenants at a time.
//!
//! A snapshot is a pass over the tenants that is spread over many commits. A tenant is also saved out of turn when its
//! events alone would not restore it. Each save is cut into pieces under the next keys `save/<number>`, and the position
//! lists the numbers that are valid. So a piece counts only once a position that lists it is committed, and one that
//! was written just before a crash is overwritten later.

use super::{
    broker::{Broker, Producer},
    older_ids::{self, PIECE_BYTES, PIECES_PER_TRANSACTION, Pieces},
    position::{Position, SaveList},
    topic::Topic,
};
use crate::domain::{Result, Tenant};
use crate::encoding::avro::{Record, State};
use crate::storage::log::memory::MemoryStateStore;
use std::{
    collections::BTreeSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

/// A snapshot is due after this many events, or after one event for each `BYTES_PER_TAIL_EVENT` of state if that is
/// more. The cost of snapshots for each event then does not grow with the state.
const TAIL_EVENTS_LEAST: u64 = 20_000;
const BYTES_PER_TAIL_EVENT: usize = 1024;
/// Answers wait while a snapshot is saved, so a middling state waits longer for one: for one event for each
/// `BYTES_PER_SHORT_TAIL_EVENT`, up to as many events as a restart reads in a second or two.
const SHORT_TAIL_EVENTS_MAX: u64 = 200_000;
const BYTES_PER_SHORT_TAIL_EVENT: usize = 32;
/// A snapshot is also due once the events after it are this old, which is long before retention could delete them.
const TAIL_AGE_MAX: Duration = Duration::from_secs(600);
/// How much of the state's memory one commit saves for a snapshot. A tenant is always saved whole.
const STEP_BYTES: usize = 16 << 20;

pub(super) const SAVE_KEY_PREFIX: &str = "save/";

/// The key of a piece of the whole snapshot that release 0.1 wrote.
pub(super) fn whole_snapshot_key(index: usize) -> String {
    format!("snapshot/{index}")
}

fn save_key(number: u64) -> String {
    format!("{SAVE_KEY_PREFIX}{number}")
}

/// What a commit must save, whether or not a snapshot is due.
pub(super) enum MustSave {
    Nothing,
    /// The default policy, and these tenants.
    Tenants(BTreeSet<Tenant>),
    Everything,
}

/// The records that must be committed together with the position.
#[derive(Default)]
pub(super) struct PendingRecords {
    pieces: Vec<(u64, Vec<u8>)>,
    obsolete_keys: Vec<String>,
}

/// A snapshot that is under way.
struct Pass {
    start: PassStart,
    /// The tenants up to this one are saved.
    last_saved: Option<Tenant>,
}

/// Where the valid pieces and the events after them will begin, once a pass is complete.
struct PassStart {
    number: u64,
    state_offset: i64,
    audit_offset: i64,
    /// The list's `later_bytes` at that point.
    earlier_bytes: usize,
}

pub(super) struct Snapshots {
    broker: Arc<dyn Broker>,
    partition: i32,
    pub older_ids: Pieces,
    pass: Option<Pass>,
    last_pass_began: Instant,
    /// The hashes of the policy documents that were saved since the last pass began.
    saved_documents: BTreeSet<String>,
}

impl Snapshots {
    pub fn new(broker: Arc<dyn Broker>, partition: i32) -> Self {
        Self {
            broker,
            partition,
            older_ids: Pieces::default(),
            pass: None,
            last_pass_began: Instant::now(),
            saved_documents: BTreeSet::new(),
        }
    }

    /// Whether there is something to save even if no event comes.
    pub fn has_work(&self, position: &Position) -> bool {
        let has_old_tail = position.tail_events > 0 && self.last_pass_began.elapsed() > TAIL_AGE_MAX;
        self.pass.is_some() || has_old_tail || self.older_ids.has_aged()
    }

    /// Saves what is due, and updates the position. Pieces that do not fit in one transaction are written at once.
    pub fn prepare(
        &mut self,
        writer: &dyn Producer,
        position: &mut Position,
        state_store: &mut MemoryStateStore,
        must_save: MustSave,
    ) -> Result<PendingRecords> {
        let saves_everything = matches!(must_save, MustSave::Everything) || position.saves.is_none();
        let mut list = position.saves.clone().unwrap_or_default();
        list.events = state_store.event_count();
        if saves_everything || (self.pass.is_none() && self.is_pass_due(position, &list, state_store)) {
            self.begin_pass(position, &list)?;
        }

        let mut pending = PendingRecords::default();
        if self.pass.is_some() || !matches!(must_save, MustSave::Nothing) {
            let step_bytes = if saves_everything { usize::MAX } else { STEP_BYTES };
            let mut tenants = self.next_tenants(state_store, step_bytes);
            if let MustSave::Tenants(required) = must_save {
                tenants.extend(required);
            }
            let id_list = &mut position.older_ids;
            let expired_ids =
                self.older_ids.update(&*self.broker, writer, self.partition, id_list, state_store, &tenants)?;
            pending.obsolete_keys.extend(expired_ids.map(older_ids::key));
            let save = state_store.save(&tenants, &mut self.saved_documents)?;
            list.later_bytes += save.len();
            pending.pieces = self.write_all_but_last_pieces(writer, &save, &mut list)?;
        }
        if let Some(pass) = self.pass.take_if(|pass| pass.is_complete(state_store)) {
            pending.obsolete_keys.extend((list.numbers.start..pass.start.number).map(save_key));
            let whole_snapshot = mem::take(&mut position.snapshot);
            pending.obsolete_keys.extend((0..whole_snapshot.pieces).map(whole_snapshot_key));
            list.start_at(&pass.start);
            state_store.drop_unused_documents();
        }
        position.saves = Some(list);
        Ok(pending)
    }

    /// Sends the records that `prepare` gave, within the caller's transaction.
    pub fn send(&self, writer: &dyn Producer, pending: &PendingRecords) -> Result<()> {
        self.send_pieces(writer, &pending.pieces)?;
        let topic = self.broker.address().topic(Topic::State);
        for key in &pending.obsolete_keys {
            writer.send(&topic, Some(self.partition), key, None, &[])?;
        }
        Ok(())
    }

    fn is_pass_due(&self, position: &Position, list: &SaveList, state_store: &MemoryStateStore) -> bool {
        let bytes = state_store.bytes_used();
        let short_tail = ((bytes / BYTES_PER_SHORT_TAIL_EVENT) as u64).clamp(TAIL_EVENTS_LEAST, SHORT_TAIL_EVENTS_MAX);
        let tail_events_max = short_tail.max((bytes / BYTES_PER_TAIL_EVENT) as u64);
        // A restart reads every listed save, so a snapshot also pays once those out of turn have doubled them.
        let has_many_saves = list.later_bytes > list.snapshot_bytes;
        position.tail_events >= tail_events_max || has_many_saves || self.has_work(position)
    }

    fn begin_pass(&mut self, position: &mut Position, list: &SaveList) -> Result<()> {
        let (_, state_offset) = self.broker.offsets(Topic::State, self.partition)?;
        let (_, audit_offset) = self.broker.offsets(Topic::Audit, self.partition)?;
        let start = PassStart { number: list.numbers.end, state_offset, audit_offset, earlier_bytes: list.later_bytes };
        self.pass = Some(Pass { start, last_saved: None });
        self.last_pass_began = Instant::now();
        self.saved_documents.clear();
        position.tail_events = 0;
        Ok(())
    }

    /// Moves the pass on, and gives the tenants that it has passed. A tenant that appears behind it begins with an
    /// activation, and so is saved out of turn.
    fn next_tenants(&mut self, state_store: &MemoryStateStore, bytes: usize) -> BTreeSet<Tenant> {
        let Some(pass) = &mut self.pass else { return BTreeSet::new() };
        let tenants = state_store.tenants_after(pass.last_saved.as_ref(), bytes);
        if let Some(last) = tenants.last() {
            pass.last_saved = Some(last.clone());
        }
        tenants.into_iter().collect()
    }

    /// Cuts a save into numbered pieces, and commits all but the last transaction's worth, which it gives.
    fn write_all_but_last_pieces(
        &self,
        writer: &dyn Producer,
        save: &[u8],
        list: &mut SaveList,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut pieces = Vec::new();
        for bytes in save.chunks(PIECE_BYTES) {
            if pieces.len() == PIECES_PER_TRANSACTION {
                writer.transact(&mut || self.send_pieces(writer, &pieces))?;
                pieces.clear();
            }
            let value = State { generation: 0, bytes: bytes.to_vec() }.encode()?;
            pieces.push((list.numbers.end, value));
            list.numbers.end += 1;
        }
        Ok(pieces)
    }

    fn send_pieces(&self, writer: &dyn Producer, pieces: &[(u64, Vec<u8>)]) -> Result<()> {
        let topic = self.broker.address().topic(Topic::State);
        for (number, value) in pieces {
            writer.send(&topic, Some(self.partition), &save_key(*number), Some(value), &[])?;
        }
        Ok(())
    }
}

impl Pass {
    fn is_complete(&self, state_store: &MemoryStateStore) -> bool {
        let any_bytes = 1;
        state_store.tenants_after(self.last_saved.as_ref(), any_bytes).is_empty()
    }
}

impl SaveList {
    /// Drops all that came before a pass which is now complete.
    fn start_at(&mut self, start: &PassStart) {
        self.numbers.start = start.number;
        self.state_offset = start.state_offset;
        self.audit_offset = start.audit_offset;
        self.snapshot_bytes = self.later_bytes - start.earlier_bytes;
        self.later_bytes = 0;
    }
}
