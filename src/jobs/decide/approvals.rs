//! Records what people say of holds: votes and standing grants. It also records that a hold has expired.

use super::gate::Gate;
use crate::domain::{
    Error, Result, Tenant,
    approval::{GRANT_KEYS, Grant, Person},
    event::{Column, Event, Kind, STORED_BYTES_MAX},
    json,
    message::{Intent, Submission},
    text::{self, quote},
    time::Span,
    view::{Details, Note},
};
use crate::jobs::{
    Stores,
    query::approvals::{Approval, open_since},
};
use crate::storage::{log::HOLD_GRACE, now, trail::Trail};
use std::collections::BTreeMap;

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

    /// The held action with this event id or request id, with the votes that are recorded up to now.
    pub fn find(&self, name: &str) -> Result<Approval> {
        let trail = self.gate.trail()?;
        Approval::find(&trail, None, name)
    }

    /// Records one person's vote, and gives its event: a grant if `grants` is true, and otherwise a denial.
    ///
    /// It is refused if the hold is closed, or if this person may not vote on it.
    pub fn review(&self, approval: &Approval, by: &Person, grants: bool, comment: Option<&str>) -> Result<Event> {
        approval.check_live()?;
        // The chainer checks again, but it forgets closed holds, and so cannot say why one is closed.
        if approval.decision.hold_requirements().is_empty() {
            approval.hold.check_vote(by, grants, now())?;
        } else {
            // Only the chainer has the votes of each policy's approvers apart.
            approval.hold.check_open(now())?;
        }
        let kind = if grants { Kind::Granted } else { Kind::Denied };
        let draft = Event::about(&approval.decision, kind, now());
        self.sign_and_submit(draft, by, comment)
    }

    /// Records a standing grant, which for the time `span` approves the tenant's new holds within `scope`.
    ///
    /// `scope` maps fields of a decision to what they must match. It must have `action` or `rule`.
    pub fn grant_standing(
        &self,
        tenant: &Tenant,
        scope: &BTreeMap<String, String>,
        span: Span,
        by: &Person,
        comment: Option<&str>,
    ) -> Result<Event> {
        check_scope(scope)?;
        let mut draft = Event::draft(tenant.clone(), Kind::Granted.name(), now());
        draft.expires_at = Some(draft.at.plus(span.0));
        draft.note(Note::GrantScope(scope));
        let mut submission = signed_review(draft, by, comment)?;
        submission.known_tenant_only = true;
        self.gate.submit_one(submission)?.into_event()
    }

    /// Ends a standing grant before its time. `grant` is the event that [`grant_standing`](Self::grant_standing) gave.
    pub fn withdraw(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        let draft = withdrawal_of(grant)?;
        self.sign_and_submit(draft, by, comment)
    }

    /// Ends anyone's standing grant before its time.
    pub(crate) fn withdraw_as_admin(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        let mut draft = withdrawal_of(grant)?;
        draft.note(Note::ByAdmin);
        self.sign_and_submit(draft, by, comment)
    }

    /// Records an expiry notice for each hold that has lapsed in the last day, and gives how many it recorded.
    ///
    /// A chain that cannot be read does not hold the others back. Its error is given after their notices are recorded.
    pub fn notice_expiries(&self, trail: &Trail) -> Result<usize> {
        let mut batch = Vec::new();
        let mut first_failure = None;
        for tenant in trail.tenants()? {
            match expiry_notices(trail, &tenant) {
                Ok(notices) => batch.extend(notices),
                Err(error) => {
                    first_failure.get_or_insert(error);
                }
            }
        }
        let answers = if batch.is_empty() { Vec::new() } else { self.gate.submit(batch)? };
        if let Some(failure) = first_failure {
            return Err(failure);
        }
        Ok(answers.iter().filter(|answer| answer.error.is_none()).count())
    }

    fn sign_and_submit(&self, draft: Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        let submission = signed_review(draft, by, comment)?;
        self.gate.submit_one(submission)?.into_event()
    }
}

/// The submission of a draft in a person's name.
fn signed_review(mut draft: Event, by: &Person, comment: Option<&str>) -> Result<Submission> {
    if by.user.trim().is_empty() || by.user.contains(text::is_invisible) {
        return Err(Error::input("the approver's name is empty or holds an invisible character; give a plain name"));
    }
    by.sign(&mut draft);
    // The comment is stored as an input, so that it can be erased.
    draft.args = comment.map(|comment| format!("{{\"comment\":{}}}", json::quoted(comment)));
    if draft.estimated_bytes() > STORED_BYTES_MAX {
        return Err(Error::input("the comment is past the limit of 256 KiB; shorten it"));
    }
    draft.hash_inputs();
    Ok(Submission::new(Intent::Review, draft))
}

fn check_scope(scope: &BTreeMap<String, String>) -> Result<()> {
    let known_keys = GRANT_KEYS.map(Column::name);
    if let Some(key) = scope.keys().find(|key| !known_keys.contains(&key.as_str())) {
        return Err(Error::input(text::unknown("scope key", key, &known_keys)));
    }
    if !scope.contains_key("action") && !scope.contains_key("rule") {
        return Err(Error::input("a standing grant needs a scope; name at least an action or a rule"));
    }
    Ok(())
}

/// The draft that withdraws a standing grant.
fn withdrawal_of(grant: &Event) -> Result<Event> {
    if Grant::made_by(grant).is_none() {
        return Err(Error::input(format!("{} is no standing grant", quote(&grant.id))));
    }
    Ok(Event::about(grant, Kind::Denied, now()))
}

fn expiry_notices(trail: &Trail, tenant: &Tenant) -> Result<Vec<Submission>> {
    let now = now();
    let (holds, _) = open_since(trail, tenant, now.minus(HOLD_GRACE))?;
    let lapsed = holds.iter().filter(|hold| hold.closed.is_none() && hold.expires_at <= now);
    let lapsed_seqs: Vec<_> = lapsed.map(|hold| hold.seq).collect();
    let mut notices = Vec::new();
    for decision in trail.events(tenant, &lapsed_seqs)? {
        let draft = Event::about(&decision, Kind::Expired, now);
        notices.push(Submission::new(Intent::Review, draft));
    }
    Ok(notices)
}
