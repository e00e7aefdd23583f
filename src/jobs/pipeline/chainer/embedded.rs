//! The chainer on the embedded log, where it runs inside the caller's SQLite transactions.
//!
//! SQLite has one writer, so a long transaction holds up every tenant. New limits are therefore counted and stored
//! before the transaction that activates them, which counts only the events that came meanwhile. The count is
//! stored as it goes, so whoever comes after an interruption goes on with it.

use super::{
    Chainer,
    checks::{decline_conflicting_change, decline_failed_lookup},
    controls::is_change_of_baseline,
    queue::{Backfilled, Front},
};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, Seq},
    message::{Answer, Intent, Status, Submission},
    proposal::message,
};
use crate::jobs::{
    Progress,
    query::{audit, backfill::Backfill},
};
use crate::storage::{
    log::{StateStore, sqlite::Sqlite},
    now,
    trail::Trail,
};
use std::collections::VecDeque;

/// Up to this many events are counted inside the transaction, if the log still holds them all.
const SHORT_CHAIN_MAX: Seq = 2000;
/// A backfill is repeated if the events after it were archived meanwhile. After this many tries, the transaction reads
/// them from the archive.
const BACKFILLS_MAX: usize = 3;
/// From this many decisions of history on, a batch is stored in packs.
const BULK_DECISIONS_MIN: usize = 1024;

/// What to do with a submission that needs a long backfill first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnBackfill {
    /// Run the backfill on this thread, and then answer.
    Wait,
    /// Answer `retry`, so that a caller who serves many tenants can hand the submission to another thread.
    Defer,
}

/// Where a transaction may read the events that it counts.
#[derive(Clone, Copy)]
enum ReadFrom {
    /// The archive may be slow, and every tenant would wait for it.
    LogOnly,
    LogOrArchive,
}

/// A backfill that failed outside a transaction. The tenant's submissions in the same batch get its error.
struct FailedBackfill {
    tenant: Tenant,
    error: Error,
}

/// A backfill that is too long for a transaction.
struct LongBackfill {
    backfill: Backfill,
    /// The hash of the policy that was in force when the backfill was found to be needed.
    policy_in_force: Option<String>,
}

pub(crate) struct EmbeddedChainer<'a> {
    pub chainer: Chainer<'a>,
    pub log: &'a Sqlite,
    /// Opens a trail in which the given tenant is whole.
    pub open_trail: &'a dyn Fn(&Tenant) -> Result<Trail>,
    /// Is told of each long backfill.
    pub progress: &'a dyn Progress,
}

