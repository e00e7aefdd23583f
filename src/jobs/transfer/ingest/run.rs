//! Runs one ingest: takes its records, and hands those that are new to the chainer.

use super::{
    backlog::Backlog,
    batches::{self, Batch},
    evaluators::{Evaluators, Task},
    line::Line,
    repeats::{RepeatFinder, Repeats},
    spool::Spool,
};
use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    digest::RequestKey,
    message::{Answer, Status},
    policy::{self, Policy},
    proposal::{Proposal, message::MessageKind},
    time::{SECOND, Time},
};
use crate::jobs::{Progress, Stores, decide::gate::Gate, pipeline::archiver::Archiver, transfer::import::Imported};
use crate::storage::now;
use serde::Serialize;
use std::{
    collections::{BTreeMap, btree_map::Entry},
    mem,
    sync::Arc,
    thread,
};

/// A record may be this far in the future, since clocks differ a little.
const CLOCK_SKEW_MAX: i64 = 5 * SECOND;

/// What became of an ingest's records.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub read: u64,
    pub ingested: u64,
    /// The records that were already in the trail, or earlier in the input.
    pub duplicates: u64,
    pub rejected: u64,
    /// The ingested records, by outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Whether some records were blocked because their tenant had no policy.
    #[serde(skip)]
    pub without_policy: bool,
}

/// One ingest. Call `add` for each record, in any order, and then `finish`. No record is written before `finish`.
pub struct Ingest<'a> {
    stores: &'a Stores,
    gate: Gate,
    allow_future: bool,
    request_key: RequestKey,
    /// The policy of each tenant that has a record.
    policies: BTreeMap<Tenant, Arc<Policy>>,
    evaluators: Evaluators,
    spool: Spool,
    summary: Summary,
    /// How many messages other than proposals were recorded.
    messages: u64,
    report: &'a mut dyn FnMut(Line, &Error),
}

impl<'a> Ingest<'a> {
    /// `report` is called for each record that is rejected.
    pub fn new(stores: &'a Stores, allow_future: bool, report: &'a mut dyn FnMut(Line, &Error)) -> Result<Self> {
        let gate = Gate::new(stores);
        gate.prepare()?;
        let request_key = gate.request_key()?;
        Ok(Self {
            stores,
            gate,
            allow_future,
            request_key,
            policies: BTreeMap::new(),
            evaluators: Evaluators::new(request_key, stores.settings.refuse_unknown_tenants),
            spool: Spool::new(stores.event_log.limits().history_tenants),
            summary: Summary::default(),
            messages: 0,
            report,
        })
    }

    /// Takes one record, or the error that reading it gave. A bad record is reported, and does not fail the ingest.
    pub fn add(&mut self, line: Line, record: Result<Imported>) -> Result<()> {
        self.summary.read += 1;
        let timed = record.and_then(|record| Ok((self.checked_time(&record, now())?, record.proposal)));
        match timed {
            Ok((at, proposal)) => self.evaluate_and_spool(line, proposal, at),
            Err(error) => {
                self.reject(line, &error);
                Ok(())
            }
        }
    }

    /// The time at which a record is decided.
    fn checked_time(&self, record: &Imported, now: Time) -> Result<Time> {
        let Some(at) = record.time(now) else {
            return Err(Error::input(
                "`time` is missing, and history is decided at its own time; add it, or use `precedent decide` for a live request",
            ));
        };
        if at > now.plus(CLOCK_SKEW_MAX) && !self.allow_future {
            return Err(Error::input(format!(
                "its time, {at}, is in the future (it is now {now}), and would pin the tenant's clock; correct it, or give --allow-future"
            )));
        }
        Ok(at)
    }

