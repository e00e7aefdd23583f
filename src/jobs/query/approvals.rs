//! Held actions and standing grants, as the trail records them.

use super::{audit, selection::Selection};
use crate::domain::{
    Error, Result, Tenant,
    approval::{ApprovalStatus, Grant, Hold},
    event::{Column, Event, Kind, Row, Seq},
    time::Time,
    view::Details,
};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use std::collections::BTreeMap;

/// A held action with all that has happened to it.
#[derive(Clone)]
pub struct Approval {
    pub decision: Event,
    pub hold: Hold,
}

impl serde::Serialize for Approval {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Shown<'a> {
            id: &'a str,
            tenant: &'a Tenant,
            status: ApprovalStatus,
            approvers: &'a [String],
            quorum: i64,
            granted_by: &'a [String],
            expires_at: Time,
            event: Box<serde_json::value::RawValue>,
        }
        let Hold { id, approvers, quorum, granted_by, expires_at, .. } = &self.hold;
        let (tenant, status, event) =
            (&self.decision.tenant, self.hold.status(now()), crate::encoding::event_json::raw(&self.decision));
        Shown { id, tenant, status, approvers, quorum: *quorum, granted_by, expires_at: *expires_at, event }
            .serialize(out)
    }
}

impl Approval {
    pub fn of(decision: Event, later: &[Event]) -> Result<Self> {
        let not_held = || {
            Error::input(format!(
                "{} is not a held action; `precedent approvals list` shows those that wait",
                decision.id
            ))
        };
        let mut hold = Hold::opened_by(&decision).ok_or_else(not_held)?;
        later.iter().for_each(|event| hold.follow(event));
        Ok(Self { decision, hold })
    }

    pub fn find(trail: &Trail, tenant: Option<&Tenant>, name: &str) -> Result<Self> {
        let decision = audit::find_one(trail, tenant, name)?;
        let later = audit::about(trail, &decision)?;
        Self::of(decision, &later)
    }

    pub(crate) fn check_live(&self) -> Result<()> {
        match self.decision.is_history() {
            true => Err(Error::refused(format!("{} was loaded as history, so nothing waits for it", self.decision.id))),
            false => Ok(()),
        }
    }
}

const FOLLOWED: [Column; 14] = {
    use Column::*;
    [Kind, At, Id, Ref, Actor, Outcome, Enforced, Agent, OnBehalfOf, Approvers, Quorum, ExpiresAt, RequestHash, Detail]
};

/// The live holds and standing grants of a chain that expire after `since`.
pub fn open_since(trail: &Trail, tenant: &Tenant, since: Time) -> Result<(Vec<Hold>, Vec<Grant>)> {
    let (mut first, mut holds, mut grants) = (None, BTreeMap::new(), Vec::new());
    let is_late = |row: &dyn Row| row.time(Column::ExpiresAt).is_some_and(|expiry| expiry > since) && !row.is_history();
    trail.rows(tenant, &Query::of(&[Column::ExpiresAt, Column::Detail]), |row| {
        first = is_late(row).then(|| row.seq());
        Ok(first.is_none())
    })?;
    let Some(first) = first else { return Ok((Vec::new(), grants)) };
    trail.rows(tenant, &Query::of(&FOLLOWED).seqs(first, Seq::MAX), |row| {
        if is_late(row) {
            holds.extend(Hold::opened_by(row).map(|hold| (hold.id.clone(), hold)));
            grants.extend(Grant::made_by(row));
        } else if let Some(id) = row.text(Column::Ref) {
            holds.get_mut(id).into_iter().for_each(|hold| hold.follow(row));
            grants.retain(|grant| grant.id != id || row.kind() != Some(Kind::Denied));
        }
        Ok(true)
    })?;
    let mut holds: Vec<_> = holds.into_values().collect();
    holds.sort_by_key(|hold| hold.seq);
    Ok((holds, grants))
}

/// The selected approvals, oldest first: those that wait for a person or a release, or `all`.
pub fn list(trail: &Trail, selection: &Selection, all: bool) -> Result<Vec<Approval>> {
    let (mut found, now) = (Vec::new(), now());
    for tenant in selection.tenants(trail)? {
        let (mut holds, _) = open_since(trail, &tenant, if all { Time(0) } else { now })?;
        holds.retain(|hold| all || matches!(hold.status(now), ApprovalStatus::Pending | ApprovalStatus::Approved));
        let decisions = trail.events(&tenant, &holds.iter().map(|hold| hold.seq).collect::<Vec<_>>())?;
        found.extend(
            decisions
                .into_iter()
                .zip(holds)
                .filter(|(decision, _)| selection.takes(decision))
                .map(|(decision, hold)| Approval { decision, hold }),
        );
    }
    found.sort_by_key(|approval| approval.decision.at);
    Ok(found)
}

/// What waits for a person, and what people have approved in advance.
#[derive(serde::Serialize)]
pub struct Listing {
    pub approvals: Vec<Approval>,
    pub standing_grants: Vec<Grant>,
}

impl Listing {
    pub fn of(trail: &Trail, selection: &Selection, all: bool) -> Result<Self> {
        let grants = selection
            .tenants(trail)?
            .iter()
            .map(|tenant| Ok(open_since(trail, tenant, now())?.1))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { approvals: list(trail, selection, all)?, standing_grants: grants.concat() })
    }
}
