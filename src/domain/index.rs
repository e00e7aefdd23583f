//! What the archive's index says of a chain, and how that follows from its events.
//!
//! The index is a list of *runs*, each for a stretch of the chain. A run has *segments*, which say when its events
//! happened, and *entries*, which say near which `seq` an id, a hash or a session is found.

use super::{
    digest::Digest,
    event::{Column, Kind, LaterKind, Row, Seq},
    time::Time,
    view::Details,
};
use serde::{Deserialize, Serialize};

/// A key has this many bits. Two values may share one, which costs a reader a wasted look.
pub(crate) const KEY_BITS: u32 = 48;

/// An entry points to a block of this many events, so that a value which repeats takes few entries.
const BLOCK_EVENTS: Seq = 1024;

/// The columns in which every value has a key.
const KEYED: [Column; 6] =
    [Column::Id, Column::RequestId, Column::Session, Column::Ref, Column::PayloadHash, Column::Hash];

/// Those of them whose key is always that of a digest, in the same order.
const DIGESTED: [Column; 2] = [Column::RequestId, Column::Session];

/// Whether events of this kind are rare enough to have a key.
fn is_keyed_kind(name: &str) -> bool {
    [Kind::PolicyActivated.name(), Kind::Erased.name(), LaterKind::BaselineActivated.name()].contains(&name)
}

/// The columns that `Facts::of` reads.
pub(crate) fn indexed_columns() -> Vec<Column> {
    let mut columns = vec![Column::Kind, Column::At, Column::ExpiresAt, Column::Detail];
    columns.extend(KEYED);
    columns
}

/// The key under which events with this value are entered. `None` if the index does not know such values.
pub(crate) fn key(column: Column, value: &str) -> Option<u64> {
    match column {
        // These end in the digits of a digest already.
        Column::Id | Column::Ref | Column::PayloadHash | Column::Hash => {
            Some(last_hex_digits(value).unwrap_or_else(|| digest_key(value)))
        }
        Column::RequestId | Column::Session => Some(digest_key(value)),
        Column::Kind if is_keyed_kind(value) => Some(digest_key(value)),
        _ => None,
    }
}

fn last_hex_digits(value: &str) -> Option<u64> {
    let start = value.len().checked_sub(KEY_BITS as usize / 4)?;
    u64::from_str_radix(value.get(start..)?, 16).ok()
}

fn digest_key(value: &str) -> u64 {
    key_in(Digest::of(value))
}

fn key_in(digest: Digest) -> u64 {
    let first_bytes = std::array::from_fn(|index| digest.0[index]);
    u64::from_be_bytes(first_bytes) >> (u64::BITS - KEY_BITS)
}

/// Says that an event with this key is in the block that starts at `block`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Entry {
    pub key: u64,
    pub block: Seq,
}

/// What is known of the events from `first` to `last` without reading them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub first: Seq,
    pub last: Seq,
    /// The least and the greatest `at`. Within a run's segment, both are in one UTC day.
    pub earliest: Time,
    pub latest: Time,
    /// When the last of its live holds and standing grants expires.
    pub expires: Option<Time>,
    /// Whether any event grants, denies, expires or releases something.
    pub has_reviews: bool,
}

impl Segment {
    /// Extends this segment by the one that follows it.
    pub fn extend(&mut self, next: &Self) {
        self.last = next.last;
        self.earliest = self.earliest.min(next.earliest);
        self.latest = self.latest.max(next.latest);
        self.expires = self.expires.max(next.expires);
        self.has_reviews |= next.has_reviews;
    }

    /// One segment for all of these, which follow each other.
    pub fn covering(segments: &[Self]) -> Option<Self> {
        let (first, rest) = segments.split_first()?;
        let mut whole = *first;
        for segment in rest {
            whole.extend(segment);
        }
        Some(whole)
    }

    pub fn events(&self) -> Seq {
        self.last - self.first + 1
    }

    /// The last event of the block that starts at `block`.
    pub fn block_end(&self, block: Seq) -> Seq {
        self.last.min(block + BLOCK_EVENTS - 1)
    }
}

/// All that the index takes from one event. It can be worked out on any core.
pub(crate) struct Facts {
    /// The segment that holds this event alone.
    pub segment: Segment,
    pub keeps_time: bool,
    keys: [Option<u64>; KEYED.len()],
    kind_key: Option<u64>,
}

