//! History through the gate, in order of time. Memory stays bounded however long the input and the trail are.

use super::import::Imported;
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::{Digest, Key, RequestKey},
    event::{Column, Row},
    message::{Intent, Status, Submission},
    policy::Policy,
    submission,
    time::{SECOND, Time},
    view::Note,
};
use crate::encoding::avro::Record;
use crate::jobs::{
    Progress, Stores,
    decide::gate::Gate,
    pipeline::{archiver::Archiver, chainer},
};
use crate::storage::{now, sort::Sorter, trail::Query};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
};

const SORT_BYTES: usize = 64 << 20;
const BATCH_RECORDS_MAX: usize = 8192;
const BATCH_BYTES_MAX: usize = 16 << 20;
/// The embedded log is archived whenever it holds this many events.
const BACKLOG_MAX: u64 = 400_000;
/// Clocks differ a little.
const SKEW: i64 = 5 * SECOND;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub read: u64,
    pub ingested: u64,
    /// Already in the trail, or earlier in the input.
    pub duplicates: u64,
    pub rejected: u64,
    pub outcomes: BTreeMap<crate::domain::decision::Outcome, u64>,
    /// Some records were blocked for want of any policy.
    #[serde(skip)]
    pub without_policy: bool,
}

/// Where a record stood: the number of its file, and its line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line(pub u32, pub u64);

pub struct Ingest<'a> {
    stores: &'a Stores,
    allow_future: bool,
    key: RequestKey,
    policies: BTreeMap<Tenant, Arc<Policy>>,
    /// Evaluated and masked records by time, so that nothing unmasked reaches a temporary file.
    records: Sorter,
    summary: Summary,
    report: &'a mut dyn FnMut(Line, &Error),
}

const UNREADABLE: &str = "cannot read a temporary file";

/// What stands between a record's sort key and its submission. Digests are plain arrays, since `Digest` and `Key`
/// serialize as hex.
#[derive(Serialize, Deserialize)]
struct Header {
    file: u32,
    line: u64,
    /// A digest of the tenant and the id; of the content if there is no id.
    name: [u8; 16],
    has_id: bool,
    request_hash: [u8; 32],
    /// The request hash as it would be if withholding had been the other way.
    other_hash: [u8; 32],
    tenant: [u8; 16],
}

/// Splits a record into its time and what follows the sort key. That key is the time, and then the record's number in
/// the input, each in eight big-endian bytes.
fn split_sort_key(record: &[u8]) -> Option<(Time, &[u8])> {
    let (at, rest) = record.split_first_chunk()?;
    let (_input_order, rest) = rest.split_first_chunk::<8>()?;
    Some((Time(i64::from_be_bytes(*at)), rest))
}

/// Where an id was used. The trail sorts first.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Trail = 0,
    Input = 1,
}

/// One use of an id. The sorter holds the fields in this order, at fixed widths and big-endian.
struct IdEntry {
    id: Key,
    source: Source,
    /// The event's `seq` in the trail, or the record's index in order of time.
    number: u64,
    request_hash: Digest,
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

fn id_key(tenant: Key, id: &str) -> Key {
    Digest::of_parts(&[&tenant.0, id.as_bytes()]).key()
}

/// The id of a record that has none: from its content, its time, and how many like it came before in its file.
fn derived_id(request_hash: &Digest, at: Time, occurrence: u32) -> String {
    format!("req_{:.32}", Digest::of_parts(&[&request_hash.0, &at.0.to_be_bytes(), &occurrence.to_be_bytes()]))
}

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    New,
    Repeat,
    Conflict,
}

impl<'a> Ingest<'a> {
    /// `report` hears of each record that is left out.
    pub fn new(stores: &'a Stores, allow_future: bool, report: &'a mut dyn FnMut(Line, &Error)) -> Result<Self> {
        Gate::new(&stores).prepare()?;
        let (key, records) = (Gate::new(&stores).request_key()?, Sorter::new(SORT_BYTES));
        Ok(Self { stores, allow_future, key, policies: BTreeMap::new(), records, summary: Summary::default(), report })
    }

    fn reject(&mut self, line: Line, why: &Error) {
        self.summary.rejected += 1;
        (self.report)(line, why);
    }

