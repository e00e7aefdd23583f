//! Messages: what an agent says besides proposals. A record with a `kind` is one.
//!
//! A message takes the same way to the chainer as a proposal, so it is read into a `Proposal` too. Its draft has the
//! kind of the event that will record it.

use super::{
    Proposal,
    parse::{self, NAME_BYTES_MAX, ParseOptions},
};
use crate::domain::{
    Error, Result,
    decision::Cause,
    digest::{Digest, Key},
    event::{Column, Event, Kind, LaterKind, Row},
    json::{self, Json, Shape},
    named_enum, text,
    time::Time,
    view::{Details, Note},
};
use std::borrow::Cow;

const LABEL_BYTES_MAX: usize = 200;

named_enum! {
    MessageKind, "kind" {
        Prompt = "prompt",
        Receipt = "receipt",
        Release = "release",
        Session = "session",
    }
}

impl MessageKind {
    /// The kind of message that an event of this kind records, if a message can.
    pub(crate) fn of(event: &impl Row) -> Option<Self> {
        match event.kind() {
            Some(Kind::Receipt) => Some(Self::Receipt),
            Some(Kind::Released) => Some(Self::Release),
            Some(Kind::SessionEnded) => Some(Self::Session),
            Some(_) => None,
            None => (LaterKind::of(event) == Some(LaterKind::Prompt)).then_some(Self::Prompt),
        }
    }

    fn event_kind(self) -> &'static str {
        match self {
            Self::Prompt => LaterKind::Prompt.name(),
            Self::Receipt => Kind::Receipt.name(),
            Self::Release => Kind::Released.name(),
            Self::Session => Kind::SessionEnded.name(),
        }
    }

    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Prompt => &["kind", "id", "tenant", "time", "agent", "session", "text"],
            Self::Receipt => {
                &["kind", "id", "tenant", "time", "agent", "session", "decision", "status", "result", "digest"]
            }
            Self::Release => &["kind", "id", "tenant", "time", "decision", "proposal"],
            Self::Session => &["kind", "id", "tenant", "time", "agent", "session", "outcome"],
        }
    }
}

/// The id by which a retry of this request is known. Each kind of message has ids of its own, so that an agent can give
/// a receipt the id of its proposal.
pub(crate) fn retry_id(event: &impl Row) -> Option<Cow<'_, str>> {
    let Some(kind) = MessageKind::of(event) else { return event.text(Column::RequestId).map(Cow::Borrowed) };
    let id = match kind {
        MessageKind::Release => event.message_id()?,
        _ => Cow::Borrowed(event.text(Column::RequestId)?),
    };
    Some(Cow::Owned(id_of_kind(kind, &id)))
}

/// The kind is padded until the result is longer than an id may be, so that no proposal's id can equal it.
pub(crate) fn id_of_kind(kind: MessageKind, id: &str) -> String {
    format!("{kind:NAME_BYTES_MAX$}{id}", kind = kind.name())
}

/// The key under which a message's answer is remembered.
pub(crate) fn retry_key(event: &impl Row) -> Option<Key> {
    retry_id(event).map(|id| Key::of(&*id))
}

/// The name by which a draft refers to its decision, if the decision is still to be found.
pub(crate) fn unresolved_name(draft: &Event) -> Option<&str> {
    let name = draft.r#ref.as_deref()?;
    let refers_by_name = matches!(MessageKind::of(draft), Some(MessageKind::Receipt | MessageKind::Release));
    (refers_by_name && draft.about_seq().is_none()).then_some(name)
}

/// The `id` that the sender gave its request.
pub(crate) fn senders_id(draft: &Event) -> Option<String> {
    match MessageKind::of(draft) {
        Some(MessageKind::Release) => draft.message_id().map(Cow::into_owned),
        _ => draft.request_id.clone(),
    }
}

/// A release is recorded with the `request_id` of its hold, so its own id is kept apart too.
pub(crate) fn set_senders_id(draft: &mut Event, id: String) {
    if MessageKind::of(&*draft) == Some(MessageKind::Release) {
        draft.note(Note::MessageId(&id));
    }
    draft.request_id = Some(id);
}

/// Ties a draft to the decision that it names. The draft is left as it is, and so refused, if it states another agent
/// or session than the decision has.
pub(crate) fn resolve(draft: &mut Event, decision: &Event) {
    let agrees = |column| draft.text(column).is_none_or(|stated| decision.text(column) == Some(stated));
    if !agrees(Column::Agent) || !agrees(Column::Session) {
        return;
    }
    if MessageKind::of(draft) == Some(MessageKind::Release) {
        // A release keeps the fields of the proposal that it presents, which must prove to be the approved one.
        draft.r#ref = Some(decision.id.clone());
        draft.request_id = decision.request_id.clone();
        draft.note(Note::AboutSeq(decision.seq));
    } else {
        draft.refer_to(decision);
    }
}

impl Proposal {
    /// Checks and reads a message, or a proposal if the record has no `kind`.
    pub(crate) fn parse_message(bytes: &[u8], options: &ParseOptions) -> Result<Self> {
        let stored = parse::compact_object(bytes)?;
        let record = Json(&stored);
        let Some(kind) = member(record, "kind") else { return Self::read(record, options) };
        let kind: MessageKind = kind.plain().parse()?;
        let mut draft = read_envelope(kind, record, options)?;
        match kind {
            MessageKind::Prompt => read_prompt(record, &mut draft)?,
            MessageKind::Receipt => read_receipt(record, &mut draft)?,
            MessageKind::Release => draft = read_release(record, draft, options)?,
            MessageKind::Session => read_session_end(record, &mut draft)?,
        }
        Ok(Self(draft))
    }
}

