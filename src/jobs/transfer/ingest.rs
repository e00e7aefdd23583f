//! History through the gate, in order of time. Memory stays bounded however long the input and the trail are.

use super::import::Imported;
use crate::domain::{
    Error, Result, Tenant,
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
use serde::Serialize;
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

/// What stands before a record's submission in the sorter.
struct Header {
    line: Line,
    /// A digest of the tenant and the id; of the content if there is no id.
    name: Key,
    has_id: bool,
    request_hash: Digest,
    /// The request hash as it would be if withholding had been the other way.
    other_hash: Digest,
    tenant: Key,
}

const HEADER_BYTES: usize = 8 + 8 + 4 + 8 + 1 + 16 + 16 + 32 + 32;

impl Header {
    fn read(record: &[u8]) -> (Time, Self) {
        fn part<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
            std::array::from_fn(|index| record[at + index])
        }
        let line = Line(u32::from_be_bytes(part(record, 16)), u64::from_be_bytes(part(record, 20)));
        let (name, tenant) = (Key(part(record, 29)), Key(part(record, 45)));
        let header = Self {
            line,
            has_id: record[28] == 1,
            name,
            tenant,
            request_hash: Digest(part(record, 61)),
            other_hash: Digest(part(record, 93)),
        };
        (Time(i64::from_be_bytes(part(record, 0))), header)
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
        let (order, has_id) = (self.summary.read.to_be_bytes(), [u8::from(plain.is_none())]);
        let place = [&line.0.to_be_bytes()[..], &line.1.to_be_bytes()].concat();
        self.records.push(&[
            &at.0.to_be_bytes(),
            &order,
            &place,
            &has_id,
            &name.0,
            &tenant.0,
            &hash.0,
            &other.0,
            &submission.encode()?,
        ])
    }

    /// Gives the records in order of time, each with its number in that order and its occurrence.
    fn in_order(
        records: &mut Sorter,
        mut each: impl FnMut(usize, Time, Header, u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut number, mut instant, mut seen) = (0, Time(-1), HashMap::new());
        records.for_each(|record| {
            let (at, header) = Header::read(record);
            if std::mem::replace(&mut instant, at) != at && !seen.is_empty() {
                seen = HashMap::new();
            }
            let occurrence = if header.has_id {
                0
            } else {
                *seen.entry((header.line.0, header.name)).and_modify(|count| *count += 1).or_insert(0)
            };
            number += 1;
            each(number - 1, at, header, occurrence, &record[HEADER_BYTES..])
        })
    }

    /// Sorts the ids of the input and of the trail together, so that repeats are found with no horizon.
    fn find_repeats(&mut self, progress: &dyn Progress) -> Result<(Vec<Seen>, HashMap<usize, String>)> {
        let (mut ids, mut seen, mut earlier) = (Sorter::new(SORT_BYTES), Vec::new(), HashMap::new());
        progress.begin("finding repeats", None);
        Self::in_order(&mut self.records, |number, at, header, occurrence, _| {
            seen.push(Seen::New);
            let mut push =
                |name: Key| ids.push(&[&name.0, &[1], &(number as u64).to_be_bytes(), &header.request_hash.0]);
            match header.has_id {
                true => push(header.name),
                false => [header.request_hash, header.other_hash]
                    .iter()
                    .try_for_each(|hash| push(id_key(header.tenant, &derived_id(hash, at, occurrence)))),
            }
        })?;
        let trail = self.stores.trail()?;
        for tenant in self.policies.keys() {
            let tenant_key = Key::of(tenant.as_str());
            trail.rows(tenant, &Query::of(&[Column::Kind, Column::RequestId, Column::RequestHash]), |row| {
                let hash = row.text(Column::RequestHash).filter(|_| row.kind().is_some_and(|kind| kind.is_decision()));
                if let (Some(id), Some(hash)) = (row.text(Column::RequestId), hash) {
                    ids.push(&[&id_key(tenant_key, id).0, &[0], &row.seq().to_be_bytes(), &hash.parse::<Digest>()?.0])?;
                }
                progress.advance(1).map(|()| true)
            })?;
        }
        // The entries of one id stand together, the trail's first. An id may be there twice, from past the live horizon.
        let mut firsts: Vec<Vec<u8>> = Vec::new();
        ids.for_each(|entry| {
            let number = |entry: &[u8]| u64::from_be_bytes(std::array::from_fn(|index| entry[17 + index])) as usize;
            let hash = |entry: &[u8]| Digest(std::array::from_fn(|index| entry[25 + index]));
            firsts.retain(|first| first[..16] == entry[..16]);
            if firsts.is_empty() || entry[16] == 0 {
                firsts.push(entry.to_vec());
            } else if firsts.iter().any(|first| self.key.same_request(&hash(first), &hash(entry))) {
                seen[number(entry)] = Seen::Repeat;
            } else {
                seen[number(entry)] = Seen::Conflict;
                if firsts[0][16] == 0 && earlier.len() < 10_000 {
                    earlier.insert(number(entry), format!("event #{}", number(&firsts[0])));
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
            let id =
                submission.draft.request_id.get_or_insert_with(|| derived_id(&header.request_hash, at, occurrence));
            if seen[number] == Seen::Conflict {
                let place = earlier.get(&number).map_or("an earlier record", String::as_str);
                self.reject(header.line, &Error::input(chainer::conflict(id, place)));
                return Ok(());
            }
            batch.push((header.line, submission));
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
