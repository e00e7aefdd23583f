//! Turns a request into a submission for the chainer.

use super::{
    Error, Tenant,
    decision::{
        ENGINE, evaluate,
        origins::{self, Digester, Questions},
    },
    digest::{Digest, RequestKey},
    event::{Event, Kind},
    message::{Intent, Submission},
    policy::Policy,
    proposal::{Proposal, message::MessageKind},
    time::Time,
    view::Note,
};

/// Evaluates a proposal on its real values, and then masks it. The submission holds no value that the policy withholds.
///
/// Of the messages, only a release is evaluated. The others are just masked.
pub fn prepare(policy: &Policy, proposal: Proposal, key: &RequestKey, now: Time) -> Submission {
    let digest = proposal.digest();
    let Proposal(mut draft) = proposal;
    let intent = match MessageKind::of(&draft) {
        None => Intent::Decide,
        Some(MessageKind::Release) => Intent::Release,
        Some(_) => Intent::Record,
    };
    let mut finding = None;
    let mut questions = None;
    if intent != Intent::Record {
        let found = evaluate(policy, &draft);
        let candidate = false;
        questions = Questions::of(policy, &found, &draft, candidate);
        finding = Some(found);
        policy.name_in(&mut draft);
        draft.engine = Some(ENGINE);
    }
    draft.at = now;
    draft.recorded_at = now;
    withhold_inputs(policy, &mut draft, key);
    // The chainer cannot find the addresses in what is withheld, so it gets their keyed digests.
    if draft.withheld.is_some()
        && let Some(questions) = questions
    {
        let digester = Digester::keyed(*key);
        let sealed = questions.map(|address| digester.seal(&address));
        draft.note(Note::OriginQuestions(&serde_json::to_string(&sealed).expect("digests are plain data")));
    }

    // A plain digest would let a reader of the trail test guesses at a withheld value.
    let request_hash = if draft.withheld.is_some() { key.seal(&digest) } else { digest };
    draft.request_hash = Some(request_hash.to_string());
    Submission { finding, ..Submission::new(intent, draft) }
}

/// Removes what must not be stored. If the policy reads origins, a message keeps the keyed digests of what it loses.
pub(crate) fn withhold_inputs(policy: &Policy, draft: &mut Event, key: &RequestKey) {
    let is_whole_message = draft.withheld.is_none() && MessageKind::of(draft).is_some();
    let body = if is_whole_message && policy.reads_origins() { draft.args.clone() } else { None };
    policy.withhold(draft);
    if let Some(body) = body {
        origins::send_addresses(draft, &body, &Digester::keyed(*key));
    }
}

/// Applies a further policy's masks to a prepared draft. If that policy is the first to withhold anything, this also
/// seals the request hash.
pub fn withhold(policy: &Policy, draft: &mut Event, key: &RequestKey) {
    let was_sealed = draft.withheld.is_some();
    withhold_inputs(policy, draft, key);
    if was_sealed || draft.withheld.is_none() {
        return;
    }
    if let Some(request_hash) = &draft.request_hash
        && let Ok(plain) = request_hash.parse::<Digest>()
    {
        draft.request_hash = Some(key.seal(&plain).to_string());
    }
}

/// The submission that records an invalid live request. It keeps none of the request's content, because masks cannot
/// be applied to a request that cannot be parsed.
///
/// The refusal goes to the chain of `bound`, which is the only tenant that the sender may use. Without one it goes to
/// the tenant that the request names or, if that cannot be read, to the reserved chain.
pub fn refusal(bytes: &[u8], bound: Option<&Tenant>, cause: &Error, now: Time) -> Submission {
    let tenant = match bound {
        Some(tenant) => tenant.clone(),
        None => Proposal::tenant_of(bytes).unwrap_or_else(Tenant::defaults),
    };
    let mut draft = Event::draft(tenant, Kind::Refused.name(), now);
    draft.request_id = Proposal::id_of(bytes);
    draft.reason = Some(cause.to_string());
    Submission::new(Intent::Refuse, draft)
}
