//! Reads a partition's state back from the state topic, and the events after it from the audit topic.

use super::{
    archive_offset::ArchiveOffset,
    broker::Broker,
    client::READER_GROUP,
    position::{Position, SaveList, SnapshotLocation},
    snapshots::{SAVE_KEY_PREFIX, whole_snapshot_key},
    topic::Topic,
};
use crate::domain::{Result, event::Event};
use crate::encoding::avro::{Record, State};
use crate::storage::log::memory::MemoryStateStore;
use std::collections::BTreeMap;

/// A state as it was saved, and what it lacks.
pub(super) struct Saved {
    pub state_store: MemoryStateStore,
    /// An offset of the audit topic at or before the first event that the state lacks.
    pub audit_offset: i64,
    /// How many events it lacks.
    pub missing_events: i64,
}

/// Gives `None` if the position names no saved state, or if a piece of it is gone or damaged.
pub(super) fn read_saved(broker: &dyn Broker, partition: i32, position: &Position) -> Result<Option<Saved>> {
    if let Some(list) = &position.saves {
        let Some(saves) = read_saves(broker, partition, list)? else { return Ok(None) };
        let Ok(state_store) = MemoryStateStore::load(&saves) else {
            tracing::warn!("the chainer's snapshot is damaged, so its state is rebuilt from the trail");
            return Ok(None);
        };
        let missing_events = list.events - state_store.event_count();
        return Ok(Some(Saved { state_store, audit_offset: list.audit_offset, missing_events }));
    }
    let Some(snapshot) = read_whole_snapshot(broker, partition, position.snapshot)? else { return Ok(None) };
    let Some(state_store) = MemoryStateStore::restore_if_whole(&snapshot)? else { return Ok(None) };
    let audit_offset = position.snapshot.audit_offset;
    Ok(Some(Saved { state_store, audit_offset, missing_events: position.tail_events as i64 }))
}

/// Joins the listed pieces. Of two with one number, the later is the valid one.
fn read_saves(broker: &dyn Broker, partition: i32, list: &SaveList) -> Result<Option<Vec<u8>>> {
    let (_, end) = broker.offsets(Topic::State, partition)?;
    let mut cursor = broker.cursor(READER_GROUP, Topic::State, partition, list.state_offset)?;
    let mut pieces = BTreeMap::new();
    cursor.read_to(end, &mut |entry| {
        if let Some(number) = save_number_in(entry.key)
            && list.numbers.contains(&number)
            && let Some(payload) = entry.payload
        {
            pieces.insert(number, State::decode(payload)?.bytes);
        }
        Ok(true)
    })?;
    if pieces.len() != list.numbers.clone().count() {
        return Ok(None);
    }
    let mut saves = Vec::with_capacity(pieces.values().map(Vec::len).sum());
    for piece in pieces.into_values() {
        saves.extend(piece);
    }
    Ok(Some(saves))
}

fn save_number_in(key: &[u8]) -> Option<u64> {
    let key = str::from_utf8(key).ok()?;
    key.strip_prefix(SAVE_KEY_PREFIX)?.parse().ok()
}

/// Joins the pieces of a snapshot that release 0.1 wrote.
fn read_whole_snapshot(broker: &dyn Broker, partition: i32, location: SnapshotLocation) -> Result<Option<Vec<u8>>> {
    if location.pieces == 0 {
        return Ok(None);
    }
    let (_, end) = broker.offsets(Topic::State, partition)?;
    let mut cursor = broker.cursor(READER_GROUP, Topic::State, partition, location.state_offset)?;
    let mut bytes = Vec::new();
    let mut found = 0;
    cursor.read_to(end, &mut |entry| {
        if entry.key == whole_snapshot_key(found).as_bytes()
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

/// Gives `fold` every event from `start` on, and counts those that were new to it.
///
/// It reads to the end, whatever the position says. A position that is behind the topic is then noticed, where stopping
/// early would give the numbers of the later events out again.
pub(super) fn fold_tail(
    broker: &dyn Broker,
    partition: i32,
    start: i64,
    mut fold: impl FnMut(Event) -> Result<bool>,
) -> Result<i64> {
    let (_, end) = broker.offsets(Topic::Audit, partition)?;
    let mut folded = 0;
    if start >= end {
        return Ok(folded);
    }
    let mut cursor = broker.cursor(READER_GROUP, Topic::Audit, partition, start)?;
    cursor.read_to(end, &mut |entry| {
        if let Ok(event) = ArchiveOffset::event_in(entry.payload) {
            let was_new = fold(event)?;
            if was_new {
                folded += 1;
            }
        }
        Ok(true)
    })?;
    Ok(folded)
}
