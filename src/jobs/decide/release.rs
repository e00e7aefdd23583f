//! Lets an approved action go ahead, once, and answers a caller who has to ask again.

use super::approvals::Approvals;
use crate::domain::{
    Error, ErrorKind, Result,
    digest::Digest,
    event::{Event, Kind, Row},
    message::{Intent, Submission},
    proposal::Proposal,
    view::{Details, Note},
};
use crate::jobs::query::{approvals::Approval, audit};
use crate::storage::now;

const KEY_BYTES_MAX: usize = 255;

/// A digest of who asked for a release and of the key that they chose. The trail shows it, but nobody can present it.
pub(crate) struct IdempotencyKey(Digest);

impl IdempotencyKey {
    pub(crate) fn new(caller: &str, key: &[u8]) -> Result<Self> {
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
            return Err(Error::input(format!(
                "an idempotency key holds 1 to {KEY_BYTES_MAX} bytes; use a random value, such as a UUID"
            )));
        }
        Ok(Self(Digest::of_parts(&[caller.as_bytes(), b"\n", key])))
    }

    /// The key of a caller that has the log itself, and so no token.
    pub(crate) fn local(key: &str) -> Result<Self> {
        Self::new("local", key.as_bytes())
    }
}

impl Approvals {
    /// Lets an approved action go ahead, once, if this is the very proposal that was approved.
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
        match (self.submit_release(approval, proposal, key), key) {
            (Err(refusal), Some(key)) if refusal.kind() == ErrorKind::Refused => {
                self.earlier_release(&approval.decision, proposal, key)?.ok_or(refusal)
            }
            (result, _) => result,
        }
    }

    fn submit_release(&self, approval: &Approval, proposal: &Proposal, key: Option<&IdempotencyKey>) -> Result<Event> {
        approval.check_live()?;
        approval.hold.check_release(now())?;
        let decision = &approval.decision;
        if proposal.0.tenant != decision.tenant {
            return Err(Error::refused(format!(
                "this is not the proposal that {} approved: its tenant differs",
                decision.id
            )));
        }
        let as_release = |mut submission: Submission| {
            submission.intent = Intent::Release;
            let draft = &mut submission.draft;
            draft.kind = Kind::Released.name().to_owned();
            draft.r#ref = Some(decision.id.clone());
            draft.request_id = decision.request_id.clone();
            draft.note(Note::AboutSeq(decision.seq));
            if let Some(key) = key {
                draft.note(Note::IdempotencyDigest(key.0));
            }
            submission
        };
        self.gate.submit_fresh(std::slice::from_ref(proposal), as_release)?.remove(0).into_event()
    }

    /// The release of this decision, if it was made with this key for this proposal.
    fn earlier_release(&self, decision: &Event, proposal: &Proposal, key: &IdempotencyKey) -> Result<Option<Event>> {
        let request_key = self.gate.request_key()?;
        let presented = proposal.digest();
        let is_same_request = |event: &Event| {
            let has_key = event.idempotency_digest().is_some_and(|recorded| key.0.is(&recorded));
            let recorded = event.request_hash.as_deref().and_then(|hash| hash.parse().ok());
            has_key && recorded.is_some_and(|recorded| request_key.same_request(&recorded, &presented))
        };
        let trail = self.gate.trail_of(&decision.tenant)?;
        let later = audit::about(&trail, decision)?;
        Ok(later.into_iter().find(|event| Row::kind(event) == Some(Kind::Released) && is_same_request(event)))
    }
}