impl EmbeddedChainer<'_> {
    /// Answers a change of policy, and leaves no long count to the callers that come after it.
    ///
    /// Tenants activate a new default at their next event, whose caller may have a deadline. So their new limits are
    /// counted first, while the old default still governs them.
    pub(crate) fn change_policy(&self, change: Submission) -> Result<Answer> {
        if change.intent != Intent::SetDefault {
            return Ok(self.submit(vec![change], OnBackfill::Wait)?.remove(0));
        }
        let conflict = self.log.transact(|state_store| decline_conflicting_change(state_store, &change.draft))?;
        if let Some(answer) = conflict {
            return Ok(answer);
        }
        // An archive that is down must not stand in the way of a rule that is needed now.
        let is_baseline = is_change_of_baseline(&change.draft);
        let counted =
            self.count_ahead(if is_baseline { Intent::Record } else { Intent::Activate }, &change.draft, is_baseline);
        let answer = self.submit(vec![change], OnBackfill::Wait)?.remove(0);
        // The chains have grown during the count, so it is brought up to date.
        let next_event = Event::draft(Tenant::defaults(), "", now());
        if let Err(error) = counted.and_then(|()| self.count_ahead(Intent::Record, &next_event, is_baseline)) {
            tracing::warn!("the new limits are not all counted, so each tenant's next call must do that: {error}");
        }
        Ok(answer)
    }

    /// Stores the counters that such a draft would need in each long chain: in those that follow the default policy or,
    /// for a baseline, in all.
    fn count_ahead(&self, intent: Intent, draft: &Event, is_baseline: bool) -> Result<()> {
        for (tenant, head) in self.log.long_chains(SHORT_CHAIN_MAX)? {
            if head.own_policy && !is_baseline {
                continue;
            }
            let submission = Submission::new(intent, Event { tenant: tenant.clone(), ..draft.clone() });
            match self.run_long_backfill(&submission) {
                // Only damage is one chain's own. Any other failure would be waited for again with each tenant.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!(%tenant, "the new limits cannot be counted: {error}");
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Answers a batch in order, in as few transactions as its backfills allow.
    pub(crate) fn submit(&self, batch: Vec<Submission>, on_backfill: OnBackfill) -> Result<Vec<Answer>> {
        let mut queue = VecDeque::from(batch);
        let mut answers = Vec::new();
        let mut last_failure = None;
        // How many backfills have been run for the submission at the front of the queue.
        let mut backfills = 0;
        let mut front = Front::Fresh;
        while !queue.is_empty() {
            let read_from = if backfills >= BACKFILLS_MAX { ReadFrom::LogOrArchive } else { ReadFrom::LogOnly };
            let answered = self.run_transaction(&mut queue, last_failure.as_ref(), read_from, front)?;
            if !answered.is_empty() {
                answers.extend(answered);
                backfills = 0;
                front = Front::Fresh;
                continue;
            }
            if on_backfill == OnBackfill::Wait
                && front == Front::Fresh
                && message::unresolved_name(&queue[0].draft).is_some()
            {
                match self.look_up_decision(&mut queue[0].draft) {
                    Ok(()) => front = Front::LookedUp,
                    Err(error) => answers.extend(decline_front(&mut queue, &error)),
                }
                continue;
            }
            // Nothing was answered, so the submission at the front needs a long backfill, or a look-up that this caller cannot wait for.
            match on_backfill {
                OnBackfill::Defer => {
                    queue.pop_front();
                    answers.push(Answer::declined(Status::Retry, "the new limits are being counted"));
                }
                OnBackfill::Wait => {
                    backfills += 1;
                    let waiting = &queue[0];
                    if let Err(error) = self.run_long_backfill(waiting) {
                        last_failure = Some(FailedBackfill { tenant: waiting.draft.tenant.clone(), error });
                    }
                }
            }
        }
        Ok(answers)
    }

    /// Ties a message to the decision that it names, if the trail has that decision.
    fn look_up_decision(&self, draft: &mut Event) -> Result<()> {
        let trail = (self.open_trail)(&draft.tenant)?;
        let name = message::unresolved_name(draft).unwrap_or_default();
        if let Some(decision) = audit::named_decision(&trail, &draft.tenant, name)? {
            message::resolve(draft, &decision);
        }
        Ok(())
    }

    /// Answers from the front of the queue in one transaction.
    ///
    /// A crash before its commit leaves nothing of it. A crash afterwards leaves its events and the state together,
    /// though the caller has had no answer. The earlier transactions of a batch stay in both cases.
    fn run_transaction(
        &self,
        queue: &mut VecDeque<Submission>,
        last_failure: Option<&FailedBackfill>,
        read_from: ReadFrom,
        front: Front,
    ) -> Result<Vec<Answer>> {
        let clocks = self.log.clocks()?;
        let run_backfill = |state_store: &mut dyn StateStore, backfill: &Backfill| match last_failure {
            Some(failure) if failure.tenant == backfill.tenant => Ok(Some(Err(failure.error.clone()))),
            _ => self.count_remainder(state_store, backfill, read_from),
        };
        let is_bulk = queue.len() >= BULK_DECISIONS_MIN && queue.iter().all(is_decision_of_history);
        let answer = |state_store: &mut dyn StateStore| {
            self.chainer.answer_queue(state_store, queue, Some(clocks), front, run_backfill)
        };
        if is_bulk { self.log.transact_in_bulk(answer) } else { self.log.transact(answer) }
    }

    /// Counts the events that no long backfill has counted. Gives `None` if they are too many for a transaction, or
    /// are not where `read_from` allows.
    fn count_remainder(
        &self,
        state_store: &mut dyn StateStore,
        backfill: &Backfill,
        read_from: ReadFrom,
    ) -> Result<Option<Backfilled>> {
        let tenant_store = state_store.tenant_store(&backfill.tenant)?;
        let counted_through = tenant_store.adopt_backfill(&backfill.tracker_ids())?;
        let is_long = backfill.last - counted_through.unwrap_or(0) > SHORT_CHAIN_MAX;
        // A busy chain may always be this far ahead of its stored count, so the last try takes the rest.
        let is_last_try = counted_through.is_some() && matches!(read_from, ReadFrom::LogOrArchive);
        if is_long && !is_last_try {
            return Ok(None);
        }
        let counted_through = counted_through.unwrap_or(0);
        let trail = (self.open_trail)(&backfill.tenant)?;
        match read_from {
            ReadFrom::LogOnly => {
                Ok(backfill.run_on_tail(counted_through, &trail.tail, self.chainer.digester()).transpose())
            }
            ReadFrom::LogOrArchive => Ok(Some(backfill.run_after(counted_through, &trail, self.chainer.digester()))),
        }
    }

    /// Counts a submission's new limits outside any transaction, and stores the counters for its activation to adopt.
    fn run_long_backfill(&self, submission: &Submission) -> Result<()> {
        let tenant = &submission.draft.tenant;
        let _lock = self.log.lock_backfill(tenant)?;
        // Whoever held the lock before may have done the work.
        let needed = self.log.transact(|state_store| self.find_long_backfill(state_store, submission))?;
        let Some(LongBackfill { backfill, policy_in_force }) = needed else {
            return Ok(());
        };
        let Some(mut staged) = self.log.stage_backfill(tenant, policy_in_force, backfill.tracker_ids())? else {
            return Ok(());
        };
        let events_left = backfill.last - staged.counted_through();
        self.progress.begin(&format!("counting the new limits of {tenant}"), Some(events_left as u64));
        while staged.counted_through() < backfill.last {
            // The trail holds a view of the log open, which must not last through the writes below.
            let trail = (self.open_trail)(tenant)?;
            let pieces = backfill.next_pieces(staged.counted_through(), &trail, self.chainer.digester())?;
            drop(trail);
            for piece in pieces {
                let events = piece.last - staged.counted_through();
                // A crash from here on leaves counters that no decision reads yet. The next backfill adds to them.
                if !staged.extend(&piece.counters, piece.last)? {
                    return Ok(());
                }
                self.progress.advance(events as u64)?;
            }
        }
        Ok(())
    }

    fn find_long_backfill(
        &self,
        state_store: &mut dyn StateStore,
        submission: &Submission,
    ) -> Result<Option<LongBackfill>> {
        let Some(backfill) = self.chainer.backfill(state_store, submission)? else {
            return Ok(None);
        };
        let fits_in_transaction = self.count_remainder(state_store, &backfill, ReadFrom::LogOnly)?.is_some();
        if fits_in_transaction {
            return Ok(None);
        }
        let policy_in_force = state_store.tenant_store(&submission.draft.tenant)?.head().policy.clone();
        Ok(Some(LongBackfill { backfill, policy_in_force }))
    }
}

fn is_decision_of_history(submission: &Submission) -> bool {
    submission.intent == Intent::Ingest && message::MessageKind::of(&submission.draft).is_none()
}

/// Tells the first submission to retry, since its look-up failed. History must come in order, so then all are told to.
fn decline_front(queue: &mut VecDeque<Submission>, cause: &Error) -> Vec<Answer> {
    let intent = queue[0].intent;
    let count = if intent == Intent::Ingest { queue.len() } else { 1 };
    queue.drain(..count).map(|_| decline_failed_lookup(intent, cause)).collect()
}
