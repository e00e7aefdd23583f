//! The chainer on the embedded log, where it runs inside the caller's SQLite transactions.
//!
//! SQLite has one writer, so a long transaction holds up every tenant. New limits of a long chain are therefore counted
//! and stored before the transaction that activates them, which counts only the events that came meanwhile.

use super::{Chainer, Seeding};
use crate::domain::{
    Error, Result, Tenant,
    decision::MemoryTally,
    event::Seq,
    message::{Answer, Status, Submission},
};
use crate::storage::{
    log::{Ledger, sqlite::Sqlite},
    trail::Trail,
};
use std::collections::VecDeque;

/// A chain of up to this many events is counted inside the transaction.
const SHORT_CHAIN_MAX: Seq = 2000;

/// What to do with a submission that needs a long backfill first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnBackfill {
    Wait,
    /// Answer `retry`, so that a caller who serves many tenants can hand it to another thread.
    Defer,
}

pub(crate) struct Embedded<'a> {
    pub chainer: Chainer<'a>,
    pub log: &'a Sqlite,
    pub trail: &'a dyn Fn(&Tenant) -> Result<Trail>,
}

impl Embedded<'_> {
    pub(crate) fn submit(&self, batch: Vec<Submission>, on_backfill: OnBackfill) -> Result<Vec<Answer>> {
        let mut queue = VecDeque::from(batch);
        let mut answers = Vec::new();
        // The tenant whose backfill failed last, and why.
        let mut failure: Option<(Tenant, Error)> = None;
        while !queue.is_empty() {
            let clocks = self.log.clocks()?;
            let count = |ledger: &mut dyn Ledger, seeding: &Seeding| match &failure {
                Some((tenant, error)) if *tenant == seeding.tenant => Ok(Some(Err(error.clone()))),
                _ => self.count_remainder(ledger, seeding),
            };
            let answered =
                self.log.transact(|ledger| self.chainer.answer_queue(ledger, &mut queue, Some(clocks), count))?;
            if !answered.is_empty() {
                answers.extend(answered);
            } else if on_backfill == OnBackfill::Defer {
                queue.pop_front();
                answers.push(Answer::declined(Status::Retry, "the new limits are being counted"));
            } else if let Err(error) = self.backfill(&queue[0]) {
                failure = Some((queue[0].draft.tenant.clone(), error));
            }
        }
        Ok(answers)
    }

    /// Counts what a backfill has not. Gives `None` if that is too much for one transaction.
    fn count_remainder(&self, ledger: &mut dyn Ledger, seeding: &Seeding) -> Result<Option<Result<MemoryTally>>> {
        let counted = ledger.book(&seeding.tenant)?.adopt_backfill(&seeding.tracker_ids())?;
        if counted.is_none() && seeding.last > SHORT_CHAIN_MAX {
            return Ok(None);
        }
        Ok(Some((self.trail)(&seeding.tenant).and_then(|trail| seeding.run_after(counted.unwrap_or(0), &trail))))
    }

    fn backfill(&self, submission: &Submission) -> Result<()> {
        let tenant = &submission.draft.tenant;
        let _alone = self.log.lock_backfill(tenant)?;
        // Whoever held the lock before may have done the work.
        let needed = self.log.transact(|ledger| {
            let Some(seeding) = self.chainer.seeding(ledger, submission)? else { return Ok(None) };
            let book = ledger.book(tenant)?;
            let is_done = book.adopt_backfill(&seeding.tracker_ids())?.is_some();
            Ok((!is_done).then(|| (seeding, book.head().policy.clone())))
        })?;
        let Some((seeding, policy)) = needed else { return Ok(()) };
        let counts = seeding.run(&(self.trail)(tenant)?)?;
        self.log.stage_backfill(tenant, policy, seeding.tracker_ids(), seeding.last, &counts)
    }
}
