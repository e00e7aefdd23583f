//! Reads a proposal into the draft of its decision event.

pub use crate::compat::types::domain_proposal::*;

use super::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Cell, Column, Event, Kind, Row, SUBJECT},
    json::{self, Json, Shape},
    text,
    time::Time,
    view::Note,
};
use jiff::tz::TimeZone;

pub const BYTES_MAX: usize = 256 * 1024;

/// The action by which an agent asks for a person's attention.
pub const ESCALATE: &str = "escalate";

/// The field that says that the action runs a tool. Such a proposal meets the rules, whatever the tool is called.
pub(crate) const TOOL_CALL: &str = "tool_call";

pub const FIELDS: &[&str] = &[
    "id",
    "tenant",
    "agent",
    "model",
    "on_behalf_of",
    "session",
    "action",
    "target",
    "environment",
    "project",
    "args",
    "context",
    "model_output",
    "time",
    TOOL_CALL,
];

/// What the door that a proposal came through knows about it.
#[derive(Clone, Debug, Default)]
pub struct ParseOptions {
    /// The only tenant that this door serves.
    pub tenant: Option<Tenant>,
    /// The zone of times that name none.
    pub zone: Option<TimeZone>,
}

/// A valid proposal, unmasked.
#[derive(Clone, Debug)]
pub struct Proposal(pub Event);

impl Proposal {
    pub fn parse(bytes: &[u8], parse_options: &ParseOptions) -> Result<Self> {
        if bytes.len() > BYTES_MAX {
            return Err(too_large());
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            Error::input(format!("byte {} is not UTF-8; save the text as UTF-8", error.valid_up_to() + 1))
        })?;
        let stored = json::compact(text.trim_start_matches('\u{feff}'))?;
        if Json(&stored).shape() != Shape::Object {
            return Err(Error::input(r#"a proposal is a JSON object, such as {"agent": "a", "action": "mail.send"}"#));
        }
        let mut event = Event::draft(parse_options.tenant.clone().unwrap_or_default(), Kind::Decided.name(), Time(0));
        let mut is_tool_call = false;
        for (name, value) in Json(&stored).entries() {
            if !FIELDS.contains(&&*name) {
                let fix = match text::nearest(&name, FIELDS.iter().copied()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "put other data in `args` or `context`".to_owned(),
                };
                return Err(Error::input(format!("unknown field {}; {fix}", text::quote(&name))));
            }
            if value.shape() == Shape::Null {
                continue;
            }
            if name == TOOL_CALL {
                is_tool_call = value.0.parse().map_err(|_| Error::input("`tool_call` must be true or false"))?;
            } else {
                read_field(&mut event, &name, value, parse_options)?;
            }
        }
        for column in [Column::Agent, Column::Action] {
            let name = event.text(column).filter(|name| !name.trim().is_empty());
            let name =
                name.ok_or_else(|| Error::input(format!("`{column}` is missing or empty; every proposal needs one")))?;
            if let Some(c) = name.chars().find(|c| text::is_invisible(*c)) {
                return Err(Error::input(format!(
                    "`{column}` holds the invisible character U+{:04X}, which could hide it from a rule; remove it",
                    c as u32
                )));
            }
        }
        let args = event.args.as_deref().map_or(Json::NULL, Json);
        let urgent = args.get("urgent") == Some(Json("true"));
        // Routing reads these two, so they go where no erasure takes them from replay.
        if event.action.as_deref() == Some(ESCALATE) && !is_tool_call {
            event.category = args.text_at("category").filter(|name| name.len() <= NAME_BYTES_MAX).map(Into::into);
            event.kind = Kind::Escalation.name().to_owned();
        }
        if urgent {
            event.note(Note::Urgent);
        }
        Ok(Self(event))
    }

    /// The tenant of a request that was refused, if that much can be read from it.
    pub fn tenant_of(bytes: &[u8]) -> Option<Tenant> {
        #[derive(serde::Deserialize)]
        struct Named {
            tenant: Option<String>,
        }
        let object = bytes.trim_ascii_start().starts_with(b"{").then_some(bytes)?;
        let named: Named = serde_json::from_slice(object).ok()?;
        named.tenant.map_or(Some(Tenant::default()), |name| Tenant::parse_unreserved(&name).ok())
    }

    /// The `id` of a request that was refused, if that much can be read from it.
    pub fn id_of(bytes: &[u8]) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Named {
            id: String,
        }
        serde_json::from_slice::<Named>(bytes).ok().map(|named| named.id).filter(|id| id.len() <= NAME_BYTES_MAX)
    }

