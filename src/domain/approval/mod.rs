//! Held actions, the people who decide on them, and standing grants.

pub use crate::compat::types::domain_approval::*;

use super::{
    Error, Result,
    decision::Outcome,
    digest::Digest,
    event::{Column, Event, Kind, Row, Seq},
    named_enum,
    policy::glob::Glob,
    text::{fold, quote},
    time::Time,
    view::{Details, Note},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A person, and how the gate came to know who they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub user: String,
    pub groups: Vec<String>,
    pub identified_by: String,
}

/// How `identified_by` starts for a token, and how it ends if that token names an agent and no user.
const BY_TOKEN: &str = "token ";
const OF_AN_AGENT: &str = " of an agent";

impl Person {
    pub fn sign(&self, event: &mut Event) {
        event.actor = Some(self.user.clone());
        event.note(Note::Actor { groups: &self.groups, identified_by: &self.identified_by });
    }

    pub fn who_signed(event: &impl Row) -> Self {
        Self {
            user: event.text(Column::Actor).unwrap_or_default().to_owned(),
            groups: event.actor_groups(),
            identified_by: event.actor_identified_by().unwrap_or_default().into_owned(),
        }
    }

    /// The bearer of a token, which may name a user, an agent or nobody.
    pub(crate) fn of_token(id: &str, user: Option<&str>, agent: Option<&str>, groups: &[String]) -> Self {
        let mut identified_by = format!("{BY_TOKEN}{id}");
        if user.is_none() && agent.is_some() {
            identified_by.push_str(OF_AN_AGENT);
        }
        Self { user: user.or(agent).unwrap_or(id).to_owned(), groups: groups.to_vec(), identified_by }
    }

    /// Whether this is a token that names no person. One person may hold any number of those.
    fn is_anonymous(&self) -> bool {
        let token = self.identified_by.strip_prefix(BY_TOKEN);
        token.is_some_and(|token| token == self.user || token.ends_with(OF_AN_AGENT))
    }

    fn shares_a_group_with(&self, other: &Self) -> bool {
        self.groups.iter().any(|mine| other.groups.iter().any(|theirs| fold(mine) == fold(theirs)))
    }

    fn is(&self, name: &str) -> bool {
        fold(self.user.trim()) == fold(name.trim())
    }
}

named_enum! {
    ApprovalStatus, "status" { Pending = "pending", Approved = "approved", Denied = "denied", Expired = "expired", Released = "released" }
}

/// A held action, folded from its decision and the events about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub seq: Seq,
    pub at: Time,
    pub request_hash: Digest,
    /// The agent and whoever it acts for.
    pub requesters: Vec<String>,
    pub approvers: Vec<String>,
    pub quorum: i64,
    pub expires_at: Time,
    pub granted_by: Vec<String>,
    /// Set by a denial, a release or an expiry notice.
    pub closed: Option<ApprovalStatus>,
}

impl Hold {
    /// The approval that a decision opens, if any.
    pub fn opened_by(event: &impl Row) -> Option<Self> {
        if event.outcome() != Some(Outcome::RequireApproval) || event.kind() != Some(Kind::Decided) || !event.enforced()
        {
            return None;
        }
        Some(Self {
            id: event.text(Column::Id)?.to_owned(),
            seq: event.seq(),
            at: event.at(),
            request_hash: event.text(Column::RequestHash)?.parse().ok()?,
            requesters: [Column::Agent, Column::OnBehalfOf]
                .iter()
                .filter_map(|column| Some(event.text(*column)?.to_owned()))
                .collect(),
            approvers: event.list(Column::Approvers).into_iter().map(str::to_owned).collect(),
            quorum: event.int(Column::Quorum)?,
            expires_at: event.time(Column::ExpiresAt)?,
            granted_by: Vec::new(),
            closed: None,
        })
    }

    /// Takes in an event whose `ref` is this hold.
    pub fn follow(&mut self, event: &impl Row) {
        match event.kind() {
            Some(Kind::Granted) if self.counts(&Person::who_signed(event)) => {
                self.granted_by.extend(event.text(Column::Actor).map(str::to_owned));
            }
            Some(Kind::Denied) => self.closed = Some(ApprovalStatus::Denied),
            Some(Kind::Expired) => self.closed = Some(ApprovalStatus::Expired),
            Some(Kind::Released) => self.closed = Some(ApprovalStatus::Released),
            _ => {}
        }
    }

