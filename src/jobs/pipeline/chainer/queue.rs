//! Answers as many queued submissions as one transaction can take.

use super::{
    Chainer,
    checks::{decline_conflicting_change, decline_wrong_clock},
};
use crate::domain::proposal::message;
use crate::domain::{
    Result,
    clock::Clocks,
    decision::MemoryCounterStore,
    event::Event,
    message::{Answer, Intent, Status, Submission},
    stop,
};
use crate::jobs::query::backfill::{Backfill, Basis};
use crate::storage::log::StateStore;
use std::{collections::VecDeque, iter};

/// The counters that a backfill gave, or why it failed. Such a failure declines one submission, and leaves the
/// transaction sound.
pub(super) type Backfilled = Result<MemoryCounterStore>;

/// Whether the decision that the first submission of a queue names has been looked for in the trail.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Front {
    Fresh,
    LookedUp,
}

impl Chainer<'_> {
    /// Answers submissions from the front of the queue within one transaction.
    ///
    /// A backfill reads the trail, which does not show this transaction's events. A submission that needs a backfill
    /// must therefore come first in a transaction, and is otherwise left in the queue for the next.
    ///
    /// The writer's clock is checked if `clocks` is given. If `run_backfill` gives `None`, the submission stays in the
    /// queue. So does a message whose decision must first be looked up in the trail.
    pub(crate) fn answer_queue(
        &self,
        state_store: &mut dyn StateStore,
        queue: &mut VecDeque<Submission>,
        clocks: Option<Clocks>,
        front: Front,
        run_backfill: impl Fn(&mut dyn StateStore, &Backfill) -> Result<Option<Backfilled>>,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        // A submission that is declined activates nothing, so the next one may need the same counters.
        let mut last_backfill: Option<(Basis, Backfilled)> = None;
        let no_counters = MemoryCounterStore::default();
        while let Some(mut submission) = queue.pop_front() {
            let was_looked_up = answers.is_empty() && front == Front::LookedUp;
            if !was_looked_up && !resolve_from_state(state_store, &mut submission.draft)? {
                queue.push_front(submission);
                break;
            }
            let is_history = submission.intent == Intent::Ingest;
            let answer = if let Some(declined) = check_writer(state_store, &submission, clocks)? {
                declined
            } else if let Some(backfill) = self.backfill(state_store, &submission)? {
                let is_first_in_transaction = answers.is_empty();
                if is_first_in_transaction {
                    let backfilled = run_backfill(state_store, &backfill)?;
                    last_backfill = backfilled.map(|backfilled| (backfill.basis(), backfilled));
                }
                match &last_backfill {
                    Some((basis, backfilled)) if *basis == backfill.basis() => {
                        self.answer(state_store, submission, backfilled.as_ref())?
                    }
                    _ => {
                        queue.push_front(submission);
                        break;
                    }
                }
            } else {
                self.answer(state_store, submission, Ok(&no_counters))?
            };
            if is_history && answer.status == Status::Retry {
                // History must come in order, so the records behind this one are told to retry as well.
                answers.extend(iter::repeat_n(answer, 1 + queue.len()));
                queue.clear();
            } else {
                answers.push(answer);
            }
        }
        Ok(answers)
    }
}

/// Ties a message to the decision that it names. Gives false if the state store does not have that decision at hand.
fn resolve_from_state(state_store: &mut dyn StateStore, draft: &mut Event) -> Result<bool> {
    let Some(name) = message::unresolved_name(draft) else { return Ok(true) };
    let Some(decision) = state_store.recent_decision(&draft.tenant, name)? else { return Ok(false) };
    message::resolve(draft, &decision);
    Ok(true)
}

/// Makes the checks that, on Kafka, happen outside the chainer's step: of the default policy that the writer expects,
/// and of the writer's clock. Gives an answer if the submission is declined.
fn check_writer(
    state_store: &mut dyn StateStore,
    submission: &Submission,
    clocks: Option<Clocks>,
) -> Result<Option<Answer>> {
    if submission.intent == Intent::SetDefault && !stop::is_change(&submission.draft) {
        return decline_conflicting_change(state_store, &submission.draft);
    }
    match clocks {
        Some(clocks) => decline_wrong_clock(state_store, submission, clocks),
        None => Ok(None),
    }
}