    /// SHA-256 of the proposal less `id` and `time`, with its tenant, keys sorted and digits as sent.
    pub fn digest(&self) -> Digest {
        use Column::*;
        let columns = [
            Action,
            Agent,
            Args,
            Context,
            Environment,
            Model,
            ModelOutput,
            OnBehalfOf,
            Project,
            Session,
            Target,
            Tenant,
        ];
        let mut out = String::with_capacity(self.0.estimated_bytes());
        json::write_object(&mut out, members(&self.0, columns), |member, out| match member {
            Member::Json(value) => value.write_sorted(out),
            Member::Text(text) => json::write_text(out, text),
        });
        Digest::of(out)
    }

    /// The proposal that a recorded decision was about, as JSON, without `id` and `time`.
    pub fn text_of(decision: &impl Row) -> String {
        let columns =
            [Column::Tenant].into_iter().chain(SUBJECT).chain([Column::Args, Column::Context, Column::ModelOutput]);
        let mut out = String::new();
        json::write_object(&mut out, members(decision, columns), |member, out| match member {
            Member::Json(value) => out.push_str(value.0),
            Member::Text(text) => json::write_text(out, text),
        });
        out
    }
}

/// The value of one field of a proposal.
enum Member<'a> {
    Json(Json<'a>),
    Text(&'a str),
}

/// The fields of a proposal that are present, followed by `tool_call` where that changes its meaning.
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

/// The `tool_call` field for a proposal that runs the tool `action`, which is given as JSON. It is left out where it
/// would change nothing, so that a server which does not know the field still takes every other call.
pub(crate) fn tool_call_field(action: Option<Json>) -> (&'static str, Option<Json<'static>>) {
    let looks_like_escalation = action.and_then(Json::text).is_some_and(|name| name == ESCALATE);
    (TOOL_CALL, looks_like_escalation.then_some(Json("true")))
}

/// Names are repeated in answers and held in the chainer's memory.
const NAME_BYTES_MAX: usize = 1024;

pub fn too_large() -> Error {
    Error::input(format!(
        "the proposal is too large: the limit is 256 KiB ({BYTES_MAX} bytes); send a digest or a link in place of bulky data"
    ))
}

fn read_field(event: &mut Event, name: &str, value: Json, parse_options: &ParseOptions) -> Result<()> {
    let wrong = |want: &str| Error::input(format!("`{name}` must be {want}"));
    let text = match (name, value.shape()) {
        ("args" | "context", Shape::Object) | ("time" | "id" | "session" | "tenant", Shape::Number) => value.0.into(),
        ("args" | "context", _) => return Err(wrong("a JSON object, as in {\"amount\": 5}")),
        _ => value.text().ok_or_else(|| wrong("text in double quotes"))?,
    };
    match name {
        "time" => event.proposed_at = Some(Time::parse(&text, parse_options.zone.as_ref())?),
        "tenant" => {
            event.tenant = Tenant::parse_unreserved(&text)?;
            if let Some(bound) = parse_options.tenant.as_ref().filter(|bound| **bound != event.tenant) {
                return Err(Error::input(format!(
                    "the proposal names the tenant `{}`, but only `{bound}` is taken here; correct `tenant` or leave it out",
                    event.tenant
                )));
            }
        }
        "args" | "context" | "model_output" | "target" => event.set(name.parse()?, Cell::Text(&text))?,
        _ if text.len() > NAME_BYTES_MAX => return Err(wrong(&format!("at most {NAME_BYTES_MAX} bytes long"))),
        // An empty id would make every such request a retry of the first.
        "id" => event.request_id = Some(text.into_owned()).filter(|id| !id.is_empty()),
        _ => event.set(name.parse()?, Cell::Text(&text))?,
    }
    Ok(())
}
