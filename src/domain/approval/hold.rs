//! The state of a held action, and the checks on who may vote on it and when it may be released.

use super::person::Person;
use crate::domain::{
    Error, Result,
    decision::Outcome,
    digest::Digest,
    event::{Column, Kind, Row, Seq},
    named_enum,
    text::quote,
    time::Time,
};
use serde::{Deserialize, Serialize};

named_enum! {
    /// How far a held action has come.
    ApprovalStatus, "status" {
        /// The action waits for more approvals.
        Pending = "pending",
        /// Enough people have approved the action, and it waits to be released.
        Approved = "approved",
        /// An approver denied the action.
        Denied = "denied",
        /// The time ran out before the action was released.
        Expired = "expired",
        /// The action was released, so it may have run. It cannot be released again.
        Released = "released",
    }
}

/// The state of a held action, built from its decision and the later events about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The id of the decision.
    pub id: String,
    /// The `seq` of the decision.
    pub seq: Seq,
    /// The time of the decision.
    pub at: Time,
    pub request_hash: Digest,
    /// The agent and whoever it acts for. They may not vote.
    pub requesters: Vec<String>,
    /// The people and groups that may vote. If the list is empty, anyone may.
    pub approvers: Vec<String>,
    /// How many different people must approve.
    pub quorum: i64,
    pub expires_at: Time,
    /// The people who have approved so far.
    pub granted_by: Vec<String>,
    /// The final status, once a denial, a release or an expiry notice has set one.
    pub closed: Option<ApprovalStatus>,
}

impl Hold {
    /// The hold that a decision opens, if any.
    pub fn opened_by(event: &impl Row) -> Option<Self> {
        let is_held = event.outcome() == Some(Outcome::RequireApproval)
            && event.kind() == Some(Kind::Decided)
            && event.enforced();
        if !is_held {
            return None;
        }
        let requesters = [event.text(Column::Agent), event.text(Column::OnBehalfOf)];
        Some(Self {
            id: event.text(Column::Id)?.to_owned(),
            seq: event.seq(),
            at: event.at(),
            request_hash: event.text(Column::RequestHash)?.parse().ok()?,
            requesters: requesters.into_iter().flatten().map(str::to_owned).collect(),
            approvers: event.list(Column::Approvers).into_iter().map(str::to_owned).collect(),
            quorum: event.int(Column::Quorum)?,
            expires_at: event.time(Column::ExpiresAt)?,
            granted_by: Vec::new(),
            closed: None,
        })
    }

    /// Updates the hold with an event whose `ref` names it.
    pub fn follow(&mut self, event: &impl Row) {
        match event.kind() {
            Some(Kind::Granted) => {
                let approver = Person::who_signed(event);
                if self.counts_towards_quorum(&approver)
                    && let Some(name) = event.text(Column::Actor)
                {
                    self.granted_by.push(name.to_owned());
                }
            }
            Some(Kind::Denied) => self.closed = Some(ApprovalStatus::Denied),
            Some(Kind::Expired) => self.closed = Some(ApprovalStatus::Expired),
            Some(Kind::Released) => self.closed = Some(ApprovalStatus::Released),
            _ => {}
        }
    }

    /// A quorum of two or more needs different people, and anonymous tokens cannot show that their bearers differ.
    pub(super) fn counts_towards_quorum(&self, person: &Person) -> bool {
        self.quorum <= 1 || !person.is_anonymous()
    }

    pub fn status(&self, at: Time) -> ApprovalStatus {
        match self.closed {
            Some(closed) => closed,
            None if at >= self.expires_at => ApprovalStatus::Expired,
            None if self.granted_by.len() as i64 >= self.quorum => ApprovalStatus::Approved,
            None => ApprovalStatus::Pending,
        }
    }

    pub(crate) fn check_open(&self, at: Time) -> Result<()> {
        match self.status(at) {
            ApprovalStatus::Pending | ApprovalStatus::Approved => Ok(()),
            ApprovalStatus::Expired => Err(Error::refused(format!(
                "the approval {} expired at {}; the agent must propose the action again",
                self.id, self.expires_at
            ))),
            closed => Err(Error::refused(format!(
                "the approval {} was already {closed}; the agent must propose the action again",
                self.id
            ))),
        }
    }

    /// Checks that the person is one of the approvers, and is not a requester.
    pub fn check_person(&self, person: &Person) -> Result<()> {
        if self.requesters.iter().any(|requester| person.has_name(requester)) {
            return Err(Error::refused(format!(
                "{} cannot decide on their own request; ask another approver",
                quote(&person.user)
            )));
        }
        let is_listed = self.approvers.iter().any(|entry| person.has_name(entry) || person.is_member_of(entry));
        if !self.approvers.is_empty() && !is_listed {
            let approvers = self.approvers.join(", ");
            return Err(Error::refused(format!(
                "{} is not among the approvers ({approvers}), by name or by group",
                quote(&person.user)
            )));
        }
        Ok(())
    }

    /// Checks that the person may approve the action at this time or, if `grants` is false, deny it.
    pub fn check_vote(&self, person: &Person, grants: bool, at: Time) -> Result<()> {
        self.check_open(at)?;
        self.check_person(person)?;
        if grants {
            self.check_adds_to_quorum(person)?;
        }
        Ok(())
    }

    pub(super) fn check_adds_to_quorum(&self, person: &Person) -> Result<()> {
        if !self.counts_towards_quorum(person) {
            return Err(Error::refused(format!(
                "this token names no person, and a quorum of {} needs different people; approve with a token made with --user",
                self.quorum
            )));
        }
        if self.granted_by.iter().any(|user| person.has_name(user)) {
            return Err(Error::refused(format!(
                "{} has already approved this; a quorum needs different people",
                quote(&person.user)
            )));
        }
        Ok(())
    }

    /// Checks that the action may be released at this time.
    pub fn check_release(&self, at: Time) -> Result<()> {
        self.check_open(at)?;
        if self.status(at) != ApprovalStatus::Approved {
            return Err(Error::refused(format!(
                "{} has {} of the {} approvals that it needs; wait for the rest",
                self.id,
                self.granted_by.len(),
                self.quorum
            )));
        }
        Ok(())
    }
}