impl Facts {
    pub fn of(event: &impl Row) -> Self {
        Self::with_keys(event, key)
    }

    /// `of` for each event, with their ids hashed side by side.
    pub fn of_each(events: &[impl Row]) -> Vec<Self> {
        let values = events.iter().flat_map(|event| DIGESTED.iter().filter_map(|column| event.text(*column)));
        let values: Vec<&[u8]> = values.map(str::as_bytes).collect();
        let mut digests = Digest::of_each(&values).into_iter();
        let mut key_of = |column, value: &str| {
            if DIGESTED.contains(&column) { digests.next().map(key_in) } else { key(column, value) }
        };
        events.iter().map(|event| Self::with_keys(event, &mut key_of)).collect()
    }

    fn with_keys(event: &impl Row, mut key_of: impl FnMut(Column, &str) -> Option<u64>) -> Self {
        let kind = event.kind();
        let expires = match event.time(Column::ExpiresAt) {
            Some(expiry) if !event.is_history() => Some(expiry),
            _ => None,
        };
        let has_reviews = matches!(kind, Some(Kind::Granted | Kind::Denied | Kind::Expired | Kind::Released));
        let seq = event.seq();
        let at = event.at();
        Self {
            segment: Segment { first: seq, last: seq, earliest: at, latest: at, expires, has_reviews },
            keeps_time: kind.is_some_and(Kind::keeps_time),
            keys: KEYED.map(|column| key_of(column, event.text(column)?)),
            kind_key: event.text(Column::Kind).and_then(|name| key(Column::Kind, name)),
        }
    }
}

/// Turns events, in the chain's order, into segments and entries. The archiver and the verifier share it.
#[derive(Default)]
pub(crate) struct IndexBuilder {
    /// The segments that have ended.
    pub segments: Vec<Segment>,
    /// The entries of the blocks that have ended.
    pub entries: Vec<Entry>,
    open_segment: Option<Segment>,
    block: Seq,
    block_keys: Vec<u64>,
}

impl IndexBuilder {
    pub fn push(&mut self, facts: &Facts) {
        let event = &facts.segment;
        if self.open_segment.is_some_and(|open| open.earliest.day() != event.earliest.day()) {
            self.end_segment();
        }
        match &mut self.open_segment {
            Some(open) => open.extend(event),
            None => {
                self.open_segment = Some(*event);
                self.block = event.first;
            }
        }
        if event.first == self.block + BLOCK_EVENTS {
            self.end_block();
            self.block = event.first;
        }
        self.block_keys.extend(facts.keys.iter().chain([&facts.kind_key]).flatten());
    }

    /// Ends the open segment. A new day does that too.
    pub fn end_segment(&mut self) {
        self.end_block();
        if let Some(segment) = self.open_segment.take() {
            self.segments.push(segment);
        }
    }

    fn end_block(&mut self) {
        self.block_keys.sort_unstable();
        self.block_keys.dedup();
        let block = self.block;
        self.entries.extend(self.block_keys.drain(..).map(|key| Entry { key, block }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{event::Event, time::DAY};

    #[test]
    fn a_repeated_value_has_one_entry_for_each_block_and_no_block_crosses_a_day() {
        let mut builder = IndexBuilder::default();
        for seq in 1..=2500 {
            let at = Time(if seq <= 1100 { seq } else { DAY + seq });
            builder.push(&Facts::of(&Event { seq, at, session: Some("s".to_owned()), ..Event::default() }));
        }
        builder.end_segment();

        let session = key(Column::Session, "s").unwrap();
        let of_session = builder.entries.iter().filter(|entry| entry.key == session);
        assert_eq!(of_session.map(|entry| entry.block).collect::<Vec<_>>(), [1, 1025, 1101, 2125]);
        let ranges: Vec<_> = builder.segments.iter().map(|segment| (segment.first, segment.last)).collect();
        assert_eq!(ranges, [(1, 1100), (1101, 2500)]);
        assert_eq!(builder.segments[0].block_end(1025), 1100);
    }

    #[test]
    fn keys_are_a_stored_format() {
        assert_eq!(key(Column::Id, "evt_0123456789abcdef01234567"), Some(0xcdef_0123_4567));
        assert_eq!(key(Column::Session, "abc"), Some(0xba78_16bf_8f01));
        assert_eq!(key(Column::Ref, "abc"), Some(0xba78_16bf_8f01));
        assert_eq!(key(Column::Kind, "action.decided"), None);
    }
}
