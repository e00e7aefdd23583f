//! The chainer: submissions to links. It reads no clock of its own, so a successor or a zombie computes the same bytes.

pub(crate) mod embedded;
mod fold;
#[cfg(feature = "kafka")]
pub mod service;
mod step;

pub use fold::{fold_recorded, rebuild};
pub use step::conflict;

use crate::domain::{
    Error, Result, Tenant,
    clock::Clocks,
    decision::MemoryCounterStore,
    digest::{Digest, RequestKey},
    event::Event,
    message::{Answer, Intent, Status, Submission, check_expected_policy},
    policy::{self, Policy},
    view::Details,
};
use crate::jobs::{
    PolicyCache,
    query::backfill::{Backfill, Basis},
};
use crate::storage::{log::StateStore, trail::Trail};
use std::{collections::VecDeque, sync::Arc};
use step::Step;

pub struct Chainer<'a> {
    pub compiled: &'a PolicyCache,
    pub key: RequestKey,
}

impl Chainer<'_> {
    /// Answers from the front of the queue within one transaction. Seeding reads the trail, which does not show
    /// this transaction's events, so a submission that needs it must come first in one.
    pub fn run_queue(
        &self,
        state_store: &mut dyn StateStore,
        queue: &mut VecDeque<Submission>,
        trail: impl Fn(&Tenant) -> Result<Trail>,
    ) -> Result<Vec<Answer>> {
        self.answer_queue(state_store, queue, None, |_, backfill| {
            Ok(Some(trail(&backfill.tenant).and_then(|trail| backfill.run(&trail))))
        })
    }

    /// `run_queue`, with a check of the writer's clock. If `count` gives `None`, the submission stays in the queue.
    fn answer_queue(
        &self,
        state_store: &mut dyn StateStore,
        queue: &mut VecDeque<Submission>,
        clocks: Option<Clocks>,
        count: impl Fn(&mut dyn StateStore, &Backfill) -> Result<Option<Result<MemoryCounterStore>>>,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        // A submission that is declined activates nothing, and the next one needs the same counts.
        let mut counted: Option<(Basis, Result<MemoryCounterStore>)> = None;
        let nothing = MemoryCounterStore::default();
        while let Some(submission) = queue.pop_front() {
            let is_history = submission.intent == Intent::Ingest;
            let answer = if let Some(declined) = self.check_writer(state_store, &submission, clocks)? {
                declined
            } else if let Some(backfill) = self.backfill(state_store, &submission)? {
                if answers.is_empty() {
                    counted = count(state_store, &backfill)?.map(|counts| (backfill.basis(), counts));
                }
                let Some((_, counts)) = counted.as_ref().filter(|(basis, _)| *basis == backfill.basis()) else {
                    queue.push_front(submission);
                    break;
                };
                self.step_with(state_store, submission, counts.as_ref())?
            } else {
                self.step_with(state_store, submission, Ok(&nothing))?
            };
            // History must come in order, so none may pass a record that has to be sent again.
            let held_back = if is_history && answer.status == Status::Retry { queue.drain(..).count() } else { 0 };
            answers.extend(std::iter::repeat_n(answer, 1 + held_back));
        }
        Ok(answers)
    }

    /// What Kafka checks outside the chainer's step: the writer's clock, and the default policy that it expects.
    fn check_writer(
        &self,
        state_store: &mut dyn StateStore,
        submission: &Submission,
        clocks: Option<Clocks>,
    ) -> Result<Option<Answer>> {
        if submission.intent == Intent::SetDefault {
            return conflicting_change(state_store, &submission.draft);
        }
        wrong_clock(state_store, submission, clocks)
    }

    /// The policy that will be in force for a submission. An `Err` inside is a document that does not compile.
    fn next_policy(&self, state_store: &mut dyn StateStore, submission: &Submission) -> Result<Result<Arc<Policy>>> {
        let draft = &submission.draft;
        let head = state_store.tenant_store(&draft.tenant)?.head();
        let hash = match submission.intent {
            Intent::Activate | Intent::SetDefault => {
                return Ok(self.compiled.of(&draft.policy_document().unwrap_or_default()));
            }
            _ if head.own_policy && submission.intent != Intent::Inherit => head.policy.clone(),
            _ => state_store.default_policy()?,
        };
        hash.map_or_else(|| self.compiled.of(policy::EMPTY), |hash| self.compiled.stored(state_store, &hash)).map(Ok)
    }

    /// What must be counted from the trail before this submission can be taken.
    pub fn backfill(&self, state_store: &mut dyn StateStore, submission: &Submission) -> Result<Option<Backfill>> {
        let (tenant, Ok(next)) = (&submission.draft.tenant, self.next_policy(state_store, submission)?) else {
            return Ok(None);
        };
        let head = state_store.tenant_store(tenant)?.head();
        let Some(hash) = head.policy.as_ref().filter(|hash| **hash != next.hash && !tenant.is_defaults()).cloned()
        else {
            return Ok(None);
        };
        let (clock, last) = (head.clock, head.tip.seq);
        let current = self.compiled.stored(state_store, &hash)?;
        let trackers: Vec<_> =
            next.trackers.iter().filter(|new| current.trackers.iter().all(|old| old.id != new.id)).cloned().collect();
        Ok((!trackers.is_empty()).then(|| Backfill { tenant: tenant.clone(), trackers, clock, last }))
    }

    /// Takes one submission. `backfilled` is the result of its `backfill`. An `Err` spoils the whole transaction.
    pub fn step(
        &self,
        state_store: &mut dyn StateStore,
        submission: Submission,
        backfilled: Result<MemoryCounterStore>,
    ) -> Result<Answer> {
        self.step_with(state_store, submission, backfilled.as_ref())
    }

    fn step_with(
        &self,
        state_store: &mut dyn StateStore,
        submission: Submission,
        backfilled: Result<&MemoryCounterStore, &Error>,
    ) -> Result<Answer> {
        let (policy, backfilled) = match (self.next_policy(state_store, &submission)?, backfilled) {
            (Ok(policy), Ok(backfilled)) => (policy, backfilled),
            (Err(error), _) => return Ok(Answer::declined(Status::Refused, error)),
            (_, Err(error)) => {
                tracing::warn!(tenant = %submission.draft.tenant, "the new limits cannot be counted: {error}");
                return Ok(retry("the new limits cannot be counted from the trail", submission.intent, error));
            }
        };
        if matches!(submission.intent, Intent::Activate | Intent::Inherit)
            && let Some(conflict) = conflicting_change(state_store, &submission.draft)?
        {
            return Ok(conflict);
        }
        let Submission { intent, known_tenant_only, wants_event, finding, draft, .. } = submission;
        let tenant = draft.tenant.clone();
        let is_unknown = known_tenant_only && state_store.tenant_store(&tenant)?.head().tip.seq == 0;
        let mut step = Step { chainer: self, state_store, policy, backfilled, wants_event };
        match intent {
            Intent::Refuse => {
                let answer = Answer::declined(Status::Refused, draft.reason.as_deref().unwrap_or_default());
                if is_unknown || tenant.is_defaults() { Ok(answer) } else { step.record(draft).map(|_| answer) }
            }
            Intent::SetDefault => step.set_default(draft),
            _ if tenant.is_defaults() => {
                Ok(Answer::declined(Status::Refused, "the chain `_default` holds the default policy and nothing else"))
            }
            _ if is_unknown => Ok(Answer::declined(
                Status::Refused,
                format!(
                    "the tenant `{tenant}` is unknown; correct its name, or add it with `precedent tenant add {tenant}`"
                ),
            )),
            Intent::Activate | Intent::Inherit => {
                step.activate(draft, intent == Intent::Activate).map(Answer::recorded)
            }
            Intent::Decide | Intent::Ingest => step.decide(draft, finding, intent == Intent::Ingest),
            Intent::Review => step.review(draft),
            Intent::Release => step.release(draft, finding),
            Intent::Record => step.record_masked(draft),
        }
    }
}

