//! The event log on SQLite, where the chainer runs in the caller's own process.

use crate::domain::{
    ErrorKind, Result, Tenant,
    decision::origins::Digester,
    digest::RequestKey,
    event::{Event, Seq},
    message::{Answer, Status, Submission},
    stop::Stop,
};
use crate::jobs::{
    PolicyCache, Progress,
    pipeline::archiver::passing::InPassing,
    pipeline::chainer::{
        self, Chainer,
        embedded::{EmbeddedChainer, OnBackfill},
    },
};
use crate::storage::{
    archive::Archive,
    lock,
    log::{EventLog, Log, LogLimits, POLL_BYTES_MAX, POLL_EVENTS_MAX, Subscription, Tail, sqlite::Sqlite},
    metrics::{Answered, Asked, Readings},
    trail::{Query, Trail},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

/// The metrics show the embedded log as a topic with one partition.
const ONLY_PARTITION: i32 = 0;

pub(super) struct EmbeddedLog {
    sqlite: Arc<Sqlite>,
    archive: Archive,
    compiled: Arc<PolicyCache>,
    request_key: OnceLock<RequestKey>,
    is_prepared: Mutex<bool>,
    /// It is set if this writer sees to the archiving itself.
    in_passing: Option<InPassing>,
}

impl EmbeddedLog {
    pub fn new(
        sqlite: Arc<Sqlite>,
        archive: Archive,
        compiled: Arc<PolicyCache>,
        in_passing: Option<InPassing>,
    ) -> Self {
        Self { sqlite, archive, compiled, request_key: OnceLock::new(), is_prepared: Mutex::new(false), in_passing }
    }

    fn trail_of(&self, only: Option<&Tenant>) -> Result<Trail> {
        Trail::of_log(self, &self.archive, only)
    }

    fn with_chainer<T>(&self, progress: &dyn Progress, work: impl FnOnce(&EmbeddedChainer) -> Result<T>) -> Result<T> {
        self.prepare()?;
        let chainer = Chainer { compiled: &self.compiled, key: self.request_key()? };
        let open_trail = |tenant: &Tenant| self.trail_of(Some(tenant));
        work(&EmbeddedChainer { chainer, log: &self.sqlite, open_trail: &open_trail, progress })
    }

    /// Answers a batch on this thread, and counts the answers in the metrics once they are committed.
    fn run_chainer(&self, batch: Vec<Submission>, on_backfill: OnBackfill) -> Result<Vec<Answer>> {
        let asked: Vec<_> = batch.iter().map(Asked::of).collect();
        let answers = self.with_chainer(&(), |chainer| chainer.submit(batch, on_backfill))?;
        let mut answered = Answered::default();
        for (asked, answer) in asked.into_iter().zip(&answers) {
            answered.add(asked, answer);
        }
        answered.committed();
        // A writer that is told to retry may have a wrong clock, by which every event would look old.
        if let Some(in_passing) = &self.in_passing
            && answers.iter().any(|answer| answer.status != Status::Retry)
        {
            in_passing.after_write(&self.sqlite);
        }
        Ok(answers)
    }
}

impl EventLog for EmbeddedLog {
    fn prepare(&self) -> Result<()> {
        let mut is_prepared = lock(&self.is_prepared);
        if !*is_prepared && !self.sqlite.exists() {
            // A new log starts from what the archive holds, since starting an archived chain anew would fork it.
            // The database appears whole or not at all, so after a crash here the next call makes it again.
            let trail = Trail::of_archive(self.archive.clone());
            let digester = || self.request_key().map(Digester::keyed);
            self.sqlite.create(|state_store| chainer::rebuild_with(state_store, &trail, &self.compiled, &digester))?;
        }
        *is_prepared = true;
        Ok(())
    }

    fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.run_chainer(batch, OnBackfill::Wait)
    }

    fn submit_without_waiting(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.run_chainer(batch, OnBackfill::Defer)
    }

    fn change_policy(&self, change: Submission, progress: &dyn Progress) -> Result<Answer> {
        let asked = Asked::of(&change);
        let answer = self.with_chainer(progress, |chainer| chainer.change_policy(change))?;
        let mut answered = Answered::default();
        answered.add(asked, &answer);
        answered.committed();
        Ok(answer)
    }

    fn active_policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        self.sqlite.policy(tenant)
    }

    fn active_baseline(&self) -> Result<Option<Arc<str>>> {
        self.sqlite.baseline()
    }

    fn stops(&self, only: Option<&Tenant>) -> Result<Vec<Stop>> {
        // A log that was lost is rebuilt first, since the archive may hold stops that are still in force.
        if !self.sqlite.exists() && !self.archive.tenants()?.is_empty() {
            self.prepare()?;
        }
        self.sqlite.stops(only)
    }

    fn refresh_policies(&self) -> Result<()> {
        self.sqlite.refresh()
    }

    fn request_key(&self) -> Result<RequestKey> {
        if let Some(key) = self.request_key.get() {
            return Ok(*key);
        }
        let key = self.sqlite.request_key()?;
        Ok(*self.request_key.get_or_init(|| key))
    }

    fn tail(&self, only: Option<&Tenant>) -> Result<Tail> {
        self.sqlite.tail(&self.archive, only)
    }

    fn tail_to_archive(&self) -> Result<Tail> {
        self.sqlite.tail_to_archive()
    }

    fn subscribe(&self) -> Result<Box<dyn Subscription + '_>> {
        let tips = self.tail(None)?.tips;
        let seen = tips.into_iter().map(|(tenant, tip)| (tenant, tip.seq)).collect();
        Ok(Box::new(Poller { log: self, seen }))
    }

    fn check_ready(&self) -> Result<()> {
        // A log that does not exist yet is ready, since the first write makes it.
        if !self.sqlite.exists() {
            return Ok(());
        }
        self.sqlite.check_ready()
    }

    fn status(&self, _may_read_events: bool) -> Readings {
        let mut readings = Readings { log_up: self.check_ready().is_ok(), ..Readings::default() };
        if !self.sqlite.exists() {
            return readings;
        }
        if let Ok(events) = self.sqlite.backlog() {
            readings.lags.push(("archiver", "log.db".to_owned(), ONLY_PARTITION, events as i64));
        }
        if let Ok(oldest) = self.sqlite.oldest() {
            readings.add_unarchived(ONLY_PARTITION, oldest);
        }
        readings
    }

    fn writers_backlog(&self) -> Result<u64> {
        self.sqlite.backlog()
    }

    fn limits(&self) -> LogLimits {
        // SQLite has one writer. A transaction rewrites most of the index of ids for each tenant that it touches, so
        // large ones of a single tenant are best.
        LogLimits { batches_in_flight: 1, timeout: None, history_batch: 10_000, history_tenants: 1 }
    }
}

