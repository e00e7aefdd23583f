//! The chainer: submissions to links. It reads no clock of its own, so a successor or a zombie computes the same bytes.

pub(crate) mod embedded;
mod fold;
pub mod service;
mod step;

pub use fold::{Seeding, fold_recorded, rebuild};
pub use step::conflict;

use super::policies::Compiled;
use crate::domain::{
    Error, Result, Tenant,
    clock::Clocks,
    decision::MemoryTally,
    digest::{Digest, RequestKey},
    event::{Event, Row},
    message::{Answer, Intent, Status, Submission, check_expected_policy},
    policy::{self, Policy},
};
use crate::storage::{log::Ledger, trail::Trail};
use std::{collections::VecDeque, sync::Arc};
use step::Step;

pub struct Chainer<'a> {
    pub compiled: &'a Compiled,
    pub key: RequestKey,
}

impl Chainer<'_> {
    /// Answers from the front of the queue within one transaction. Seeding reads the trail, which does not show
    /// this transaction's events, so a submission that needs it must come first in one.
    pub fn run_queue(
        &self,
        ledger: &mut dyn Ledger,
        queue: &mut VecDeque<Submission>,
        trail: impl Fn(&Tenant) -> Result<Trail>,
    ) -> Result<Vec<Answer>> {
        self.answer_queue(ledger, queue, None, |_, seeding| {
            Ok(Some(trail(&seeding.tenant).and_then(|trail| seeding.run(&trail))))
        })
    }

    /// `run_queue`, with a check of the writer's clock. If `count` gives `None`, the submission stays in the queue.
    fn answer_queue(
        &self,
        ledger: &mut dyn Ledger,
        queue: &mut VecDeque<Submission>,
        clocks: Option<Clocks>,
        count: impl Fn(&mut dyn Ledger, &Seeding) -> Result<Option<Result<MemoryTally>>>,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        // A submission that is declined activates nothing, and the next one needs the same counts.
        let mut counted: Option<(fold::Basis, Result<MemoryTally>)> = None;
        let nothing = MemoryTally::default();
        while let Some(submission) = queue.pop_front() {
            let is_history = submission.intent == Intent::Ingest;
            let answer = if let Some(declined) = self.check_writer(ledger, &submission, clocks)? {
                declined
            } else if let Some(seeding) = self.seeding(ledger, &submission)? {
                if answers.is_empty() {
                    counted = count(ledger, &seeding)?.map(|counts| (seeding.basis(), counts));
                }
                let Some((_, counts)) = counted.as_ref().filter(|(basis, _)| *basis == seeding.basis()) else {
                    queue.push_front(submission);
                    break;
                };
                self.step_with(ledger, submission, counts.as_ref())?
            } else {
                self.step_with(ledger, submission, Ok(&nothing))?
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
        ledger: &mut dyn Ledger,
        submission: &Submission,
        clocks: Option<Clocks>,
    ) -> Result<Option<Answer>> {
        if submission.intent == Intent::SetDefault {
            return conflicting_change(ledger, &submission.draft);
        }
        wrong_clock(ledger, submission, clocks)
    }

    /// The policy that will be in force for a submission. An `Err` inside is a document that does not compile.
    fn next_policy(&self, ledger: &mut dyn Ledger, submission: &Submission) -> Result<Result<Arc<Policy>>> {
        let draft = &submission.draft;
        let head = ledger.book(&draft.tenant)?.head();
        let hash = match submission.intent {
            Intent::Activate | Intent::SetDefault => {
                return Ok(self.compiled.of(&Row::detail(draft).text_at("document").unwrap_or_default()));
            }
            _ if head.own_policy && submission.intent != Intent::Inherit => head.policy.clone(),
            _ => ledger.default_policy()?,
        };
        hash.map_or_else(|| self.compiled.of(policy::EMPTY), |hash| self.compiled.stored(ledger, &hash)).map(Ok)
    }

    /// What must be counted from the trail before this submission can be taken.
    pub fn seeding(&self, ledger: &mut dyn Ledger, submission: &Submission) -> Result<Option<Seeding>> {
        let (tenant, Ok(next)) = (&submission.draft.tenant, self.next_policy(ledger, submission)?) else {
            return Ok(None);
        };
        let head = ledger.book(tenant)?.head();
        let Some(hash) = head.policy.as_ref().filter(|hash| **hash != next.hash && !tenant.is_defaults()).cloned()
        else {
            return Ok(None);
        };
        let (clock, last) = (head.clock, head.tip.seq);
        let current = self.compiled.stored(ledger, &hash)?;
        let trackers: Vec<_> =
            next.trackers.iter().filter(|new| current.trackers.iter().all(|old| old.id != new.id)).cloned().collect();
        Ok((!trackers.is_empty()).then(|| Seeding { tenant: tenant.clone(), trackers, clock, last }))
    }

    /// Takes one submission. `seeded` is the result of its `seeding`. An `Err` spoils the whole transaction.
    pub fn step(&self, ledger: &mut dyn Ledger, submission: Submission, seeded: Result<MemoryTally>) -> Result<Answer> {
        self.step_with(ledger, submission, seeded.as_ref())
    }

    fn step_with(
        &self,
        ledger: &mut dyn Ledger,
        submission: Submission,
        seeded: Result<&MemoryTally, &Error>,
    ) -> Result<Answer> {
        let (policy, seeded) = match (self.next_policy(ledger, &submission)?, seeded) {
            (Ok(policy), Ok(seeded)) => (policy, seeded),
            (Err(error), _) => return Ok(Answer::declined(Status::Refused, error)),
            (_, Err(error)) => {
                tracing::warn!(tenant = %submission.draft.tenant, "the new limits cannot be counted: {error}");
                return Ok(retry("the new limits cannot be counted from the trail", submission.intent, error));
            }
        };
        if matches!(submission.intent, Intent::Activate | Intent::Inherit)
            && let Some(conflict) = conflicting_change(ledger, &submission.draft)?
        {
            return Ok(conflict);
        }
        let Submission { intent, known_tenant_only, wants_event, finding, draft, .. } = submission;
        let tenant = draft.tenant.clone();
        let is_unknown = known_tenant_only && ledger.book(&tenant)?.head().tip.seq == 0;
        let mut step = Step { chainer: self, ledger, policy, seeded, wants_event };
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
fn wrong_clock(ledger: &mut dyn Ledger, submission: &Submission, clocks: Option<Clocks>) -> Result<Option<Answer>> {
    let Some(clocks) = clocks else { return Ok(None) };
    let tenant_clock = ledger.book(&submission.draft.tenant)?.head().clock;
    Ok(clocks.check(submission, tenant_clock).err().map(|error| Answer::declined(Status::Retry, error)))
}

/// The answer to a policy change that expects another version than the one that governs its tenant.
fn conflicting_change(ledger: &mut dyn Ledger, change: &Event) -> Result<Option<Answer>> {
    let head = ledger.book(&change.tenant)?.head();
    let in_force = if head.own_policy { head.policy.clone() } else { ledger.default_policy()? };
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
