//! Turns a request into what the chainer takes: a draft with its inputs masked, and the finding on its real values.

use super::{
    Error, Tenant,
    decision::{ENGINE, evaluate},
    digest::{Digest, RequestKey},
    event::{Event, Kind},
    message::{Intent, Submission},
    policy::Policy,
    proposal::Proposal,
    time::Time,
};

/// Evaluates a proposal on its real values, then withholds what the policy says. Nothing unmasked leaves here.
pub fn prepare(policy: &Policy, proposal: Proposal, key: &RequestKey, now: Time) -> Submission {
    let (digest, finding, Proposal(mut draft)) = (proposal.digest(), evaluate(policy, &proposal.0), proposal);
    (draft.at, draft.recorded_at) = (now, now);
    (draft.policy_hash, draft.engine) = (Some(policy.hash.clone()), Some(ENGINE));
    policy.withhold(&mut draft);
    draft.request_hash = Some(if draft.withheld.is_some() { key.seal(&digest) } else { digest }.to_string());
    Submission { finding: Some(finding), ..Submission::new(Intent::Decide, draft) }
}

/// Applies a further policy's masks to a prepared draft, sealing its request hash if that is not yet done.
pub fn withhold(policy: &Policy, draft: &mut Event, key: &RequestKey) {
    let was_plain = draft.withheld.is_none();
    policy.withhold(draft);
    if was_plain
        && draft.withheld.is_some()
        && let Some(Ok(plain)) = draft.request_hash.as_deref().map(str::parse::<Digest>)
    {
        draft.request_hash = Some(key.seal(&plain).to_string());
    }
}

/// The refusal of a live request. It keeps none of the request's content, since nothing in it could be masked.
pub fn refusal(bytes: &[u8], bound: Option<&Tenant>, cause: &Error, now: Time) -> Submission {
    let tenant = bound.cloned().or_else(|| Proposal::tenant_of(bytes)).unwrap_or_else(Tenant::defaults);
    let draft = Event {
        request_id: Proposal::id_of(bytes),
        reason: Some(cause.to_string()),
        ..Event::draft(tenant, Kind::Refused.name(), now)
    };
    Submission::new(Intent::Refuse, draft)
}