/// Reads the fields that a message has in common with a proposal.
fn read_envelope(kind: MessageKind, record: Json, options: &ParseOptions) -> Result<Event> {
    let tenant = options.tenant.clone().unwrap_or_default();
    let mut draft = Event::draft(tenant, kind.event_kind(), Time(0));
    for (name, value) in record.entries() {
        if !kind.fields().contains(&&*name) {
            return Err(Error::input(text::unknown(&format!("field of a {kind}"), &name, kind.fields())));
        }
        let is_common = matches!(&*name, "id" | "tenant" | "time" | "agent" | "session");
        if is_common && value.shape() != Shape::Null {
            parse::read_field(&mut draft, &name, value, options)?;
        }
    }
    Ok(draft)
}

fn read_prompt(record: Json, draft: &mut Event) -> Result<()> {
    check_name(draft, Column::Agent)?;
    check_name(draft, Column::Session)?;
    let text = required_text(record, "text")?;
    draft.args = Some(format!("{{\"text\":{}}}", json::quoted(&text)));
    Ok(())
}

fn read_receipt(record: Json, draft: &mut Event) -> Result<()> {
    draft.r#ref = Some(decision_name(record)?);
    let status = if member(record, "status").is_some() { required_text(record, "status")? } else { "ok".into() };
    check_label("`status`", &status)?;
    draft.note(Note::ReceiptStatus(&status));
    draft.args = member(record, "result").map(|result| result.0.to_owned());
    if member(record, "digest").is_some() {
        if draft.args.is_some() {
            return Err(Error::input("give `result` or `digest`, not both"));
        }
        let digest = required_text(record, "digest")?.parse().map_err(|error: Error| error.at("`digest`"))?;
        attach_digest(draft, digest);
    }
    Ok(())
}

/// The draft of a release is that of the proposal which it presents.
fn read_release(record: Json, envelope: Event, options: &ParseOptions) -> Result<Event> {
    let name = decision_name(record)?;
    let Some(presented) = member(record, "proposal").filter(|value| value.shape() == Shape::Object) else {
        return Err(Error::input("`proposal` must be the proposal that was approved, as a JSON object"));
    };
    let options = ParseOptions { tenant: Some(envelope.tenant), zone: options.zone.clone() };
    let Proposal(mut draft) = Proposal::read(presented, &options).map_err(|error| error.at("in `proposal`"))?;
    draft.kind = envelope.kind;
    draft.request_id = None;
    if let Some(id) = envelope.request_id {
        set_senders_id(&mut draft, id);
    }
    draft.proposed_at = envelope.proposed_at;
    draft.r#ref = Some(name);
    Ok(draft)
}

fn read_session_end(record: Json, draft: &mut Event) -> Result<()> {
    check_name(draft, Column::Session)?;
    if draft.agent.is_some() {
        check_name(draft, Column::Agent)?;
    }
    let outcome = required_text(record, "outcome")?;
    check_label("`outcome`", &outcome)?;
    draft.note(Note::StatedOutcome(&outcome));
    Ok(())
}

/// A member that is present and not null.
fn member<'a>(record: Json<'a>, name: &str) -> Option<Json<'a>> {
    record.get(name).filter(|value| value.shape() != Shape::Null)
}

fn required_text<'a>(record: Json<'a>, name: &str) -> Result<Cow<'a, str>> {
    let Some(value) = member(record, name) else {
        return Err(Error::input(format!("`{name}` is missing; this kind of message needs it")));
    };
    value.text().ok_or_else(|| Error::input(format!("`{name}` must be text in double quotes")))
}

/// A proposal's `id` may be a number, so `decision` may be one too.
fn decision_name(record: Json) -> Result<String> {
    let name = match member(record, "decision") {
        Some(number) if number.shape() == Shape::Number => Cow::Borrowed(number.0),
        _ => required_text(record, "decision")?,
    };
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(Error::input("`decision` must be the proposal's `id`, or the id of its event"));
    }
    Ok(name.into_owned())
}

fn check_name(draft: &Event, column: Column) -> Result<()> {
    let name = draft.text(column).unwrap_or_default();
    if name.trim().is_empty() || (column == Column::Agent && name.contains(text::is_invisible)) {
        return Err(Error::input(format!("`{column}` must be a visible name; this kind of message needs one")));
    }
    Ok(())
}

/// Checks a short text that goes into the envelope, where it cannot be erased.
pub(crate) fn check_label(what: &str, label: &str) -> Result<()> {
    if label.trim().is_empty() || label.len() > LABEL_BYTES_MAX || label.contains(text::is_invisible) {
        return Err(Error::input(format!("{what} must be 1 to 200 visible characters; put longer text in the body")));
    }
    Ok(())
}

/// Records only the digest of a body.
pub(crate) fn attach_digest(draft: &mut Event, digest: Digest) {
    draft.payload_hash = Some(digest.to_string());
    draft.withheld = Some([("args".to_owned(), Cause::NotStored.to_string())].into());
}