/// Follows the chains by looking at their tips again and again.
struct Poller<'a> {
    log: &'a EmbeddedLog,
    /// The last event that was given of each chain.
    seen: BTreeMap<Tenant, Seq>,
}

impl Subscription for Poller<'_> {
    fn poll(&mut self) -> Result<Vec<Event>> {
        let trail = self.log.trail_of(None)?;
        let mut events = Vec::new();
        for (tenant, tip) in &trail.tail.tips {
            let seen = self.seen.entry(tenant.clone()).or_default();
            if tip.seq <= *seen {
                continue;
            }
            match next_events(&trail, tenant, *seen) {
                Ok(new_events) => {
                    if let Some(last) = new_events.last() {
                        *seen = last.seq;
                    }
                    events.extend(new_events);
                }
                // One damaged chain must not end the others' streams.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!(%tenant, "events up to #{} are not followed: {error}", tip.seq);
                    *seen = tip.seq;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(events)
    }
}

/// One poll's worth of the events after `seen`.
fn next_events(trail: &Trail, tenant: &Tenant, seen: Seq) -> Result<Vec<Event>> {
    let query = Query::whole().seqs(seen + 1, seen + POLL_EVENTS_MAX as Seq);
    let mut events = Vec::new();
    let mut bytes = 0;
    trail.rows(tenant, &query, |row| {
        if let Ok(event) = Event::from_row(row) {
            bytes += event.estimated_bytes();
            events.push(event);
        }
        Ok(bytes < POLL_BYTES_MAX)
    })?;
    Ok(events)
}
