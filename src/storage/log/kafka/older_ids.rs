//! Keeps, on the state topic, the request ids that are too many for the snapshot but still within the retry horizon.
//!
//! Each piece is written once, under the next key `ids/<number>`, before the snapshot that leaves its ids out. The
//! position lists the pieces that count, so one written just before a crash is overwritten later.

use super::{
    Topic,
    broker::{Broker, Producer},
};
use crate::domain::{Context, Result, Tenant, event::Seq};
use crate::encoding::avro::{Record, State};
use crate::storage::log::memory::{MemoryStateStore, OlderIds};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

const PIECE_BYTES: usize = 512 << 10;
const PIECES_PER_TRANSACTION: usize = 32;
/// A tenant's clock stands still while it sends nothing, so its pieces also expire by this process's clock.
const AGE_MAX: Duration = Duration::from_secs(3600);

/// The pieces that count, as the position records them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Listed {
    numbers: Range<u64>,
    /// An offset of the state topic at or before the first of them.
    offset: i64,
}

impl Listed {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

struct Piece {
    tenant: Tenant,
    last: Seq,
    offset: i64,
    written: Instant,
}

/// What is known of the listed pieces, oldest first. It is empty if the state was rebuilt instead of restored.
#[derive(Default)]
pub(super) struct Pieces(VecDeque<Piece>);

pub(super) fn key(number: u64) -> String {
    format!("ids/{number}")
}

impl Pieces {
    /// Puts the listed pieces back into a ledger that was just restored. Gives `None` if one is missing.
    pub fn restore(
        broker: &dyn Broker,
        partition: i32,
        listed: &Listed,
        state_store: &mut MemoryStateStore,
    ) -> Result<Option<Self>> {
        let mut found = BTreeMap::new();
        if !listed.numbers.is_empty() {
            let (_, end) = broker.offsets(Topic::State, partition)?;
            broker.cursor("reader", Topic::State, partition, listed.offset)?.read_to(end, &mut |entry| {
                let number = str::from_utf8(entry.key).ok().and_then(|key| key.strip_prefix("ids/")?.parse().ok());
                if let (Some(number), Some(payload)) = (number, entry.payload)
                    && listed.numbers.contains(&number)
                {
                    let bytes = State::decode(payload)?.bytes;
                    let ids: OlderIds =
                        postcard::from_bytes(&bytes).or_damaged("the chainer's older ids are unreadable")?;
                    found.insert(number, (entry.offset, ids));
                }
                Ok(true)
            })?;
        }
        if found.len() != listed.numbers.clone().count() {
            return Ok(None);
        }
        let mut pieces = VecDeque::new();
        for (offset, ids) in found.into_values().rev() {
            state_store.restore_ids(&ids);
            pieces.push_front(Piece { tenant: ids.tenant, last: ids.last, offset, written: Instant::now() });
        }
        Ok(Some(Self(pieces)))
    }

    pub fn has_aged(&self) -> bool {
        self.0.front().is_some_and(|piece| piece.written.elapsed() > AGE_MAX)
    }

    /// Writes the ids that the next snapshot leaves out, and updates the list. Gives the numbers that are no longer on
    /// it, which the caller deletes in the transaction that records the list.
    pub fn update(
        &mut self,
        broker: &dyn Broker,
        writer: &dyn Producer,
        partition: i32,
        listed: &mut Listed,
        state_store: &mut MemoryStateStore,
    ) -> Result<Range<u64>> {
        let topic = broker.address().topic(Topic::State);
        for chunk in state_store.spill_ids(PIECE_BYTES).chunks(PIECES_PER_TRANSACTION) {
            let (_, offset) = broker.offsets(Topic::State, partition)?;
            writer.transact(&mut || {
                for (ids, number) in chunk.iter().zip(listed.numbers.end..) {
                    let bytes = postcard::to_allocvec(ids).or_failed("cannot write the older ids")?;
                    let value = State { generation: 0, bytes }.encode()?;
                    writer.send(&topic, Some(partition), &key(number), Some(&value), &[])?;
                }
                Ok(())
            })?;
            listed.numbers.end += chunk.len() as u64;
            for ids in chunk {
                self.0.push_back(Piece { tenant: ids.tenant.clone(), last: ids.last, offset, written: Instant::now() });
            }
        }
        while let Some(piece) = self.0.front() {
            if self.has_aged() {
                state_store.forget_ids_through(&piece.tenant, piece.last);
            } else if state_store.remembers_ids_through(&piece.tenant, piece.last) {
                break;
            }
            self.0.pop_front();
        }
        let dropped = listed.numbers.start..listed.numbers.end - self.0.len() as u64;
        listed.numbers.start = dropped.end;
        listed.offset = self.0.front().map_or(0, |piece| piece.offset);
        Ok(dropped)
    }
}
