//! The messages that writers send to the chainer, and its answers.

pub use crate::compat::types::domain_message::*;

use super::{
    Error, ErrorKind, Result,
    decision::{Finding, Outcome},
    event::{Event, Seq},
    named_enum,
    time::Time,
    view::Details,
};
use serde::{Deserialize, Serialize};

named_enum! {
    /// What the chainer is to do with a draft.
    Intent, "intent" {
        /// Decide a live proposal.
        Decide = "decide",
        /// Decide an imported proposal as of its own time, or record the outcome that it came with.
        Ingest = "ingest",
        /// Record that a request was invalid.
        Refuse = "refuse",
        /// Give the tenant a policy of its own.
        Activate = "activate",
        /// Put the tenant under the default policy.
        Inherit = "inherit",
        /// Change the default policy.
        SetDefault = "set_default",
        /// Grant, deny or expire a held action, or make or withdraw a standing grant.
        Review = "review",
        /// Let an approved action go ahead.
        Release = "release",
        /// Append the draft as it is.
        Record = "record",
    }
}

/// A request to the chainer to append one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub intent: Intent,
    /// Where to send the answer, on Kafka.
    pub origin: Option<Origin>,
    /// Whether to refuse the submission if its tenant has no chain yet.
    pub known_tenant_only: bool,
    /// Whether the answer is to hold the whole event.
    pub wants_event: bool,
    /// What the evaluator found, under the policy that `draft.policy_hash` names.
    pub finding: Option<Finding>,
    /// The event to append, which has no `seq`, `id` or `hash` yet.
    pub draft: Event,
}

impl Submission {
    pub fn new(intent: Intent, draft: Event) -> Self {
        Self { intent, origin: None, known_tenant_only: false, wants_event: true, finding: None, draft }
    }
}

/// Fails if a policy change names the version that it replaces, and another version is in force.
pub(crate) fn check_expected_policy(change: &Event, in_force: &str) -> Result<()> {
    let Some(expected) = change.expected_policy() else {
        return Ok(());
    };
    if in_force.starts_with(&*expected) {
        return Ok(());
    }
    let message = format!(
        "the policy in force is {in_force}, not {expected}, so nothing is changed; look at what has changed since, then try again"
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Where a submission came from on Kafka.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The request's position. It is `None` if a command or a server sent the submission straight to the chainer.
    pub place: Option<SourceOffset>,
    /// Bytes that the sender chose, and by which it recognizes the answer.
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    /// The bytes of a refused request. They are left out if any policy withholds inputs, as they cannot be masked.
    #[serde(with = "serde_bytes")]
    pub record: Vec<u8>,
}

/// The position of a request on a requests topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Place")]
pub struct SourceOffset {
    pub topic: String,
    /// Tells the topic apart from an earlier one that had the same name.
    pub topic_id: String,
    pub partition: i32,
    pub offset: i64,
}

named_enum! {
    /// What the chainer did with a submission.
    Status, "status" {
        /// The submission was accepted.
        Decided = "decided",
        /// The request is a retry, so the answer repeats the first decision.
        Duplicate = "duplicate",
        /// The request's id was already used for other content.
        Conflict = "conflict",
        /// The request is invalid or not allowed.
        Refused = "refused",
        /// Nothing was recorded, as when the policy changed while the request was in flight. It can be sent again.
        Retry = "retry",
    }
}

/// The gate's answer to a proposal. It holds none of the proposal's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The id of the event that records the decision.
    pub event_id: String,
    /// The position of that event in its tenant's chain.
    pub seq: Seq,
    /// The time of the decision.
    pub at: Time,
    /// What the policy said. Ask [`Decision::goes_ahead`] whether the action may run.
    pub outcome: Outcome,
    /// False if the policy only observes, so that the action goes ahead whatever the outcome.
    pub enforced: bool,
    /// The rule that decided. It is `None` if the policy's default did.
    pub rule: Option<String>,
    /// The deciding rule's reason, or `no_rule_fired`.
    pub reason: Option<String>,
    /// The version of the policy that decided.
    pub policy_hash: Option<String>,
    /// When the hold expires, if the action is held for approval.
    pub expires_at: Option<Time>,
    /// The id of the release event, if standing grants let a held action go ahead at once.
    pub released: Option<String>,
}

impl Decision {
    /// The decision that an event records, or `None` if the event has no outcome.
    pub fn of(event: &Event) -> Option<Self> {
        Some(Self {
            event_id: event.id.clone(),
            seq: event.seq,
            at: event.at,
            outcome: event.outcome?,
            enforced: event.enforced != Some(false),
            rule: event.rule.clone(),
            reason: event.reason.clone(),
            policy_hash: event.policy_hash.clone(),
            expires_at: event.expires_at,
            released: None,
        })
    }

    /// The answer to a release: the hold, with the release that lets it go ahead. `seq` and `at` are the release's.
    pub(crate) fn of_release(release: &Event) -> Option<Self> {
        let event_id = release.r#ref.clone()?;
        Some(Self {
            event_id,
            outcome: Outcome::RequireApproval,
            released: Some(release.id.clone()),
            ..Self::place_of(release)
        })
    }

    /// Stands in for a decision where only an event's place must be remembered. It lets nothing go ahead.
    pub(crate) fn place_of(event: &Event) -> Self {
        Self {
            event_id: event.id.clone(),
            seq: event.seq,
            at: event.at,
            outcome: Outcome::Block,
            enforced: true,
            rule: None,
            reason: None,
            policy_hash: event.policy_hash.clone(),
            expires_at: None,
            released: None,
        }
    }

    /// Whether the action may run: it was allowed, warned or released, or the policy only observes.
    pub fn goes_ahead(&self) -> bool {
        self.outcome.goes_ahead(self.enforced) || self.released.is_some()
    }
}

/// The chainer's answer to one submission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub status: Status,
    pub decision: Option<Decision>,
    /// Why the submission was declined.
    pub error: Option<String>,
    /// The event that was appended, if the submission asked for it.
    pub event: Option<Event>,
}

impl Answer {
    pub fn recorded(event: Option<Event>) -> Self {
        Self { status: Status::Decided, decision: None, error: None, event }
    }

    pub fn declined(status: Status, why: impl ToString) -> Self {
        Self { status, decision: None, error: Some(why.to_string()), event: None }
    }

    /// Turns an answer that declines its submission into an error.
    pub fn accepted(self) -> Result<Self> {
        let Some(why) = &self.error else {
            return Ok(self);
        };
        Err(match self.status {
            Status::Conflict => Error::new(ErrorKind::Conflict, why),
            Status::Refused => Error::refused(why),
            _ => Error::failed(why).public(),
        })
    }

    /// The event that a submission with `wants_event` appended.
    pub fn into_event(self) -> Result<Event> {
        let answer = self.accepted()?;
        answer.event.ok_or_else(|| Error::failed("the chainer answered with no event; check that it runs this version"))
    }
}
