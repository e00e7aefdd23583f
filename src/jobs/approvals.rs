//! The human decision on a held action.

use super::{Workspace, audit, selection::Selection};
use crate::domain::{
    Error, Result, Tenant,
    approval::{ApprovalStatus, BY_ADMIN, GRANT_KEYS, Grant, Hold, Person},
    event::{Column, Event, Kind, Row, Seq},
    json,
    message::{Intent, Submission},
    text::{self, quote},
    time::{Span, Time},
};
use crate::storage::{
    log::HOLD_GRACE,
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

    pub(super) fn check_live(&self) -> Result<()> {
        match self.decision.flag("history") {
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
    let is_late =
        |row: &dyn Row| row.time(Column::ExpiresAt).is_some_and(|expiry| expiry > since) && !row.flag("history");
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

/// A comment goes where it can be erased.
fn signed(mut draft: Event, by: &Person, comment: Option<&str>) -> Result<Submission> {
    if by.user.trim().is_empty() || by.user.contains(text::is_invisible) {
        return Err(Error::input("the approver's name is empty or holds an invisible character; give a plain name"));
    }
    by.sign(&mut draft);
    draft.args = comment.map(|comment| format!("{{\"comment\":{}}}", json::quoted(comment)));
    if draft.estimated_bytes() > crate::domain::proposal::BYTES_MAX {
        return Err(Error::input("the comment is past the limit of 256 KiB; shorten it"));
    }
    draft.hash_inputs();
    Ok(Submission::new(Intent::Review, draft))
}

fn withdrawal(grant: &Event) -> Result<Event> {
    if Grant::made_by(grant).is_none() {
        return Err(Error::input(format!("{} is no standing grant", quote(&grant.id))));
    }
    Ok(Event::about(grant, Kind::Denied, now()))
}

impl Workspace {
    /// Records one person's yes or no.
    pub fn review(&self, approval: &Approval, by: &Person, grants: bool, comment: Option<&str>) -> Result<Event> {
        approval.check_live()?;
        // The chainer checks again, but knows less of why a closed approval is closed.
        approval.hold.check_vote(by, grants, now())?;
        let draft = Event::about(&approval.decision, if grants { Kind::Granted } else { Kind::Denied }, now());
        self.submit_one(signed(draft, by, comment)?)?.into_event()
    }

    /// Approves every held action within the scope, for a time.
    pub fn grant_standing(
        &self,
        tenant: &Tenant,
        scope: &BTreeMap<String, String>,
        span: Span,
        by: &Person,
        comment: Option<&str>,
    ) -> Result<Event> {
        let keys = GRANT_KEYS.map(Column::name);
        if let Some(key) = scope.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(Error::input(text::unknown("scope key", key, &keys)));
        }
        if !scope.contains_key("action") && !scope.contains_key("rule") {
            return Err(Error::input("a standing grant needs a scope; name at least an action or a rule"));
        }
        let mut draft = Event::draft(tenant.clone(), Kind::Granted.name(), now());
        draft.expires_at = Some(draft.at.plus(span.0));
        draft.put_detail("scope", scope);
        self.submit_one(Submission { known_tenant_only: true, ..signed(draft, by, comment)? })?.into_event()
    }

    /// Ends a standing grant before its time.
    pub fn withdraw(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        self.submit_one(signed(withdrawal(grant)?, by, comment)?)?.into_event()
    }

    /// Ends anyone's standing grant before its time.
    pub(crate) fn withdraw_as_admin(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        let mut draft = withdrawal(grant)?;
        draft.put_detail(BY_ADMIN, true);
        self.submit_one(signed(draft, by, comment)?)?.into_event()
    }

    /// Records a notice for each approval that has lapsed in the last day. Gives how many.
    pub fn notice_expiries(&self, trail: &Trail) -> Result<usize> {
        let mut batch = Vec::new();
        let mut failure = None;
        // One damaged chain does not hold the others back.
        for tenant in trail.tenants()? {
            match expiry_notices(trail, &tenant) {
                Ok(notices) => batch.extend(notices),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let answers = if batch.is_empty() { Vec::new() } else { self.submit(batch)? };
        failure.map_or(Ok(answers.iter().filter(|answer| answer.error.is_none()).count()), Err)
    }
}

fn expiry_notices(trail: &Trail, tenant: &Tenant) -> Result<Vec<Submission>> {
    let now = now();
    let (holds, _) = open_since(trail, tenant, now.minus(HOLD_GRACE))?;
    let lapsed = holds.iter().filter(|hold| hold.closed.is_none() && hold.expires_at <= now);
    let decisions = trail.events(tenant, &lapsed.map(|hold| hold.seq).collect::<Vec<_>>())?;
    Ok(decisions
        .iter()
        .map(|decision| Submission::new(Intent::Review, Event::about(decision, Kind::Expired, now)))
        .collect())
}
