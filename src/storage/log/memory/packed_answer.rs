//! The fixed-size form of a remembered answer. Snapshots store these bytes, so the layout must not change.
//!
//! A tenant may have millions of answers. Each keeps only the fields that differ from one answer to the next, and
//! refers to a shared template for the rest. Numbers are big-endian.

use crate::domain::{
    digest::{Digest, Key},
    event::Seq,
    time::Time,
};
use crate::storage::log::IdempotencyRecord;
use std::ops::Range;

const SEQ: Range<usize> = 0..8;
const AT: Range<usize> = 8..16;
const REQUEST_HASH: Range<usize> = 16..48;
const EVENT_ID: Range<usize> = 48..60;
/// The id of the release event, or zeros if there is none.
const RELEASE_ID: Range<usize> = 60..72;
const TEMPLATE_INDEX: Range<usize> = 72..76;
const ANSWER_BYTES: usize = TEMPLATE_INDEX.end;

/// An event id is `evt_` followed by this many bytes in hexadecimal.
const EVENT_ID_BYTES: usize = 12;

pub(super) const KEY_BYTES: usize = 16;

/// A stored entry is the key of a request id, followed by the packed answer.
pub(super) const ENTRY_BYTES: usize = KEY_BYTES + ANSWER_BYTES;
const ENTRY_ID: Range<usize> = 0..KEY_BYTES;
const ENTRY_ANSWER: Range<usize> = KEY_BYTES..ENTRY_BYTES;

#[derive(Clone, Copy)]
pub(super) struct PackedAnswer {
    bytes: [u8; ANSWER_BYTES],
}

impl PackedAnswer {
    pub fn new(record: &IdempotencyRecord) -> Self {
        let decision = &record.decision;
        let mut bytes = [0; ANSWER_BYTES];
        bytes[SEQ].copy_from_slice(&decision.seq.to_be_bytes());
        bytes[AT].copy_from_slice(&decision.at.0.to_be_bytes());
        bytes[REQUEST_HASH].copy_from_slice(&record.request_hash.0);
        bytes[EVENT_ID].copy_from_slice(&pack_event_id(&decision.event_id));
        if let Some(release_id) = &decision.released {
            bytes[RELEASE_ID].copy_from_slice(&pack_event_id(release_id));
        }
        Self { bytes }
    }

    pub fn set_template_index(&mut self, index: u32) {
        self.bytes[TEMPLATE_INDEX].copy_from_slice(&index.to_be_bytes());
    }

    pub fn seq(&self) -> Seq {
        Seq::from_be_bytes(field(&self.bytes, SEQ))
    }

    pub fn at(&self) -> Time {
        Time(i64::from_be_bytes(field(&self.bytes, AT)))
    }

    pub fn request_hash(&self) -> Digest {
        Digest(field(&self.bytes, REQUEST_HASH))
    }

    pub fn event_id(&self) -> Option<String> {
        unpack_event_id(field(&self.bytes, EVENT_ID))
    }

    pub fn release_id(&self) -> Option<String> {
        unpack_event_id(field(&self.bytes, RELEASE_ID))
    }

    pub fn template_index(&self) -> u32 {
        u32::from_be_bytes(field(&self.bytes, TEMPLATE_INDEX))
    }
}

pub(super) fn write_entry(id: &Key, answer: &PackedAnswer, out: &mut Vec<u8>) {
    out.extend_from_slice(&id.0);
    out.extend_from_slice(&answer.bytes);
}

/// Reads back what `write_entry` wrote. An incomplete last entry is ignored.
pub(super) fn read_entries(bytes: &[u8]) -> impl DoubleEndedIterator<Item = (Key, PackedAnswer)> {
    bytes.chunks_exact(ENTRY_BYTES).map(|entry| {
        let id = Key(field(entry, ENTRY_ID));
        let answer = PackedAnswer { bytes: field(entry, ENTRY_ANSWER) };
        (id, answer)
    })
}

/// Copies one field out of a fixed-size record.
pub(super) fn field<const N: usize>(record: &[u8], range: Range<usize>) -> [u8; N] {
    record[range].try_into().expect("a field's range is as long as its type")
}

/// Text that is not an event id becomes zeros.
fn pack_event_id(id: &str) -> [u8; EVENT_ID_BYTES] {
    let number = id.strip_prefix("evt_").and_then(|hex| u128::from_str_radix(hex, 16).ok());
    let bytes = number.unwrap_or(0).to_be_bytes();
    field(&bytes, bytes.len() - EVENT_ID_BYTES..bytes.len())
}

fn unpack_event_id(bytes: [u8; EVENT_ID_BYTES]) -> Option<String> {
    let number = bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
    if number == 0 {
        return None;
    }
    Some(format!("evt_{number:024x}"))
}