    pub fn add(&mut self, line: Line, record: Result<Imported>) -> Result<()> {
        self.summary.read += 1;
        let started = now();
        let timed = record.and_then(|record| match record.time(started) {
            None => Err(Error::input("`time` is missing, and history is decided at its own time; add it, or use `precedent decide` for a live request")),
            Some(at) if at > started.plus(SKEW) && !self.allow_future => Err(Error::input(format!(
                "its time, {at}, is in the future (it is now {started}), and would pin the tenant's clock; correct it, or give --allow-future"
            ))),
            Some(at) => Ok((at, record.proposal)),
        });
        let (at, mut proposal) = match timed {
            Ok(timed) => timed,
            Err(why) => {
                self.reject(line, &why);
                return Ok(());
            }
        };
        let policy = match self.policies.entry(proposal.0.tenant.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Gate::new(&self.stores).policy(&proposal.0.tenant)?),
        };
        self.summary.without_policy |= proposal.0.outcome.is_none() && policy.document == crate::domain::policy::EMPTY;
        proposal.0.note(Note::History);
        let plain = proposal.0.request_id.is_none().then(|| proposal.digest());
        let mut submission = submission::prepare(policy, proposal, &self.key, started);
        (submission.intent, submission.wants_event, submission.draft.at) = (Intent::Ingest, false, at);
        submission.known_tenant_only = self.stores.settings.refuse_unknown_tenants;
        let (draft, tenant) = (&submission.draft, Key::of(submission.draft.tenant.as_str()));
        let hash: Digest = draft.request_hash.as_deref().unwrap_or_default().parse()?;
        let name = draft.request_id.as_ref().map_or(hash.key(), |id| id_key(tenant, id));
        let other = plain.map(|plain| if plain == hash { self.key.seal(&plain) } else { plain }).unwrap_or_default();
        let header = Header {
            file: line.0,
            line: line.1,
            name: name.0,
            has_id: plain.is_none(),
            request_hash: hash.0,
            other_hash: other.0,
            tenant: tenant.0,
        };
        let header = postcard::to_allocvec(&header).or_failed("cannot write a temporary file")?;
        self.records.push(&[&at.0.to_be_bytes(), &self.summary.read.to_be_bytes(), &header, &submission.encode()?])
    }

    /// Gives the records in order of time, each with its number in that order and its occurrence.
    fn in_order(
        records: &mut Sorter,
        mut each: impl FnMut(usize, Time, Header, u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut number, mut instant, mut seen) = (0, Time(-1), HashMap::new());
        records.for_each(|record| {
            let (at, rest) = split_sort_key(record).ok_or_else(|| Error::failed(UNREADABLE))?;
            let (header, submission) = postcard::take_from_bytes::<Header>(rest).or_failed(UNREADABLE)?;
            if std::mem::replace(&mut instant, at) != at && !seen.is_empty() {
                seen = HashMap::new();
            }
            let occurrence = if header.has_id {
                0
            } else {
                *seen.entry((header.file, header.name)).and_modify(|count| *count += 1).or_insert(0)
            };
            number += 1;
            each(number - 1, at, header, occurrence, submission)
        })
    }

    /// Sorts the ids of the input and of the trail together, so that repeats are found with no horizon.
    fn find_repeats(&mut self, progress: &dyn Progress) -> Result<(Vec<Seen>, HashMap<usize, String>)> {
        let (mut ids, mut seen, mut earlier) = (Sorter::new(SORT_BYTES), Vec::new(), HashMap::new());
        progress.begin("finding repeats", None);
        Self::in_order(&mut self.records, |number, at, header, occurrence, _| {
            seen.push(Seen::New);
            let request_hash = Digest(header.request_hash);
            let mut push =
                |id: Key| IdEntry { id, source: Source::Input, number: number as u64, request_hash }.push_to(&mut ids);
            match header.has_id {
                true => push(Key(header.name)),
                false => [request_hash, Digest(header.other_hash)]
                    .iter()
                    .try_for_each(|hash| push(id_key(Key(header.tenant), &derived_id(hash, at, occurrence)))),
            }
        })?;
        let trail = self.stores.trail()?;
        for tenant in self.policies.keys() {
            let tenant_key = Key::of(tenant.as_str());
            trail.rows(tenant, &Query::of(&[Column::Kind, Column::RequestId, Column::RequestHash]), |row| {
                let hash = row.text(Column::RequestHash).filter(|_| row.kind().is_some_and(|kind| kind.is_decision()));
                if let (Some(id), Some(hash)) = (row.text(Column::RequestId), hash) {
                    let id = id_key(tenant_key, id);
                    let number = row.seq() as u64;
                    IdEntry { id, source: Source::Trail, number, request_hash: hash.parse()? }.push_to(&mut ids)?;
                }
                progress.advance(1).map(|()| true)
            })?;
        }
        // The entries of one id stand together, the trail's first. An id may be there twice, from past the live horizon.
        let mut firsts: Vec<IdEntry> = Vec::new();
        ids.for_each(|bytes| {
            let entry = IdEntry::decode(bytes).ok_or_else(|| Error::failed(UNREADABLE))?;
            firsts.retain(|first| first.id == entry.id);
            if firsts.is_empty() || entry.source == Source::Trail {
                firsts.push(entry);
            } else if firsts.iter().any(|first| self.key.same_request(&first.request_hash, &entry.request_hash)) {
                seen[entry.number as usize] = Seen::Repeat;
            } else {
                seen[entry.number as usize] = Seen::Conflict;
                if firsts[0].source == Source::Trail && earlier.len() < 10_000 {
                    earlier.insert(entry.number as usize, format!("event #{}", firsts[0].number));
                }
            }
            Ok(())
        })?;
        Ok((seen, earlier))
    }

    /// Hands what is new to the chainer, and archives it.
    pub fn finish(mut self, progress: &dyn Progress) -> Result<Summary> {
        let (seen, earlier) = self.find_repeats(progress)?;
        let (mut records, mut batch, mut bytes) = (std::mem::replace(&mut self.records, Sorter::new(0)), Vec::new(), 0);
        progress.begin("deciding", Some(seen.len() as u64));
        Self::in_order(&mut records, |number, at, header, occurrence, encoded| {
            progress.advance(1)?;
            if seen[number] == Seen::Repeat {
                self.summary.duplicates += 1;
                return Ok(());
            }
            let mut submission = Submission::decode(encoded)?;
            let line = Line(header.file, header.line);
            let request_hash = Digest(header.request_hash);
            let id = submission.draft.request_id.get_or_insert_with(|| derived_id(&request_hash, at, occurrence));
            if seen[number] == Seen::Conflict {
                let place = earlier.get(&number).map_or("an earlier record", String::as_str);
                self.reject(line, &Error::input(chainer::conflict(id, place)));
                return Ok(());
            }
            batch.push((line, submission));
            bytes += encoded.len();
            if batch.len() == BATCH_RECORDS_MAX || bytes >= BATCH_BYTES_MAX {
                bytes = 0;
                self.submit(std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        drop(records);
        self.submit(batch)?;
        progress.begin("archiving", None);
        Archiver::new(&self.stores).archive_even_unsigned(progress)?;
        Ok(self.summary)
    }

    fn submit(&mut self, batch: Vec<(Line, Submission)>) -> Result<()> {
        let (lines, batch): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        for (line, answer) in lines.into_iter().zip(Gate::new(&self.stores).submit(batch)?) {
            match (answer.status, answer.decision) {
                (Status::Decided, Some(decision)) => {
                    self.summary.ingested += 1;
                    *self.summary.outcomes.entry(decision.outcome).or_default() += 1;
                }
                // Going on would move the clock past this record, which could then never be loaded.
                (Status::Retry, _) => {
                    let why = answer.error.unwrap_or_default();
                    return Err(Error::failed(format!(
                        "stopped at line {}: {why}. Run the same ingest again; it adds nothing twice",
                        line.1
                    )));
                }
                (Status::Duplicate, _) => self.summary.duplicates += 1,
                _ => self.reject(line, &Error::input(answer.error.unwrap_or_default())),
            }
        }
        if self.stores.event_log.writers_backlog()? < BACKLOG_MAX {
            return Ok(());
        }
        let (_, _, failures) = Archiver::new(&self.stores).archive_tail(&())?;
        failures.into_iter().next().map_or(Ok(()), Err)
    }
}
