//! The answers that decline a submission before any step has seen it.

use super::controls::is_change_of_baseline;
use crate::domain::{
    Error, Result, Tenant,
    clock::Clocks,
    digest::Digest,
    event::Event,
    message::{Answer, Intent, Status, Submission, check_expected_policy},
    policy,
};
use crate::storage::log::{StateStore, TENANTS_MAX};
use std::fmt::Display;

/// Declines a submission whose writer has a wrong clock. Gives `None` if the clock is right.
pub(super) fn decline_wrong_clock(
    state_store: &mut dyn StateStore,
    submission: &Submission,
    clocks: Clocks,
) -> Result<Option<Answer>> {
    let tenant_clock = state_store.tenant_store(&submission.draft.tenant)?.head().clock;
    match clocks.check(submission, tenant_clock) {
        Ok(()) => Ok(None),
        Err(error) => Ok(Some(Answer::declined(Status::Retry, error))),
    }
}

/// Declines a policy change that expects another version than the one that governs its tenant.
pub(super) fn decline_conflicting_change(state_store: &mut dyn StateStore, change: &Event) -> Result<Option<Answer>> {
    let head = state_store.tenant_store(&change.tenant)?.head();
    let name = if is_change_of_baseline(change) {
        state_store.controls()?.baseline.clone()
    } else if head.own_policy {
        head.policy.clone()
    } else {
        state_store.default_policy()?
    };
    let name = name.unwrap_or_else(|| Digest::of(policy::EMPTY).to_string());
    let (in_force, _) = policy::baseline::split_name(&name);
    match check_expected_policy(change, in_force) {
        Ok(()) => Ok(None),
        Err(error) => Ok(Some(Answer::declined(Status::Conflict, error))),
    }
}

/// Declines the first submission of a tenant for which the state has no room.
pub(super) fn decline_new_tenant(tenant: &Tenant) -> Answer {
    let why = format!(
        "there is no room for the new tenant `{tenant}`, so nothing may go ahead: a data folder or a partition holds at most {TENANTS_MAX} tenants, and a partition no more than the chainer's --state-memory. Use a tenant that exists, or ask the operator for room"
    );
    Answer::declined(Status::Retry, why)
}

/// Tells a writer to try again later. The cause may name a bucket or a path, so only an operator's command gets it.
pub(super) fn retry_later(what: &str, intent: Intent, cause: impl Display) -> Answer {
    let is_from_operator = matches!(intent, Intent::Activate | Intent::Inherit | Intent::SetDefault | Intent::Ingest);
    let why = if is_from_operator {
        format!("{what}: {cause}")
    } else {
        format!("{what}; send it again later. The operator finds the cause in the chainer's log")
    };
    Answer::declined(Status::Retry, why)
}

/// Tells the writer of a message to try again, because the trail could not be searched for its decision.
pub(super) fn decline_failed_lookup(intent: Intent, cause: &Error) -> Answer {
    tracing::warn!("the decision that a message names cannot be looked up: {cause}");
    retry_later("the decision cannot be looked up in the trail", intent, cause)
}
