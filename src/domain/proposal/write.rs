//! Writes a proposal as JSON, to hash it or to show it again.

use super::{ESCALATE, Proposal, TOOL_CALL, message::MessageKind};
use crate::domain::{
    digest::Digest,
    event::{Column, Event, Kind, Row, SUBJECT},
    json::{self, Json},
    view::Details,
};

/// The fields that a proposal's digest covers, sorted by name.
const DIGEST_COLUMNS: [Column; 12] = [
    Column::Action,
    Column::Agent,
    Column::Args,
    Column::Context,
    Column::Environment,
    Column::Model,
    Column::ModelOutput,
    Column::OnBehalfOf,
    Column::Project,
    Column::Session,
    Column::Target,
    Column::Tenant,
];

impl Proposal {
    /// The SHA-256 of the proposal as JSON, with sorted keys and with digits as they were sent. The JSON always has
    /// the tenant, and never has `id` or `time`.
    #[doc(hidden)]
    pub fn digest(&self) -> Digest {
        let Self(draft) = self;
        if MessageKind::of(draft).is_some_and(|kind| kind != MessageKind::Release) {
            return message_digest(draft);
        }
        let mut out = String::with_capacity(draft.estimated_bytes());
        json::write_object(&mut out, members(draft, DIGEST_COLUMNS), |member, out| match member {
            Member::Json(value) => value.write_sorted(out),
            Member::Text(text) => json::write_text(out, text),
        });
        Digest::of(out)
    }

    /// The proposal that a recorded decision was about, as JSON, without `id` and `time`.
    #[doc(hidden)]
    pub fn text_of(decision: &impl Row) -> String {
        let inputs = [Column::Args, Column::Context, Column::ModelOutput];
        let columns = [Column::Tenant].into_iter().chain(SUBJECT).chain(inputs);
        let mut out = String::new();
        json::write_object(&mut out, members(decision, columns), |member, out| match member {
            Member::Json(value) => out.push_str(value.0),
            Member::Text(text) => json::write_text(out, text),
        });
        out
    }
}

/// The digest of all that a message says, apart from its `id` and its `time`.
fn message_digest(draft: &Event) -> Digest {
    let mut args = String::new();
    draft.args.as_deref().map_or(Json::NULL, Json).write_sorted(&mut args);
    let label = draft.receipt_status().or_else(|| draft.stated_outcome());
    let Event { kind, tenant, agent, session, r#ref, payload_hash, .. } = draft;
    let content = serde_json::json!([kind, tenant, agent, session, r#ref, label, payload_hash, args]);
    Digest::of(content.to_string())
}

/// The value of one field of a proposal.
enum Member<'a> {
    Json(Json<'a>),
    Text(&'a str),
}

/// Those of the columns that the event has, followed by `tool_call` where that changes the proposal's meaning.
fn members(event: &impl Row, columns: impl IntoIterator<Item = Column>) -> Vec<(&'static str, Member<'_>)> {
    let mut members = Vec::new();
    for column in columns {
        let Some(value) = event.text(column) else { continue };
        let member = match column {
            Column::Args | Column::Context => Member::Json(Json(value)),
            _ => Member::Text(value),
        };
        members.push((column.name(), member));
    }
    if event.text(Column::Action) == Some(ESCALATE) && event.kind() != Some(Kind::Escalation) {
        members.push((TOOL_CALL, Member::Json(Json("true"))));
    }
    members
}

/// The name and value of the `tool_call` field, for a proposal that runs the tool `action`.
///
/// The value is `None` where the field would change nothing. A server that does not know the field then still accepts
/// the calls of all other tools.
pub(crate) fn tool_call_field(action: Option<Json>) -> (&'static str, Option<Json<'static>>) {
    let tool_name = action.and_then(Json::text);
    let looks_like_escalation = tool_name.as_deref() == Some(ESCALATE);
    (TOOL_CALL, looks_like_escalation.then_some(Json("true")))
}
