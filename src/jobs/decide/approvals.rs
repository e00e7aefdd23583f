//! The human decision on a held action.

use super::gate::Gate;
use crate::domain::{
    Error, Result, Tenant,
    approval::{GRANT_KEYS, Grant, Person},
    event::{Column, Event, Kind},
    json,
    message::{Intent, Submission},
    text::{self, quote},
    time::Span,
    view::Note,
};
use crate::jobs::{
    Stores,
    query::approvals::{Approval, open_since},
};
use crate::storage::{log::HOLD_GRACE, now, trail::Trail};
use std::collections::BTreeMap;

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

/// Records what people say of held actions, and releases the approved ones.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) gate: Gate,
}

impl Approvals {
    #[doc(hidden)]
    pub fn new(stores: &Stores) -> Self {
        Self::of(&Gate::new(stores))
    }

    /// The approvals of the actions that this gate holds.
    pub fn of(gate: &Gate) -> Self {
        Self { gate: gate.clone() }
    }

    /// The held action with this event id or request id, and where it stands now.
    pub fn find(&self, name: &str) -> Result<Approval> {
        Approval::find(&self.gate.trail()?, None, name)
    }

    /// Records one person's yes or no.
    pub fn review(&self, approval: &Approval, by: &Person, grants: bool, comment: Option<&str>) -> Result<Event> {
        approval.check_live()?;
        // The chainer checks again, but knows less of why a closed approval is closed.
        approval.hold.check_vote(by, grants, now())?;
        let draft = Event::about(&approval.decision, if grants { Kind::Granted } else { Kind::Denied }, now());
        self.gate.submit_one(signed(draft, by, comment)?)?.into_event()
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
        draft.note(Note::GrantScope(scope));
        self.gate.submit_one(Submission { known_tenant_only: true, ..signed(draft, by, comment)? })?.into_event()
    }

    /// Ends a standing grant before its time.
    pub fn withdraw(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        self.gate.submit_one(signed(withdrawal(grant)?, by, comment)?)?.into_event()
    }

    /// Ends anyone's standing grant before its time.
    pub(crate) fn withdraw_as_admin(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        let mut draft = withdrawal(grant)?;
        draft.note(Note::ByAdmin);
        self.gate.submit_one(signed(draft, by, comment)?)?.into_event()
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
        let answers = if batch.is_empty() { Vec::new() } else { self.gate.submit(batch)? };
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