    /// Whether this person's approval can count towards the quorum, which is a number of different people.
    fn counts(&self, person: &Person) -> bool {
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

    fn check_open(&self, at: Time) -> Result<()> {
        Err(Error::refused(match self.status(at) {
            ApprovalStatus::Pending | ApprovalStatus::Approved => return Ok(()),
            ApprovalStatus::Expired => format!(
                "the approval {} expired at {}; the agent must propose the action again",
                self.id, self.expires_at
            ),
            closed => format!("the approval {} was already {closed}; the agent must propose the action again", self.id),
        }))
    }

    /// Whether this person is one whose word counts here.
    pub fn check_person(&self, person: &Person) -> Result<()> {
        if self.requesters.iter().any(|requester| person.is(requester)) {
            return Err(Error::refused(format!(
                "{} cannot decide on their own request; ask another approver",
                quote(&person.user)
            )));
        }
        let named =
            |approver: &String| person.is(approver) || person.groups.iter().any(|group| fold(group) == fold(approver));
        if !self.approvers.is_empty() && !self.approvers.iter().any(named) {
            let approvers = self.approvers.join(", ");
            return Err(Error::refused(format!(
                "{} is not among the approvers ({approvers}), by name or by group",
                quote(&person.user)
            )));
        }
        Ok(())
    }

    pub fn check_vote(&self, person: &Person, grants: bool, at: Time) -> Result<()> {
        self.check_open(at)?;
        self.check_person(person)?;
        if grants && !self.counts(person) {
            return Err(Error::refused(format!(
                "this token names no person, and a quorum of {} needs different people; approve with a token made with --user",
                self.quorum
            )));
        }
        if grants && self.granted_by.iter().any(|user| person.is(user)) {
            return Err(Error::refused(format!(
                "{} has already approved this; a quorum needs different people",
                quote(&person.user)
            )));
        }
        Ok(())
    }

    pub fn check_release(&self, at: Time) -> Result<()> {
        self.check_open(at)?;
        match self.status(at) {
            ApprovalStatus::Approved => Ok(()),
            _ => Err(Error::refused(format!(
                "{} has {} of the {} approvals that it needs; wait for the rest",
                self.id,
                self.granted_by.len(),
                self.quorum
            ))),
        }
    }
}

/// The keys by which a standing grant can be scoped.
pub const GRANT_KEYS: [Column; 7] = [
    Column::Action,
    Column::Rule,
    Column::Agent,
    Column::Session,
    Column::Target,
    Column::Environment,
    Column::Project,
];

/// One person's approval of all like actions for a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub by: Person,
    /// A glob for each of some `GRANT_KEYS`.
    pub scope: BTreeMap<String, String>,
    pub expires_at: Time,
}

impl Grant {
    pub fn made_by(event: &impl Row) -> Option<Self> {
        let scope = event.grant_scope()?;
        Some(Self {
            id: event.text(Column::Id)?.to_owned(),
            by: Person::who_signed(event),
            scope,
            expires_at: event.time(Column::ExpiresAt)?,
        })
    }

    /// Checks that whoever signed a withdrawal gave this grant, shares a group with who did, or is an administrator.
    pub(crate) fn check_withdrawal(&self, withdrawal: &Event) -> Result<()> {
        let person = Person::who_signed(withdrawal);
        if person.is(&self.by.user) || person.shares_a_group_with(&self.by) || withdrawal.is_by_admin() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "{} cannot withdraw a standing grant of {}; ask them, a member of one of their groups, or an admin",
            quote(&person.user),
            quote(&self.by.user)
        )))
    }

    /// The grants, by different people, that together meet the hold's quorum.
    pub fn covering<'a>(grants: &'a [Self], hold: &Hold, decision: &Event) -> Option<Vec<&'a Self>> {
        let within = |(key, glob): (&String, &String)| {
            Column::named(key)
                .and_then(|column| decision.text(column))
                .is_some_and(|value| Glob::new(glob).matches(value))
        };
        let mut found: Vec<&Self> = Vec::new();
        for grant in grants.iter().filter(|grant| decision.at < grant.expires_at && grant.scope.iter().all(within)) {
            let is_valid = hold.check_person(&grant.by).is_ok() && hold.counts(&grant.by);
            if is_valid && !found.iter().any(|other| other.by.is(&grant.by.user)) {
                found.push(grant);
            }
        }
        found.get(..hold.quorum as usize).map(<[_]>::to_vec)
    }
}
