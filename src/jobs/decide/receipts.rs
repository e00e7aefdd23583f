//! What happened next: receipts, a session's outcome, and decisions that were made elsewhere.

use super::gate::Gate;
use crate::domain::{
    Error, Result, Tenant,
    decision::Cause,
    digest::Digest,
    event::{Event, Kind, Row},
    json,
    message::{Intent, Submission},
    proposal::{self, Proposal},
    text::{self, quote},
    view::Note,
};
use crate::storage::now;

/// What a tool gave back.
pub enum Body {
    None,
    /// JSON, or any other text.
    Text(String),
    /// Only its SHA-256 is kept.
    Digest(Digest),
}

/// A word that goes into the envelope, where it cannot be erased.
fn label(what: &str, word: &str) -> Result<String> {
    match !word.trim().is_empty() && word.len() <= 200 && !word.contains(text::is_invisible) {
        true => Ok(word.to_owned()),
        false => Err(Error::input(format!("{what} must be 1 to 200 visible characters; put longer text in the body"))),
    }
}

impl Gate {
    /// Appends a draft with a body, under the tenant's masks. A body past the size limit is kept as its digest.
    fn record(&self, mut draft: Event, body: Body) -> Result<Event> {
        let stored = |text: &str| {
            json::compact(text).ok().filter(|stored| stored != "null").unwrap_or_else(|| json::quoted(text))
        };
        let digest = match body {
            Body::None => None,
            Body::Text(text) => draft
                .args
                .insert(stored(&text))
                .len()
                .gt(&proposal::BYTES_MAX)
                .then(|| Digest::of(draft.args.take().unwrap_or_default())),
            Body::Digest(digest) => Some(digest),
        };
        if let Some(digest) = digest {
            draft.payload_hash = Some(digest.to_string());
            draft.withheld = Some([("args".to_owned(), Cause::NotStored.to_string())].into());
        }
        self.prepare()?;
        self.policy(&draft.tenant)?.withhold(&mut draft);
        self.submit_one(Submission {
            known_tenant_only: self.refuses_unknown_tenants,
            ..Submission::new(Intent::Record, draft)
        })?
        .into_event()
    }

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
        draft.note(Note::ReceiptStatus(&label("the status", status)?));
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
        if session.is_empty() || session.len() > 1024 {
            return Err(Error::input("a session's name holds 1 to 1,024 bytes"));
        }
        let kind = if escalated { Kind::SessionEscalated } else { Kind::SessionEnded };
        let mut draft = Event {
            session: Some(session.to_owned()),
            agent: agent.map(str::to_owned),
            ..Event::draft(tenant.clone(), kind.name(), now())
        };
        draft.note(Note::StatedOutcome(&label("the outcome", outcome)?));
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
        let mut draft = Event { kind: label("the kind", kind)?, at: now(), recorded_at: now(), ..about };
        if let Some(outcome) = outcome {
            draft.note(Note::StatedOutcome(&label("the outcome", outcome)?));
        }
        self.record(draft, Body::None)
    }
}
