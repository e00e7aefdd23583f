//! Keeps, on the state topic, the request ids that are too many for the snapshot but still within the retry horizon.
//!
//! Each piece is written once, under the next key `ids/<number>`, before the snapshot that leaves its ids out. The
//! position lists the pieces that are valid, so a piece that was written just before a crash is overwritten later.

use super::{
    broker::{Broker, Producer},
    client::READER_GROUP,
    topic::Topic,
};
use crate::domain::{Context, Result, Tenant, event::Seq};
use crate::encoding::avro::{Record, State};
use crate::storage::log::memory::{MemoryStateStore, OlderIds};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

/// The most state that one record holds, be it of older ids or of a snapshot.
pub(super) const PIECE_BYTES: usize = 512 << 10;
pub(super) const PIECES_PER_TRANSACTION: usize = 32;
/// A tenant's clock stands still while it sends nothing, so its pieces also expire by this process's clock.
const AGE_MAX: Duration = Duration::from_secs(3600);
const KEY_PREFIX: &str = "ids/";

/// The pieces that are valid, as the position records them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PieceList {
    numbers: Range<u64>,
    /// An offset of the state topic at or before the first of the pieces.
    offset: i64,
}

impl PieceList {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

/// What the chainer needs to know of a piece to tell when it can be deleted.
struct Piece {
    tenant: Tenant,
    last: Seq,
    /// An offset of the state topic at or before the piece.
    offset: i64,
    written: Instant,
    template_indexes: BTreeSet<u32>,
}

impl Piece {
    fn new(ids: &OlderIds, offset: i64) -> Self {
        Self {
            tenant: ids.tenant.clone(),
            last: ids.last,
            offset,
            written: Instant::now(),
            template_indexes: ids.template_indexes(),
        }
    }

    fn has_aged(&self) -> bool {
        self.written.elapsed() > AGE_MAX
    }
}

struct StoredPiece {
    offset: i64,
    ids: OlderIds,
}

/// The listed pieces of one partition. There are none if the state was rebuilt instead of restored.
#[derive(Default)]
pub(super) struct Pieces {
    oldest_first: VecDeque<Piece>,
}

pub(super) fn key(number: u64) -> String {
    format!("{KEY_PREFIX}{number}")
}

fn number_in(key: &[u8]) -> Option<u64> {
    let key = str::from_utf8(key).ok()?;
    key.strip_prefix(KEY_PREFIX)?.parse().ok()
}

impl Pieces {
    /// Puts the listed pieces back into a state store that was just restored. Gives `None` if one is missing.
    pub fn restore(
        broker: &dyn Broker,
        partition: i32,
        list: &PieceList,
        state_store: &mut MemoryStateStore,
    ) -> Result<Option<Self>> {
        let stored = read_pieces(broker, partition, list)?;
        if stored.len() != list.numbers.clone().count() {
            return Ok(None);
        }
        let mut oldest_first = VecDeque::new();
        for StoredPiece { offset, ids } in stored.into_values().rev() {
            state_store.restore_ids(&ids);
            oldest_first.push_front(Piece::new(&ids, offset));
        }
        Ok(Some(Self { oldest_first }))
    }

    pub fn has_aged(&self) -> bool {
        self.oldest_first.front().is_some_and(Piece::has_aged)
    }

    /// Writes the ids that the next save of `tenants` leaves out, and updates the list. Gives the numbers that are no longer on
    /// the list, which the caller deletes in the transaction that records it.
    pub fn update(
        &mut self,
        broker: &dyn Broker,
        writer: &dyn Producer,
        partition: i32,
        list: &mut PieceList,
        state_store: &mut MemoryStateStore,
        tenants: &BTreeSet<Tenant>,
    ) -> Result<Range<u64>> {
        let topic = broker.address().topic(Topic::State);
        for chunk in state_store.spill_ids(tenants, PIECE_BYTES).chunks(PIECES_PER_TRANSACTION) {
            let (_, end) = broker.offsets(Topic::State, partition)?;
            writer.transact(&mut || send_pieces(writer, &topic, partition, chunk, list.numbers.end))?;
            list.numbers.end += chunk.len() as u64;
            for ids in chunk {
                self.oldest_first.push_back(Piece::new(ids, end));
            }
        }
        self.drop_expired(state_store);
        // A restart brings back whole pieces, with answers that are forgotten by now. If their templates had been
        // replaced, a retry could get another request's outcome.
        state_store.sweep_templates(|tenant| self.template_indexes(tenant));
        let first_kept = list.numbers.end - self.oldest_first.len() as u64;
        let dropped = list.numbers.start..first_kept;
        list.numbers.start = first_kept;
        list.offset = self.oldest_first.front().map_or(0, |piece| piece.offset);
        Ok(dropped)
    }

    fn template_indexes(&self, tenant: &Tenant) -> BTreeSet<u32> {
        let pieces = self.oldest_first.iter().filter(|piece| piece.tenant == *tenant);
        pieces.flat_map(|piece| &piece.template_indexes).copied().collect()
    }

    /// Drops the oldest pieces for as long as they have aged or their ids are forgotten.
    fn drop_expired(&mut self, state_store: &mut MemoryStateStore) {
        while let Some(piece) = self.oldest_first.front() {
            if piece.has_aged() {
                state_store.forget_ids_through(&piece.tenant, piece.last);
            } else if state_store.remembers_ids_through(&piece.tenant, piece.last) {
                break;
            }
            self.oldest_first.pop_front();
        }
    }
}

fn send_pieces(
    writer: &dyn Producer,
    topic: &str,
    partition: i32,
    pieces: &[OlderIds],
    first_number: u64,
) -> Result<()> {
    for (ids, number) in pieces.iter().zip(first_number..) {
        let bytes = postcard::to_allocvec(ids).or_failed("cannot write the older ids")?;
        let value = State { generation: 0, bytes }.encode()?;
        writer.send(topic, Some(partition), &key(number), Some(&value), &[])?;
    }
    Ok(())
}

/// The listed pieces that are on the state topic, by number. Of two with one number, the later is the valid one.
fn read_pieces(broker: &dyn Broker, partition: i32, list: &PieceList) -> Result<BTreeMap<u64, StoredPiece>> {
    let mut pieces = BTreeMap::new();
    if list.numbers.is_empty() {
        return Ok(pieces);
    }
    let (_, end) = broker.offsets(Topic::State, partition)?;
    let mut cursor = broker.cursor(READER_GROUP, Topic::State, partition, list.offset)?;
    cursor.read_to(end, &mut |entry| {
        if let Some(number) = number_in(entry.key)
            && list.numbers.contains(&number)
            && let Some(payload) = entry.payload
        {
            let bytes = State::decode(payload)?.bytes;
            let ids = postcard::from_bytes(&bytes).or_damaged("the chainer's older ids are unreadable")?;
            pieces.insert(number, StoredPiece { offset: entry.offset, ids });
        }
        Ok(true)
    })?;
    Ok(pieces)
}
