//! What is handed to the chainer, and what it answers.

pub use crate::compat::types::domain_message::*;

use super::{
    Error, Result,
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
        /// Decide a proposal from history at its own time, or record the outcome that it came with.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub intent: Intent,
    pub origin: Option<Origin>,
    /// Refuse it if the tenant has no chain yet.
    pub known_tenant_only: bool,
    /// Send the whole event back with the answer.
    pub wants_event: bool,
    /// Made under the policy in `draft.policy_hash`.
    pub finding: Option<Finding>,
    pub draft: Event,
}

impl Submission {
    pub fn new(intent: Intent, draft: Event) -> Self {
        Self { intent, origin: None, known_tenant_only: false, wants_event: true, finding: None, draft }
    }
}

/// Fails if a policy change names the version that it replaces, and another is in force.
pub(crate) fn check_expected_policy(change: &Event, in_force: &str) -> Result<()> {
    match change.expected_policy() {
        Some(expected) if !in_force.starts_with(&*expected) => Err(Error::new(
            super::ErrorKind::Conflict,
            format!(
                "the policy in force is {in_force}, not {expected}, so nothing is changed; look at what has changed since, then try again"
            ),
        )),
        _ => Ok(()),
    }
}

/// Where a submission came from on Kafka.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// `None` for one that a command or a server handed in directly.
    pub place: Option<SourceOffset>,
    #[serde(with = "serde_bytes")]
    pub correlation: Vec<u8>,
    /// A refused record's bytes, if no policy withholds anything.
    #[serde(with = "serde_bytes")]
    pub record: Vec<u8>,
}

/// The place of a request on a requests topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Place")]
pub struct SourceOffset {
    pub topic: String,
    pub topic_id: String,
    pub partition: i32,
    pub offset: i64,
}

named_enum! {
    Status, "status" {
        Decided = "decided",
        /// A retry: the decision is the first one again.
        Duplicate = "duplicate",
        /// The id was used for other content.
        Conflict = "conflict",
        Refused = "refused",
        /// The policy changed under the request; send it again.
        Retry = "retry",
    }
}

/// A decision as its agent needs it, with no payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub event_id: String,
    pub seq: Seq,
    pub at: Time,
    pub outcome: Outcome,
    pub enforced: bool,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub policy_hash: Option<String>,
    pub expires_at: Option<Time>,
    /// The release, if a standing grant let a held action go ahead at once.
    pub released: Option<String>,
}

impl Decision {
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

    pub fn goes_ahead(&self) -> bool {
        self.outcome.goes_ahead(self.enforced) || self.released.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub status: Status,
    pub decision: Option<Decision>,
    /// Why there is no decision.
    pub error: Option<String>,
    pub event: Option<Event>,
}

impl Answer {
    pub fn recorded(event: Option<Event>) -> Self {
        Self { status: Status::Decided, decision: None, error: None, event }
    }

    pub fn declined(status: Status, why: impl ToString) -> Self {
        Self { status, decision: None, error: Some(why.to_string()), event: None }
    }

    /// The answer, or the reason why it holds nothing.
    pub fn accepted(self) -> Result<Self> {
        match (self.status, &self.error) {
            (Status::Conflict, Some(why)) => Err(Error::new(super::ErrorKind::Conflict, why)),
            (Status::Refused, Some(why)) => Err(Error::refused(why)),
            (_, Some(why)) => Err(Error::failed(why).public()),
            (_, None) => Ok(self),
        }
    }

    /// The event that a submission with `wants_event` appended.
    pub fn into_event(self) -> Result<Event> {
        self.accepted()?
            .event
            .ok_or_else(|| Error::failed("the chainer answered with no event; check that it runs this version"))
    }
}
