//! A hold with all that is needed to count its votes.
//!
//! If the baseline and a tenant's policy both hold an action, each has its own approvers and quorum, and both must be
//! met. `Hold` is a released struct with room for one of each, so this is its companion.

use super::{
    hold::{ApprovalStatus, Hold},
    person::Person,
    requirement::Requirement,
};
use crate::domain::{
    Result,
    event::{Column, Kind, Row},
    time::Time,
    view::Details,
};
use serde::{Deserialize, Serialize};

/// It is stored as a `Hold` with further fields, so a stored hold reads as a ballot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ballot {
    /// If there are `parts`, its quorum is the votes so far plus the fewest that could complete them all.
    #[serde(flatten)]
    pub hold: Hold,
    /// One hold for each policy, if two hold the action. A person who may vote in both counts in both.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Hold>,
    /// The proposal's `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The rule that held the action. It is `None` if a default did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

impl From<Hold> for Ballot {
    fn from(hold: Hold) -> Self {
        Self { hold, parts: Vec::new(), request_id: None, rule: None }
    }
}

impl Ballot {
    /// The ballot that a decision opens, if any.
    pub(crate) fn opened_by(decision: &impl Row) -> Option<Self> {
        let hold = Hold::opened_by(decision)?;
        let mut parts = Vec::new();
        for requirement in decision.hold_requirements() {
            parts.push(Hold { approvers: requirement.approvers, quorum: requirement.quorum, ..hold.clone() });
        }
        let text = |column| decision.text(column).map(str::to_owned);
        Some(Self { hold, parts, request_id: text(Column::RequestId), rule: text(Column::Rule) })
    }

    /// The holds whose approvers and quorums must all be met.
    pub(crate) fn parts(&self) -> &[Hold] {
        if self.parts.is_empty() { std::slice::from_ref(&self.hold) } else { &self.parts }
    }

    /// Updates the ballot with an event whose `ref` names its hold.
    pub(crate) fn follow(&mut self, event: &impl Row) {
        if self.parts.is_empty() {
            return self.hold.follow(event);
        }
        if event.kind() != Some(Kind::Granted) {
            self.hold.follow(event);
            self.parts.iter_mut().for_each(|part| part.follow(event));
            return;
        }
        let voter = Person::who_signed(event);
        for part in &mut self.parts {
            if part.check_person(&voter).is_ok() && part.check_adds_to_quorum(&voter).is_ok() {
                part.follow(event);
            }
        }
        self.hold.granted_by.push(voter.user);
        let missing = self.parts.iter().map(missing_votes).max().unwrap_or(0);
        self.hold.quorum = missing.saturating_add(self.hold.granted_by.len() as i64);
    }

    /// Checks that the person may approve the action at this time or, if `grants` is false, deny it.
    pub(crate) fn check_vote(&self, person: &Person, grants: bool, at: Time) -> Result<()> {
        let mut refusals = Vec::new();
        for part in self.parts() {
            match part.check_vote(person, grants, at) {
                Ok(()) => return Ok(()),
                Err(refusal) => refusals.push((part.check_person(person).is_err(), refusal)),
            }
        }
        // The refusal by a part in which the person is an approver says most.
        refusals.sort_by_key(|(is_outsider, _)| *is_outsider);
        let (_, refusal) = refusals.remove(0);
        Err(refusal)
    }

    /// Checks that the action may be released at this time.
    pub(crate) fn check_release(&self, at: Time) -> Result<()> {
        self.hold.check_release(at)?;
        self.parts.iter().try_for_each(|part| part.check_release(at))
    }

    /// Whether the votes that this ballot needs would also meet another requirement.
    pub(crate) fn implies(&self, required: &Requirement) -> bool {
        self.parts().iter().any(|part| {
            let are_all_listed = !part.approvers.is_empty()
                && part.approvers.iter().all(|approver| required.approvers.contains(approver));
            part.quorum >= required.quorum && (required.approvers.is_empty() || are_all_listed)
        })
    }

    pub(crate) fn status(&self, at: Time) -> ApprovalStatus {
        self.hold.status(at)
    }
}

fn missing_votes(hold: &Hold) -> i64 {
    (hold.quorum - hold.granted_by.len() as i64).max(0)
}
