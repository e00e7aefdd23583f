//! Reads held actions and standing grants from the trail.

use super::{audit, selection::Selection};
use crate::domain::{
    Error, Result, Tenant,
    approval::{ApprovalStatus, Grant, Hold},
    event::{Column, Event, Kind, Row, Seq},
    time::Time,
    view::Details,
};
use crate::encoding::{batch::BatchRow, event_json};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// The columns from which holds and standing grants are rebuilt.
const APPROVAL_COLUMNS: [Column; 14] = [
    Column::Kind,
    Column::At,
    Column::Id,
    Column::Ref,
    Column::Actor,
    Column::Outcome,
    Column::Enforced,
    Column::Agent,
    Column::OnBehalfOf,
    Column::Approvers,
    Column::Quorum,
    Column::ExpiresAt,
    Column::RequestHash,
    Column::Detail,
];

/// A held action, with the votes and the release that were recorded for it by the time that it was read.
///
/// The value does not follow later events. Find the approval again to see them.
#[derive(Clone)]
pub struct Approval {
    /// The decision that held the action. Its `id` names the approval.
    pub decision: Event,
    #[doc(hidden)]
    pub hold: Hold,
}

/// An approval as the JSON output shows it.
#[derive(Serialize)]
struct ApprovalJson<'a> {
    id: &'a str,
    tenant: &'a Tenant,
    status: ApprovalStatus,
    approvers: &'a [String],
    quorum: i64,
    granted_by: &'a [String],
    expires_at: Time,
    event: Box<RawValue>,
}

impl Serialize for Approval {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let hold = &self.hold;
        let json = ApprovalJson {
            id: &hold.id,
            tenant: &self.decision.tenant,
            status: hold.status(now()),
            approvers: &hold.approvers,
            quorum: hold.quorum,
            granted_by: &hold.granted_by,
            expires_at: hold.expires_at,
            event: event_json::raw(&self.decision),
        };
        json.serialize(out)
    }
}

impl Approval {
    /// Builds an approval from a decision and the later events that refer to it. Fails if the decision held nothing.
    #[doc(hidden)]
    pub fn of(decision: Event, later: &[Event]) -> Result<Self> {
        let Some(mut hold) = Hold::opened_by(&decision) else {
            return Err(Error::input(format!(
                "{} is not a held action; `precedent approvals list` shows those that wait",
                decision.id
            )));
        };
        for event in later {
            hold.follow(event);
        }
        Ok(Self { decision, hold })
    }

    /// Reads the approval of the decision with this name, which is an event id, a request id, a hash, the start of one
    /// of those, or `tenant#seq`. With `tenant`, only that tenant's events are searched.
    ///
    /// Fails unless exactly one event has the name, and that event held an action.
    pub fn find(trail: &Trail, tenant: Option<&Tenant>, name: &str) -> Result<Self> {
        let decision = audit::find_one(trail, tenant, name)?;
        let later = audit::about(trail, &decision)?;
        Self::of(decision, &later)
    }

    /// Fails for an ingested decision. Such a decision describes the past, so no agent waits for its approval.
    pub(crate) fn check_live(&self) -> Result<()> {
        if self.decision.is_history() {
            let id = &self.decision.id;
            return Err(Error::refused(format!("{id} was loaded as history, so nothing waits for it")));
        }
        Ok(())
    }
}

/// A chain's holds and standing grants that expire after `since`, oldest first. Ingested ones are left out, and so are
/// grants that were revoked.
pub fn open_since(trail: &Trail, tenant: &Tenant, since: Time) -> Result<(Vec<Hold>, Vec<Grant>)> {
    // A scan of two columns finds where to start, so that the wider scan reads only the end of the chain.
    let Some(first) = first_expiring_after(trail, tenant, since)? else {
        return Ok((Vec::new(), Vec::new()));
    };

    let mut holds_by_id = BTreeMap::new();
    let mut grants = Vec::new();
    let query = Query::of(&APPROVAL_COLUMNS).seqs(first, Seq::MAX);
    trail.rows(tenant, &query, |row| {
        if expires_after(row, since) {
            if let Some(hold) = Hold::opened_by(row) {
                holds_by_id.insert(hold.id.clone(), hold);
            }
            if let Some(grant) = Grant::made_by(row) {
                grants.push(grant);
            }
        } else if let Some(referenced_id) = row.text(Column::Ref) {
            if let Some(hold) = holds_by_id.get_mut(referenced_id) {
                hold.follow(row);
            }
            // A denial that refers to a standing grant revokes it.
            if row.kind() == Some(Kind::Denied) {
                grants.retain(|grant| grant.id != referenced_id);
            }
        }
        Ok(true)
    })?;

    let mut holds: Vec<Hold> = holds_by_id.into_values().collect();
    holds.sort_by_key(|hold| hold.seq);
    Ok((holds, grants))
}

/// Whether the event is live, and opens something that expires after `time`.
fn expires_after(row: &BatchRow, time: Time) -> bool {
    row.time(Column::ExpiresAt).is_some_and(|expiry| expiry > time) && !row.is_history()
}

fn first_expiring_after(trail: &Trail, tenant: &Tenant, time: Time) -> Result<Option<Seq>> {
    let query = Query::of(&[Column::ExpiresAt, Column::Detail]);
    let mut first = None;
    trail.rows(tenant, &query, |row| {
        if expires_after(row, time) {
            first = Some(row.seq());
            return Ok(false);
        }
        Ok(true)
    })?;
    Ok(first)
}

/// The selected approvals, oldest first. Without `all`, only those that wait for a person or for a release are listed.
pub fn list(trail: &Trail, selection: &Selection, all: bool) -> Result<Vec<Approval>> {
    let now = now();
    let expiring_after = if all { Time(0) } else { now };
    let mut approvals = Vec::new();
    for tenant in selection.tenants(trail)? {
        let (mut holds, _) = open_since(trail, &tenant, expiring_after)?;
        if !all {
            holds.retain(|hold| matches!(hold.status(now), ApprovalStatus::Pending | ApprovalStatus::Approved));
        }
        let seqs: Vec<Seq> = holds.iter().map(|hold| hold.seq).collect();
        let decisions = trail.events(&tenant, &seqs)?;
        for (decision, hold) in decisions.into_iter().zip(holds) {
            if selection.takes(&decision) {
                approvals.push(Approval { decision, hold });
            }
        }
    }
    approvals.sort_by_key(|approval| approval.decision.at);
    Ok(approvals)
}

/// The held actions, and the standing grants that are in force.
#[derive(Serialize)]
pub struct Listing {
    pub approvals: Vec<Approval>,
    pub standing_grants: Vec<Grant>,
}

impl Listing {
    /// `all` applies to the approvals, as in [`list`].
    pub fn of(trail: &Trail, selection: &Selection, all: bool) -> Result<Self> {
        let mut standing_grants = Vec::new();
        for tenant in selection.tenants(trail)? {
            let (_, grants) = open_since(trail, &tenant, now())?;
            standing_grants.extend(grants);
        }
        let approvals = list(trail, selection, all)?;
        Ok(Self { approvals, standing_grants })
    }
}
