//! The chainer on the embedded log, where it runs inside the caller's SQLite transactions.
//!
//! SQLite has one writer, so a long transaction holds up every tenant. New limits are therefore counted
//! and stored before the transaction that activates them, which counts only the events that came meanwhile.

use super::Chainer;
use crate::domain::{
    Error, Result, Tenant,
    decision::MemoryCounterStore,
    event::Seq,
    message::{Answer, Status, Submission},
};
use crate::jobs::query::backfill::Backfill;
use crate::storage::{
    log::{StateStore, sqlite::Sqlite},
    trail::Trail,
};
use std::collections::VecDeque;

/// A chain of up to this many events needs no backfill, if the log still holds them all.
const SHORT_CHAIN_MAX: Seq = 2000;
/// A backfill is repeated if the events after it were archived meanwhile. After this many, the transaction reads them.
const BACKFILLS_MAX: usize = 3;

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
        let mut backfills = 0;
        while !queue.is_empty() {
            let clocks = self.log.clocks()?;
            let count = |state_store: &mut dyn StateStore, backfill: &Backfill| match &failure {
                Some((tenant, error)) if *tenant == backfill.tenant => Ok(Some(Err(error.clone()))),
                _ => self.count_remainder(state_store, backfill, backfills >= BACKFILLS_MAX),
            };
            let answered = self
                .log
                .transact(|state_store| self.chainer.answer_queue(state_store, &mut queue, Some(clocks), count))?;
            if !answered.is_empty() {
                answers.extend(answered);
                backfills = 0;
            } else if on_backfill == OnBackfill::Defer {
                queue.pop_front();
                answers.push(Answer::declined(Status::Retry, "the new limits are being counted"));
            } else {
                backfills += 1;
                if let Err(error) = self.backfill(&queue[0]) {
                    failure = Some((queue[0].draft.tenant.clone(), error));
                }
            }
        }
        Ok(answers)
    }

    /// Counts what a backfill has not. Gives `None` if that is too much for a transaction, or needs the archive, which may
    /// be slow.
    fn count_remainder(
        &self,
        state_store: &mut dyn StateStore,
        backfill: &Backfill,
        may_read_archive: bool,
    ) -> Result<Option<Result<MemoryCounterStore>>> {
        let counted = state_store.tenant_store(&backfill.tenant)?.adopt_backfill(&backfill.tracker_ids())?;
        if counted.is_none() && backfill.last > SHORT_CHAIN_MAX {
            return Ok(None);
        }
        let counted = counted.unwrap_or(0);
        let trail = (self.trail)(&backfill.tenant)?;
        if may_read_archive {
            return Ok(Some(backfill.run_after(counted, &trail)));
        }
        Ok(backfill.run_on_tail(counted, &trail.tail).transpose())
    }

    fn backfill(&self, submission: &Submission) -> Result<()> {
        let tenant = &submission.draft.tenant;
        let _alone = self.log.lock_backfill(tenant)?;
        // Whoever held the lock before may have done the work.
        let needed = self.log.transact(|state_store| {
            let Some(backfill) = self.chainer.backfill(state_store, submission)? else { return Ok(None) };
            if self.count_remainder(state_store, &backfill, false)?.is_some() {
                return Ok(None);
            }
            Ok(Some((backfill, state_store.tenant_store(tenant)?.head().policy.clone())))
        })?;
        let Some((backfill, policy)) = needed else { return Ok(()) };
        let counts = backfill.run(&(self.trail)(tenant)?)?;
        self.log.stage_backfill(tenant, policy, backfill.tracker_ids(), backfill.last, &counts)
    }
}
