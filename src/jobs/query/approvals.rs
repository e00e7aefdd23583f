//! Reads held actions and standing grants from the trail.

use super::{
    audit::{self, PageCursor},
    selection::Selection,
};
use crate::domain::{
    Error, Result, Tenant,
    approval::{ApprovalStatus, Ballot, Grant, Hold, comment_of},
    event::{Column, Event, Kind, Row, Seq},
    text,
    time::Time,
    view::Details,
};
use crate::encoding::{batch::BatchRow, event_json};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize, Serializer};
use std::{collections::BTreeMap, fmt};

/// The columns from which holds and standing grants are rebuilt.
pub(super) const APPROVAL_COLUMNS: [Column; 14] = [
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

/// How much of a comment is passed on in a sentence.
const COMMENT_CHARS_MAX: usize = 2000;

/// How many held decisions a listing reads in one step.
const DECISIONS_AT_ONCE: usize = 256;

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

/// A person's refusal of a held action, as its agent is told of it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Denial {
    pub by: String,
    pub comment: Option<String>,
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "It was denied by {}", text::quote(&self.by))?;
        match &self.comment {
            Some(comment) => write!(out, ", who wrote: {}", text::clip(comment, COMMENT_CHARS_MAX)),
            None => write!(out, "."),
        }
    }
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
    event: event_json::Embedded,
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
            event: event_json::embedded(&self.decision),
        };
        json.serialize(out)
    }
}

impl Approval {
    /// Builds an approval from a decision and the later events that refer to it. Fails if the decision held nothing.
    #[doc(hidden)]
    pub fn of(decision: Event, later: &[Event]) -> Result<Self> {
        let Some(mut ballot) = Ballot::opened_by(&decision) else {
            return Err(Error::input(format!(
                "{} is not a held action; `precedent approvals list` shows those that wait",
                decision.id
            )));
        };
        for event in later {
            ballot.follow(event);
        }
        Ok(Self { decision, hold: ballot.hold })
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

    /// Who denied the action and why, if someone did.
    pub(crate) fn denial(&self, trail: &Trail) -> Result<Option<Denial>> {
        if self.hold.closed != Some(ApprovalStatus::Denied) {
            return Ok(None);
        }
        let later = audit::about(trail, &self.decision)?;
        let vote = later.iter().find(|event| Row::kind(*event) == Some(Kind::Denied));
        Ok(vote.map(|vote| Denial { by: vote.actor.clone().unwrap_or_default(), comment: comment_of(vote) }))
    }

    /// Listings are ordered by these three, from the least up.
    fn page_key(&self) -> (&Time, &Tenant, &Seq) {
        (&self.decision.at, &self.decision.tenant, &self.decision.seq)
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
    let mut holds_by_id = BTreeMap::new();
    let mut grants = BTreeMap::new();
    for (mut first, last) in trail.parts_with_approvals(tenant, since)?.0 {
        if holds_by_id.is_empty() && grants.is_empty() {
            // A scan of two columns finds where to start, so that the wider scan reads less.
            let Some(start) = first_expiring_after(trail, tenant, since, first, last)? else { continue };
            first = start;
        }
        trail.rows(tenant, &Query::of(&APPROVAL_COLUMNS).seqs(first, last), |row| {
            if expires_after(row, since) {
                if let Some(ballot) = Ballot::opened_by(row) {
                    holds_by_id.insert(ballot.hold.id.clone(), ballot);
                }
                if let Some(grant) = Grant::made_by(row) {
                    grants.insert(grant.id.clone(), (row.seq(), grant));
                }
            } else if let Some(referenced_id) = row.text(Column::Ref) {
                if let Some(ballot) = holds_by_id.get_mut(referenced_id) {
                    ballot.follow(row);
                }
                // A denial that refers to a standing grant revokes it.
                if row.kind() == Some(Kind::Denied) {
                    grants.remove(referenced_id);
                }
            }
            Ok(true)
        })?;
    }

    let grants_by_seq: BTreeMap<Seq, Grant> = grants.into_values().collect();
    let grants = grants_by_seq.into_values().collect();
    let mut holds: Vec<Hold> = holds_by_id.into_values().map(|ballot| ballot.hold).collect();
    holds.sort_by_key(|hold| hold.seq);
    Ok((holds, grants))
}

/// Whether the event is live, and opens something that expires after `time`.
fn expires_after(row: &BatchRow, time: Time) -> bool {
    row.time(Column::ExpiresAt).is_some_and(|expiry| expiry > time) && !row.is_history()
}

fn first_expiring_after(trail: &Trail, tenant: &Tenant, time: Time, from: Seq, to: Seq) -> Result<Option<Seq>> {
    let query = Query::of(&[Column::ExpiresAt, Column::Detail]).seqs(from, to);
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
    Ok(Listing::of(trail, selection, all)?.approvals)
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
        Self::page(trail, selection, all, None, usize::MAX)
    }

    /// `of`, with only the first `limit` approvals after the cursor. The decisions of later ones are not read.
    pub(crate) fn page(
        trail: &Trail,
        selection: &Selection,
        all: bool,
        after: Option<&PageCursor>,
        limit: usize,
    ) -> Result<Self> {
        let now = now();
        // A hold expires after it was made, so `since` bounds its expiry too.
        let expiring_after = if all { selection.since.map_or(Time(0), |since| since.min(now).minus(1)) } else { now };
        let is_wanted = |approval: &Approval| {
            let is_after_cursor = after.is_none_or(|(at, tenant, seq)| approval.page_key() > (at, tenant, seq));
            is_after_cursor && selection.takes(&approval.decision)
        };
        let mut listing = Self { approvals: Vec::new(), standing_grants: Vec::new() };
        for tenant in selection.tenants(trail)? {
            let (mut holds, grants) = open_since(trail, &tenant, expiring_after)?;
            listing.standing_grants.extend(grants.into_iter().filter(|grant| grant.expires_at > now));
            if !all {
                holds.retain(|hold| matches!(hold.status(now), ApprovalStatus::Pending | ApprovalStatus::Approved));
            }
            listing.approvals.extend(first_approvals(trail, &tenant, &holds, is_wanted, limit)?);
            if listing.approvals.len() > limit {
                listing.keep_first(limit);
            }
        }
        listing.keep_first(limit);
        Ok(listing)
    }

    fn keep_first(&mut self, limit: usize) {
        self.approvals.sort_by(|a, b| a.page_key().cmp(&b.page_key()));
        self.approvals.truncate(limit);
    }
}

/// Reads the holds' decisions in order, until `limit` of them are wanted.
fn first_approvals(
    trail: &Trail,
    tenant: &Tenant,
    holds: &[Hold],
    is_wanted: impl Fn(&Approval) -> bool,
    limit: usize,
) -> Result<Vec<Approval>> {
    let mut approvals = Vec::new();
    for some in holds.chunks(DECISIONS_AT_ONCE) {
        let seqs: Vec<Seq> = some.iter().map(|hold| hold.seq).collect();
        for (decision, hold) in trail.events(tenant, &seqs)?.into_iter().zip(some) {
            let approval = Approval { decision, hold: hold.clone() };
            if is_wanted(&approval) {
                approvals.push(approval);
            }
        }
        if approvals.len() >= limit {
            break;
        }
    }
    Ok(approvals)
}
