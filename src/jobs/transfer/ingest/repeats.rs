//! Finds the records of an ingest whose id was used before, in the trail or earlier in the input.
//!
//! The ids of the input and of the trail are sorted together, so a repeat is found however old the first use is. The
//! retry horizon does not apply.

use super::spool::{SORT_BYTES, Spool, UNREADABLE, id_key};
use crate::domain::{
    Error, Result, Tenant,
    digest::{Digest, Key, RequestKey},
    event::{Column, Kind, Row},
    proposal::message::{MessageKind, retry_id},
};
use crate::jobs::Progress;
use crate::storage::{
    sort::Sorter,
    trail::{Query, Trail},
};
use std::collections::HashMap;

/// The most conflicts for which the earlier event is remembered, so that their messages can name it.
const NAMED_CONFLICTS_MAX: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum IdStatus {
    New,
    /// The id was used before, for the same request.
    Repeat,
    /// The id was used before, for another request.
    Conflict,
}

/// The status of each record's id.
pub(super) struct Repeats {
    /// By the record's index in the spool.
    pub statuses: Vec<IdStatus>,
    /// For a conflict with the trail, by the record's index: the `seq` of the event that has the id.
    conflicting_events: HashMap<usize, u64>,
}

/// Collects the ids of the input and of the trail, and then compares them.
pub(super) struct RepeatFinder {
    ids: Sorter,
    record_count: usize,
}

/// Where an id was used. The trail sorts first.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Trail = 0,
    Input = 1,
}

/// One use of an id. The sorter holds the fields in this order, at fixed widths and big-endian. The uses of one id
/// therefore come out together: first those in the trail, and then those in the input in order of time.
struct IdEntry {
    id: Key,
    source: Source,
    /// The event's `seq` in the trail, or the record's index in the spool.
    number: u64,
    request_hash: Digest,
}

impl RepeatFinder {
    /// Starts with the ids of the input.
    pub fn new(spool: &mut Spool) -> Result<Self> {
        let mut finder = Self { ids: Sorter::new(SORT_BYTES), record_count: 0 };
        spool.for_each(|record| {
            finder.record_count += 1;
            let number = record.index as u64;
            let request_hash = record.request_hash();
            for id in record.id_keys() {
                IdEntry { id, source: Source::Input, number, request_hash }.push_to(&mut finder.ids)?;
            }
            Ok(())
        })?;
        Ok(finder)
    }

    /// Adds the ids of one chain's decisions and other messages.
    pub fn add_chain(&mut self, trail: &Trail, tenant: &Tenant, progress: &dyn Progress) -> Result<()> {
        let tenant_key = Key::of(tenant.as_str());
        let query = Query::of(&[Column::Kind, Column::RequestId, Column::RequestHash, Column::Detail]);
        trail.rows(tenant, &query, |row| {
            let is_request = row.kind().is_some_and(Kind::is_decision) || MessageKind::of(row).is_some();
            if is_request
                && let Some(id) = retry_id(row)
                && let Some(hash) = row.text(Column::RequestHash)
            {
                let entry = IdEntry {
                    id: id_key(tenant_key, &id),
                    source: Source::Trail,
                    number: row.seq() as u64,
                    request_hash: hash.parse()?,
                };
                entry.push_to(&mut self.ids)?;
            }
            progress.advance(1)?;
            Ok(true)
        })?;
        Ok(())
    }

    pub fn finish(mut self, request_key: &RequestKey) -> Result<Repeats> {
        let statuses = vec![IdStatus::New; self.record_count];
        let mut repeats = Repeats { statuses, conflicting_events: HashMap::new() };
        // The uses of the current id that later ones are compared with. The trail may have several, because the live
        // gate forgets an id after the retry horizon.
        let mut originals: Vec<IdEntry> = Vec::new();
        self.ids.for_each(|bytes| {
            let entry = IdEntry::decode(bytes).ok_or_else(|| Error::failed(UNREADABLE))?;
            originals.retain(|original| original.id == entry.id);
            if originals.is_empty() || entry.source == Source::Trail {
                originals.push(entry);
                return Ok(());
            }
            let index = entry.number as usize;
            let is_same = |original: &IdEntry| request_key.same_request(&original.request_hash, &entry.request_hash);
            if originals.iter().any(is_same) {
                repeats.statuses[index] = IdStatus::Repeat;
            } else {
                repeats.add_conflict(index, &originals[0]);
            }
            Ok(())
        })?;
        Ok(repeats)
    }
}

impl Repeats {
    fn add_conflict(&mut self, index: usize, original: &IdEntry) {
        self.statuses[index] = IdStatus::Conflict;
        if original.source == Source::Trail && self.conflicting_events.len() < NAMED_CONFLICTS_MAX {
            self.conflicting_events.insert(index, original.number);
        }
    }

    /// Names the earlier use of a conflicting record's id, for a message.
    pub fn describe_earlier_use(&self, index: usize) -> String {
        match self.conflicting_events.get(&index) {
            Some(seq) => format!("event #{seq}"),
            None => "an earlier record".to_owned(),
        }
    }
}

impl IdEntry {
    fn push_to(&self, sorter: &mut Sorter) -> Result<()> {
        sorter.push(&[&self.id.0, &[self.source as u8], &self.number.to_be_bytes(), &self.request_hash.0])
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = bytes.split_first_chunk()?;
        let (source, rest) = rest.split_first()?;
        let (number, rest) = rest.split_first_chunk()?;
        let request_hash = rest.first_chunk()?;
        Some(Self {
            id: Key(*id),
            source: if *source == Source::Trail as u8 { Source::Trail } else { Source::Input },
            number: u64::from_be_bytes(*number),
            request_hash: Digest(*request_hash),
        })
    }
}