    fn evaluate_and_spool(&mut self, line: Line, proposal: Proposal, at: Time) -> Result<()> {
        let Proposal(draft) = &proposal;
        let policy = match self.policies.entry(draft.tenant.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.gate.joined_policy(&draft.tenant)?),
        };
        // A record that brings its own outcome does not need a policy.
        if MessageKind::of(draft).is_none() && draft.outcome.is_none() && policy.document == policy::EMPTY {
            self.summary.without_policy = true;
        }
        self.evaluators.add(Task { line, policy: policy.clone(), proposal, at }, &mut self.spool)
    }

    fn reject(&mut self, line: Line, error: &Error) {
        self.summary.rejected += 1;
        (self.report)(line, error);
    }

    /// Hands the records that are new to the chainer, each tenant's in order of time, and archives them.
    pub fn finish(self, progress: &dyn Progress) -> Result<Summary> {
        let (summary, _messages) = self.finish_counting_messages(progress)?;
        Ok(summary)
    }

    /// As `finish`, and it also gives how many messages other than proposals were recorded.
    pub(crate) fn finish_counting_messages(mut self, progress: &dyn Progress) -> Result<(Summary, u64)> {
        self.evaluators.finish(&mut self.spool)?;
        let repeats = self.find_repeats(progress)?;
        let stores = self.stores;
        thread::scope(|scope| {
            let mut backlog = Backlog::new(scope, stores);
            let submitted = self.submit_new(&repeats, &mut backlog, progress);
            submitted.and(backlog.wait())
        })?;
        progress.begin("archiving", None);
        Archiver::new(self.stores).archive_even_unsigned(progress)?;
        Ok((self.summary, self.messages))
    }

    fn find_repeats(&mut self, progress: &dyn Progress) -> Result<Repeats> {
        progress.begin("finding repeats", None);
        let mut finder = RepeatFinder::new(&mut self.spool)?;
        let trail = self.stores.trail()?;
        for tenant in self.policies.keys() {
            finder.add_chain(&trail, tenant, progress)?;
        }
        finder.finish(&self.request_key)
    }

    fn submit_new(&mut self, repeats: &Repeats, backlog: &mut Backlog, progress: &dyn Progress) -> Result<()> {
        let limits = self.stores.event_log.limits();
        // The spool is taken out, so that `self` can be changed while the spool is read.
        let mut spool = mem::replace(&mut self.spool, Spool::new(limits.history_tenants));
        progress.begin("deciding", Some(repeats.statuses.len() as u64));
        batches::for_each(&mut spool, repeats, limits.history_batch, |batch| {
            progress.advance(batch.record_count() as u64)?;
            self.submit(batch)?;
            backlog.limit()
        })
    }

    fn submit(&mut self, batch: Batch) -> Result<()> {
        self.summary.duplicates += batch.repeats;
        for (line, conflict) in &batch.conflicts {
            self.reject(*line, conflict);
        }
        let answers = self.gate.submit(batch.submissions)?;
        for (line, answer) in batch.lines.into_iter().zip(answers) {
            self.count_answer(line, answer)?;
        }
        Ok(())
    }

    fn count_answer(&mut self, line: Line, answer: Answer) -> Result<()> {
        match (answer.status, answer.decision) {
            (Status::Decided, None) => self.messages += 1,
            (Status::Decided, Some(decision)) if decision.released.is_some() => self.messages += 1,
            (Status::Decided, Some(decision)) => {
                self.summary.ingested += 1;
                *self.summary.outcomes.entry(decision.outcome).or_default() += 1;
            }
            (Status::Duplicate, _) => self.summary.duplicates += 1,
            // Going on would move the tenant's clock past this record, which could then never be loaded.
            (Status::Retry, _) => {
                let Line(_, number) = line;
                let cause = answer.error.unwrap_or_default();
                return Err(Error::failed(format!(
                    "stopped at line {number}: {cause}. Run the same ingest again; it adds nothing twice"
                )));
            }
            _ => self.reject(line, &Error::input(answer.error.unwrap_or_default())),
        }
        Ok(())
    }
}