/// The answer to a submission whose writer has a wrong clock.
fn wrong_clock(
    state_store: &mut dyn StateStore,
    submission: &Submission,
    clocks: Option<Clocks>,
) -> Result<Option<Answer>> {
    let Some(clocks) = clocks else { return Ok(None) };
    let tenant_clock = state_store.tenant_store(&submission.draft.tenant)?.head().clock;
    Ok(clocks.check(submission, tenant_clock).err().map(|error| Answer::declined(Status::Retry, error)))
}

/// The answer to a policy change that expects another version than the one that governs its tenant.
fn conflicting_change(state_store: &mut dyn StateStore, change: &Event) -> Result<Option<Answer>> {
    let head = state_store.tenant_store(&change.tenant)?.head();
    let in_force = if head.own_policy { head.policy.clone() } else { state_store.default_policy()? };
    let in_force = in_force.unwrap_or_else(|| Digest::of(policy::EMPTY).to_string());
    Ok(check_expected_policy(change, &in_force).err().map(|error| Answer::declined(Status::Conflict, error)))
}

/// Tells a writer to try again later. The cause may name a bucket or a path, so only an operator's command gets it.
fn retry(what: &str, intent: Intent, cause: impl std::fmt::Display) -> Answer {
    let why = match intent {
        Intent::Activate | Intent::Inherit | Intent::SetDefault | Intent::Ingest => format!("{what}: {cause}"),
        _ => format!("{what}; send it again later. The operator finds the cause in the chainer's log"),
    };
    Answer::declined(Status::Retry, why)
}
