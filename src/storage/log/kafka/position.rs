//! The chainer's position: the record on the state topic that says where a partition's work stands.

use super::{broker::Broker, client::READER_GROUP, older_ids::PieceList, topic::Topic};
use crate::domain::{Context, Result, event::Seq};
use crate::encoding::avro::{Record, State};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

pub(super) const POSITION_KEY: &str = "position";

/// The search for the last position first reads this many offsets at the end of the partition.
const FIRST_SEARCH_SPAN: i64 = 4;
/// Each further try reads this many times more.
const SEARCH_SPAN_GROWTH: i64 = 16;

/// Where a partition's chainer stands. Every transaction writes it as JSON, because a consumer group's offsets expire.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The next offset to read on the decisions topic.
    pub next: i64,
    /// Earlier offsets that still wait for the backfill of their tenant's limits.
    pub parked: BTreeSet<i64>,
    /// The last offset taken from each requests partition, by `<topic id>/<partition>`.
    pub sources: BTreeMap<String, i64>,
    /// The whole snapshot that release 0.1 wrote. It has no pieces once `saves` is set, so that release then rebuilds.
    pub(super) snapshot: SnapshotLocation,
    /// How many events were written since the last snapshot began.
    pub(super) tail_events: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) saves: Option<SaveList>,
    #[serde(default, skip_serializing_if = "PieceList::is_unused")]
    pub(super) older_ids: PieceList,
    /// The id of the decisions topic that the offsets belong to.
    #[serde(default)]
    pub(super) topic_id: Option<String>,
}

/// The pieces that hold every tenant's latest save, and where the events after those saves can be found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SaveList {
    pub numbers: Range<u64>,
    /// An offset of the state topic at or before the first piece.
    pub state_offset: i64,
    /// An offset of the audit topic at or before the first event that no save holds.
    pub audit_offset: i64,
    /// The length of all the partition's chains together. A restored state must have as many events.
    pub events: Seq,
    /// The size of the last complete snapshot, and of the saves since.
    pub snapshot_bytes: usize,
    pub later_bytes: usize,
}

/// Where a whole snapshot and the events after it can be found.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct SnapshotLocation {
    /// The snapshot's number. Its pieces carry the number too, since every snapshot uses the same keys.
    pub generation: i64,
    /// How many records hold the snapshot. It is zero if there is no snapshot.
    pub pieces: usize,
    /// An offset of the state topic at or before the first piece.
    pub state_offset: i64,
    /// An offset of the audit topic at or before the first event after the snapshot.
    pub audit_offset: i64,
}

impl Position {
    /// Reads the position that a partition's last chainer left. The caller must have fenced that chainer.
    pub(super) fn load(broker: &dyn Broker, partition: i32) -> Result<Self> {
        let mut position = match read_last(broker, partition)? {
            Some(json) => serde_json::from_slice(&json).or_damaged("the chainer's position is unreadable")?,
            None => Self::default(),
        };
        position.bind_to_decisions_topic(broker, partition)?;
        Ok(position)
    }

    /// Records the id of the decisions topic, and resets the offsets if they belong to an earlier topic of that name.
    fn bind_to_decisions_topic(&mut self, broker: &dyn Broker, partition: i32) -> Result<()> {
        let topic_id = broker.topic_id(Topic::Decisions)?;
        let was_recreated = match &self.topic_id {
            Some(recorded) => *recorded != topic_id,
            None => {
                let (_, end) = broker.offsets(Topic::Decisions, partition)?;
                self.next > end
            }
        };
        if was_recreated {
            tracing::warn!(partition, "the decisions topic was made anew, so it is read from its start");
            self.next = 0;
            self.parked.clear();
        }
        self.topic_id = Some(topic_id);
        Ok(())
    }
}

/// The JSON of the last position on the state topic. It is usually near the end, so the search widens from there.
fn read_last(broker: &dyn Broker, partition: i32) -> Result<Option<Vec<u8>>> {
    let (first, end) = broker.offsets(Topic::State, partition)?;
    let mut last = None;
    let mut start = end;
    let mut span = FIRST_SEARCH_SPAN;
    while last.is_none() && start > first {
        start = (end - span).max(first);
        span *= SEARCH_SPAN_GROWTH;
        let mut cursor = broker.cursor(READER_GROUP, Topic::State, partition, start)?;
        cursor.read_to(end, &mut |entry| {
            if entry.key == POSITION_KEY.as_bytes() {
                let state = State::decode(entry.payload.unwrap_or_default())?;
                last = Some(state.bytes);
            }
            Ok(true)
        })?;
    }
    Ok(last)
}
