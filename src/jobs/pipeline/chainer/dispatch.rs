//! Finds the policy that governs a submission, and hands the submission to the step for its intent.

use super::{
    checks::{decline_conflicting_change, decline_new_tenant, retry_later},
    controls::is_change_of_baseline,
    decide::Traffic,
    step::{PolicyOwner, Step, final_answer},
};
use crate::domain::{
    Error, Result, Tenant,
    decision::{MemoryCounterStore, origins::Digester},
    digest::RequestKey,
    event::{Event, LaterKind},
    message::{Answer, Intent, Status, Submission},
    policy::{self, Policy, baseline, tracker::Tracker},
    proposal::message::MessageKind,
    stop,
    view::Details,
};
use crate::jobs::{PolicyCache, query::backfill::Backfill};
use crate::storage::log::StateStore;
use std::{collections::BTreeSet, sync::Arc};

/// Answers submissions. It keeps no state of its own: each call is given the `StateStore` to work on.
pub struct Chainer<'a> {
    pub compiled: &'a PolicyCache,
    /// The key that seals the request hashes of masked proposals.
    pub key: RequestKey,
}

impl Chainer<'_> {
    pub(crate) fn digester(&self) -> Digester {
        Digester::keyed(self.key)
    }

    /// Answers one submission. `backfilled` is the result of running what `backfill` gave for it.
    ///
    /// After an error the state store may be half changed, so the caller must abandon the whole transaction.
    pub fn step(
        &self,
        state_store: &mut dyn StateStore,
        submission: Submission,
        backfilled: Result<MemoryCounterStore>,
    ) -> Result<Answer> {
        self.answer(state_store, submission, backfilled.as_ref())
    }

    /// As `step`, but it borrows the counters, so that the caller can use them for the next submission too.
    pub(super) fn answer(
        &self,
        state_store: &mut dyn StateStore,
        submission: Submission,
        backfilled: Result<&MemoryCounterStore, &Error>,
    ) -> Result<Answer> {
        let policy = match self.next_policy(state_store, &submission)? {
            Ok(policy) => policy,
            Err(error) => return Ok(Answer::declined(Status::Refused, error)),
        };
        let backfilled = match backfilled {
            Ok(counters) => counters,
            Err(error) => {
                tracing::warn!(tenant = %submission.draft.tenant, "the new limits cannot be counted: {error}");
                return Ok(retry_later("the new limits cannot be counted from the trail", submission.intent, error));
            }
        };
        if matches!(submission.intent, Intent::Activate | Intent::Inherit)
            && !stop::is_change(&submission.draft)
            && let Some(conflict) = decline_conflicting_change(state_store, &submission.draft)?
        {
            return Ok(conflict);
        }

        let Submission { intent, known_tenant_only, wants_event, finding, draft, .. } = submission;
        let is_default_chain = draft.tenant.is_defaults();
        let is_new_tenant = state_store.tenant_store(&draft.tenant)?.head().tip.seq == 0;
        let is_unknown_tenant = known_tenant_only && is_new_tenant;
        let begins_chain = is_new_tenant && !is_unknown_tenant && !is_default_chain && intent != Intent::SetDefault;
        if begins_chain && !state_store.has_room_for_tenant()? {
            return Ok(decline_new_tenant(&draft.tenant));
        }
        let mut step = Step { key: &self.key, state_store, policy, backfilled, wants_event };
        let is_stop = stop::is_change(&draft);
        let is_message = draft.request_hash.is_some() && MessageKind::of(&draft).is_some();
        let is_token = LaterKind::of(&draft).is_some_and(LaterKind::is_about_token);
        match intent {
            Intent::Refuse => {
                let answer = Answer::declined(Status::Refused, draft.reason.as_deref().unwrap_or_default());
                if !is_unknown_tenant && !is_default_chain {
                    step.record(draft)?;
                }
                Ok(answer)
            }
            Intent::SetDefault if is_stop => final_answer(step.change_global_stop(draft)),
            Intent::SetDefault if is_change_of_baseline(&draft) => final_answer(step.set_baseline(draft)),
            Intent::SetDefault => step.set_default(draft),
            Intent::Record if is_default_chain && is_token => step.append_to_default_chain(draft),
            _ if is_default_chain => {
                Ok(Answer::declined(Status::Refused, "the chain `_default` holds only what applies to all tenants"))
            }
            _ if is_unknown_tenant => Ok(refuse_unknown_tenant(&draft.tenant)),
            Intent::Activate if is_stop => final_answer(step.change_tenant_stop(draft)),
            Intent::Activate => step.activate(draft, PolicyOwner::Tenant),
            Intent::Inherit => step.activate(draft, PolicyOwner::Default),
            Intent::Decide => final_answer(step.decide(draft, finding, Traffic::Live)),
            Intent::Ingest if is_message => final_answer(step.record_message(draft, Traffic::History)),
            Intent::Ingest => final_answer(step.decide(draft, finding, Traffic::History)),
            Intent::Review => final_answer(step.review(draft)),
            Intent::Release => final_answer(step.release(draft, finding)),
            Intent::Record if is_message => final_answer(step.record_message(draft, Traffic::Live)),
            Intent::Record => step.record_masked(draft),
        }
    }

    /// The policy that will be in force for a submission, joined with the baseline if it is a tenant's.
    ///
    /// The outer error is a failure of the state store. The inner one is a submitted document that does not compile.
    pub(super) fn next_policy(
        &self,
        state_store: &mut dyn StateStore,
        submission: &Submission,
    ) -> Result<Result<Arc<Policy>>> {
        let draft = &submission.draft;
        let is_for_all_tenants = submission.intent == Intent::SetDefault || draft.tenant.is_defaults();
        let baseline = match self.next_baseline(state_store, draft)? {
            Ok(baseline) => baseline,
            Err(error) => return Ok(Err(error)),
        };
        if is_for_all_tenants
            && is_change_of_baseline(draft)
            && let Some(baseline) = baseline
        {
            return Ok(Ok(baseline));
        }
        let own = self.next_own_policy(state_store, submission)?;
        Ok(if is_for_all_tenants { own } else { own.map(|own| self.compiled.under(own, baseline.as_ref())) })
    }

    /// The baseline in force, or the one that this draft brings.
    fn next_baseline(&self, state_store: &mut dyn StateStore, draft: &Event) -> Result<Result<Option<Arc<Policy>>>> {
        if is_change_of_baseline(draft) {
            let document = draft.baseline_document().unwrap_or_default();
            return Ok(self.compiled.of(&document).map(Some));
        }
        let Some(hash) = &state_store.controls()?.baseline else { return Ok(Ok(None)) };
        Ok(Ok(Some(self.compiled.stored(state_store, hash)?)))
    }

    fn next_own_policy(
        &self,
        state_store: &mut dyn StateStore,
        submission: &Submission,
    ) -> Result<Result<Arc<Policy>>> {
        let draft = &submission.draft;
        let head = state_store.tenant_store(&draft.tenant)?.head();
        if matches!(submission.intent, Intent::Activate | Intent::SetDefault) && !stop::is_change(draft) {
            let document = draft.policy_document().unwrap_or_default();
            return Ok(self.compiled.of(&document));
        }
        let keeps_own_policy = head.own_policy && submission.intent != Intent::Inherit;
        let name = if keeps_own_policy { head.policy.clone() } else { state_store.default_policy()? };
        let policy = match name.as_deref().map(baseline::split_name) {
            Some((own_hash, _)) => self.compiled.stored(state_store, own_hash)?,
            None => self.compiled.of(policy::EMPTY)?,
        };
        Ok(Ok(policy))
    }

    /// What must be counted from the trail before this submission can be answered.
    ///
    /// A backfill is needed when the submission brings a policy into force that has a limit with no counters yet.
    pub fn backfill(&self, state_store: &mut dyn StateStore, submission: &Submission) -> Result<Option<Backfill>> {
        let tenant = &submission.draft.tenant;
        if stop::is_change(&submission.draft) {
            return Ok(None);
        }
        let Ok(next) = self.next_policy(state_store, submission)? else {
            return Ok(None);
        };
        let head = state_store.tenant_store(tenant)?.head();
        let Some(current_hash) = &head.policy else {
            return Ok(None);
        };
        if *current_hash == next.hash || tenant.is_defaults() {
            return Ok(None);
        }
        let current_hash = current_hash.clone();
        let clock = head.clock;
        let last = head.tip.seq;
        let current = self.compiled.stored(state_store, &current_hash)?;
        let trackers = added_trackers(&current, &next);
        if trackers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Backfill { tenant: tenant.clone(), trackers, clock, last }))
    }
}

/// The trackers that `next` has and `current` lacks.
fn added_trackers(current: &Policy, next: &Policy) -> Vec<Arc<Tracker>> {
    let current_ids: BTreeSet<_> = current.trackers.iter().map(|tracker| tracker.id).collect();
    next.trackers.iter().filter(|tracker| !current_ids.contains(&tracker.id)).cloned().collect()
}

fn refuse_unknown_tenant(tenant: &Tenant) -> Answer {
    let why =
        format!("the tenant `{tenant}` is unknown; correct its name, or add it with `precedent tenant add {tenant}`");
    Answer::declined(Status::Refused, why)
}
