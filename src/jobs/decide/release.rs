//! Lets an approved action go ahead, once. An idempotency key lets a caller whose answer was lost ask again.

use super::approvals::Approvals;
use crate::domain::{
    Error, ErrorKind, Result,
    digest::Digest,
    event::{Event, Kind, Row},
    message::{Intent, Submission},
    proposal::Proposal,
    view::{Details, Note},
};
use crate::jobs::{
    policies::stops,
    query::{approvals::Approval, audit},
};
use crate::storage::now;
use std::slice;

const KEY_BYTES_MAX: usize = 255;

/// Who asked for a release, and the key that they chose.
pub(crate) struct IdempotencyKey {
    /// Only this digest is recorded, so a reader of the trail cannot present the key.
    digest: Digest,
}

impl IdempotencyKey {
    pub(crate) fn new(caller: &str, key: &[u8]) -> Result<Self> {
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
            return Err(Error::input(format!(
                "an idempotency key holds 1 to {KEY_BYTES_MAX} bytes; use a random value, such as a UUID"
            )));
        }
        Ok(Self { digest: Digest::of_parts(&[caller.as_bytes(), b"\n", key]) })
    }

    /// The key of a caller that opens the log itself, and so has no token to name it.
    pub(crate) fn local(key: &str) -> Result<Self> {
        Self::new("local", key.as_bytes())
    }
}

impl Approvals {
    /// Lets an approved action go ahead, and gives the event that records that. Run the action only if this succeeds.
    ///
    /// It succeeds only once, and only for the very proposal that was approved. It is refused if the hold is not
    /// approved, has expired, or would be blocked by the policy now in force.
    pub fn release(&self, approval: &Approval, proposal: &Proposal) -> Result<Event> {
        self.release_with_key(approval, proposal, None)
    }

    /// As `release`, but a retry with the same key and proposal gets the first release again.
    pub(crate) fn release_with_key(
        &self,
        approval: &Approval,
        proposal: &Proposal,
        key: Option<&IdempotencyKey>,
    ) -> Result<Event> {
        let result = self.submit_release(approval, proposal, key);
        if let Err(error) = &result
            && error.kind() == ErrorKind::Refused
            && let Some(key) = key
            && let Some(first_release) = self.earlier_release(&approval.decision, proposal, key)?
        {
            // The caller has not had the first answer, so it has not acted yet.
            if let Some(stop) = stops::covering(&*self.gate.log, &first_release)? {
                return Err(Error::refused(format!(
                    "{}. Ask again with the same key once it has ended",
                    stop.describe_block()
                )));
            }
            return Ok(first_release);
        }
        result
    }

    fn submit_release(&self, approval: &Approval, proposal: &Proposal, key: Option<&IdempotencyKey>) -> Result<Event> {
        approval.check_live()?;
        approval.hold.check_release(now()).map_err(|error| self.with_denial(error, approval))?;
        let decision = &approval.decision;
        if proposal.0.tenant != decision.tenant {
            return Err(Error::refused(format!(
                "this is not the proposal that {} approved: its tenant differs",
                decision.id
            )));
        }
        // The proposal is evaluated again, so that the chainer can test it against the policy now in force.
        let adjust = |submission| into_release(submission, decision, key);
        let mut answers = self.gate.submit_fresh(slice::from_ref(proposal), adjust)?;
        answers.remove(0).into_event()
    }

    /// Adds who denied the action and why to a refusal, if someone did and the trail can be read.
    fn with_denial(&self, refusal: Error, approval: &Approval) -> Error {
        let denial = self.gate.trail_of(&approval.decision.tenant).and_then(|trail| approval.denial(&trail));
        match denial {
            Ok(Some(denial)) => Error::refused(format!("{refusal}. {denial}")),
            _ => refusal,
        }
    }

    /// The release of this decision, if it was made with this key for this proposal.
    fn earlier_release(&self, decision: &Event, proposal: &Proposal, key: &IdempotencyKey) -> Result<Option<Event>> {
        let request_key = self.gate.request_key()?;
        let presented = proposal.digest();
        let is_release = |event: &Event| Row::kind(event) == Some(Kind::Released);
        let has_same_key = |event: &Event| event.idempotency_digest().is_some_and(|recorded| key.digest.is(&recorded));
        let has_same_proposal = |event: &Event| {
            let recorded = event.request_hash.as_deref().and_then(|hash| hash.parse().ok());
            recorded.is_some_and(|recorded| request_key.same_request(&recorded, &presented))
        };
        let trail = self.gate.trail_of(&decision.tenant)?;
        let later_events = audit::about(&trail, decision)?;
        Ok(later_events.into_iter().find(|event| is_release(event) && has_same_key(event) && has_same_proposal(event)))
    }
}

/// Turns the submission of a proposal into a request to release the held `decision`.
fn into_release(mut submission: Submission, decision: &Event, key: Option<&IdempotencyKey>) -> Submission {
    submission.intent = Intent::Release;
    let draft = &mut submission.draft;
    draft.kind = Kind::Released.name().to_owned();
    draft.r#ref = Some(decision.id.clone());
    draft.request_id = decision.request_id.clone();
    draft.note(Note::AboutSeq(decision.seq));
    if let Some(key) = key {
        draft.note(Note::IdempotencyDigest(key.digest));
    }
    submission
}
