//! Records the events that need no decision: receipts, the end of a session, and decisions that were made elsewhere.

use super::gate::Gate;
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Event, Kind, Row},
    json,
    message::{Intent, Submission},
    proposal::{
        self, Proposal,
        message::{attach_digest, check_label},
    },
    submission,
    text::quote,
    view::Note,
};
use crate::storage::now;

const SESSION_NAME_BYTES_MAX: usize = 1024;

/// What a tool gave back. It is stored as the event's `args`, so it can be masked and erased.
pub enum Body {
    None,
    /// JSON, or any other text.
    Text(String),
    /// Only its SHA-256 is kept.
    Digest(Digest),
}

impl Gate {
    /// Records that the decision's action ran. A receipt for one that was blocked is recorded too, as evidence.
    #[doc(hidden)]
    pub fn receipt(&self, decision: &Event, status: &str, body: Body) -> Result<Event> {
        if !Row::kind(decision).is_some_and(Kind::is_decision) {
            return Err(Error::input(format!(
                "{} is {}, not a decision; give the id that the gate answered with",
                decision.id,
                quote(&decision.kind)
            )));
        }
        let mut draft = Event::about(decision, Kind::Receipt, now());
        check_label("the status", status)?;
        draft.note(Note::ReceiptStatus(status));
        self.record(draft, body)
    }

    /// Records how a session ended, or that it was handed to a person.
    #[doc(hidden)]
    pub fn end_session(
        &self,
        tenant: &Tenant,
        session: &str,
        agent: Option<&str>,
        outcome: &str,
        escalated: bool,
        body: Body,
    ) -> Result<Event> {
        if session.is_empty() || session.len() > SESSION_NAME_BYTES_MAX {
            return Err(Error::input("a session's name holds 1 to 1,024 bytes"));
        }
        let kind = if escalated { Kind::SessionEscalated } else { Kind::SessionEnded };
        let mut draft = Event {
            session: Some(session.to_owned()),
            agent: agent.map(str::to_owned),
            ..Event::draft(tenant.clone(), kind.name(), now())
        };
        check_label("the outcome", outcome)?;
        draft.note(Note::StatedOutcome(outcome));
        self.record(draft, body)
    }

    /// Records a decision that something else made. No rule sees it, and no limit counts it.
    #[doc(hidden)]
    pub fn record_external(&self, kind: &str, Proposal(about): Proposal, outcome: Option<&str>) -> Result<Event> {
        if kind.strip_prefix("external.").is_none_or(str::is_empty) {
            return Err(Error::input(format!(
                "the kind {} must start with `external.`, as in external.triage",
                quote(kind)
            )));
        }
        check_label("the kind", kind)?;
        let mut draft = Event { kind: kind.to_owned(), at: now(), recorded_at: now(), ..about };
        if let Some(outcome) = outcome {
            check_label("the outcome", outcome)?;
            draft.note(Note::StatedOutcome(outcome));
        }
        self.record(draft, Body::None)
    }

    /// Appends a draft with a body, under the tenant's masks.
    fn record(&self, mut draft: Event, body: Body) -> Result<Event> {
        attach_body(&mut draft, body);
        self.prepare()?;
        let policy = self.policy_deferring_regexes(&draft.tenant)?;
        submission::withhold_inputs(&policy, &mut draft, &self.request_key()?);
        let mut submission = Submission::new(Intent::Record, draft);
        submission.known_tenant_only = self.refuses_unknown_tenants;
        self.submit_one(submission)?.into_event()
    }
}

/// Puts a body into a draft. A body past the size of a proposal is not even read for its addresses.
fn attach_body(draft: &mut Event, body: Body) {
    match body {
        Body::None => {}
        Body::Digest(digest) => attach_digest(draft, digest),
        Body::Text(text) => {
            let stored = as_json(&text);
            if stored.len() > proposal::BYTES_MAX {
                draft.args = None;
                attach_digest(draft, Digest::of(stored));
            } else {
                draft.args = Some(stored);
            }
        }
    }
}

/// JSON is kept as JSON. Any other text becomes a JSON string, and so does `null`, which would read as no body.
fn as_json(text: &str) -> String {
    match json::compact(text) {
        Ok(compact) if compact != "null" => compact,
        _ => json::quoted(text),
    }
}
