//! A change in the status of a hold, from which notices and metrics are made.

use super::{ballot::Ballot, hold::ApprovalStatus};
use crate::domain::{Tenant, event::Event, json::Json, time::Time};
use serde::Serialize;

/// As JSON, this is a record of the notices topic.
#[derive(Clone, Debug, Serialize)]
pub struct HoldChange {
    pub tenant: Tenant,
    /// The id of the decision that held the action.
    pub decision: String,
    /// The proposal's `id`.
    pub request_id: Option<String>,
    /// `pending` when the hold opens, and then `approved`, `denied` or `expired`.
    pub status: ApprovalStatus,
    pub rule: Option<String>,
    /// The event that made the change, and its time.
    pub event_id: String,
    pub at: Time,
    pub by: Option<String>,
    pub comment: Option<String>,
    #[serde(skip)]
    pub held_at: Time,
    /// Whether the hold had been approved before. It was then counted as approved, and is not counted again.
    #[serde(skip)]
    pub was_approved: bool,
}

impl HoldChange {
    /// `ballot` is the state before `event`.
    pub(crate) fn new(ballot: &Ballot, status: ApprovalStatus, event: &Event) -> Self {
        let is_vote = event.actor.is_some();
        Self {
            tenant: event.tenant.clone(),
            decision: ballot.hold.id.clone(),
            request_id: ballot.request_id.clone(),
            status,
            rule: ballot.rule.clone(),
            event_id: event.id.clone(),
            at: event.at,
            by: event.actor.clone(),
            comment: if is_vote { comment_of(event) } else { None },
            held_at: ballot.hold.at,
            was_approved: ballot.status(ballot.hold.at) == ApprovalStatus::Approved,
        }
    }

    /// Whether a waiting agent must hear of it. One whose hold standing grants cover is told in its answer.
    pub(crate) fn needs_notice(&self) -> bool {
        self.by.is_some() || self.status == ApprovalStatus::Expired
    }
}

/// What a person wrote with their vote, unless it is erased.
pub(crate) fn comment_of(vote: &Event) -> Option<String> {
    let comment = Json(vote.args.as_deref()?).text_at("comment")?;
    Some(comment.into_owned())
}
