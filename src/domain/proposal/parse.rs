//! Checks a proposal's JSON, and reads it into the draft of its decision event.

use super::{BYTES_MAX, ESCALATE, FIELDS, Proposal, TOOL_CALL};
use crate::domain::{
    Error, Result, Tenant,
    event::{Cell, Column, Event, Kind, Row, STORED_BYTES_MAX},
    json::{self, Json, Shape},
    text,
    time::Time,
    view::Note,
};
use jiff::tz::TimeZone;
use serde::Deserialize;
use std::borrow::Cow;

/// The limit on names and ids. They are kept short because answers repeat them and the chainer holds them in memory.
pub(super) const NAME_BYTES_MAX: usize = 1024;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// What is known about a proposal from the command, connection or topic that delivered it.
#[derive(Clone, Debug, Default)]
pub struct ParseOptions {
    /// The only tenant that the proposal may name. A proposal that names no tenant belongs to this one.
    pub tenant: Option<Tenant>,
    /// The zone of times that have no offset.
    pub zone: Option<TimeZone>,
}

impl Proposal {
    /// Checks and reads a proposal's JSON.
    #[doc(hidden)]
    pub fn parse(bytes: &[u8], options: &ParseOptions) -> Result<Self> {
        let stored = compact_object(bytes)?;
        Self::read(Json(&stored), options)
    }

    /// Reads a proposal from an object in stored form.
    pub(super) fn read(object: Json, options: &ParseOptions) -> Result<Self> {
        let tenant = options.tenant.clone().unwrap_or_default();
        let mut draft = Event::draft(tenant, Kind::Decided.name(), Time(0));
        let mut is_tool_call = false;
        for (name, value) in object.entries() {
            check_field_is_known(&name)?;
            if value.shape() == Shape::Null {
                continue;
            }
            if name == TOOL_CALL {
                is_tool_call = value.0.parse().map_err(|_| Error::input("`tool_call` must be true or false"))?;
            } else {
                read_field(&mut draft, &name, value, options)?;
            }
        }
        check_required_name(&draft, Column::Agent)?;
        check_required_name(&draft, Column::Action)?;
        if draft.action.as_deref() == Some(ESCALATE) && !is_tool_call {
            draft.kind = Kind::Escalation.name().to_owned();
        }
        copy_routing_arguments(&mut draft);
        Ok(Self(draft))
    }

    /// The tenant of a request that was refused, if that much can be read from it.
    #[doc(hidden)]
    pub fn tenant_of(bytes: &[u8]) -> Option<Tenant> {
        #[derive(Deserialize)]
        struct TenantField {
            tenant: Option<String>,
        }
        // Serde would also read the struct from a list.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        let TenantField { tenant } = serde_json::from_slice(bytes).ok()?;
        match tenant {
            Some(name) => Tenant::parse_unreserved(&name).ok(),
            None => Some(Tenant::default()),
        }
    }

    /// The `id` of a request that was refused, if that much can be read from it.
    #[doc(hidden)]
    pub fn id_of(bytes: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        struct IdField {
            id: String,
        }
        let IdField { id } = serde_json::from_slice(bytes).ok()?;
        if id.len() > NAME_BYTES_MAX {
            return None;
        }
        Some(id)
    }
}

/// The error for a proposal that has more than `BYTES_MAX` bytes.
pub fn too_large() -> Error {
    Error::input(format!(
        "the proposal is too large: the limit is 16 MiB ({BYTES_MAX} bytes); send a digest or a link in place of bulky data"
    ))
}

/// Checks that the bytes are one JSON object within the size limit, and gives its stored form.
pub(super) fn compact_object(bytes: &[u8]) -> Result<String> {
    if bytes.len() > BYTES_MAX {
        return Err(too_large());
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        Error::input(format!("byte {} is not UTF-8; save the text as UTF-8", error.valid_up_to() + 1))
    })?;
    let stored = json::compact(text.trim_start_matches(BYTE_ORDER_MARK))?;
    if Json(&stored).shape() != Shape::Object {
        return Err(Error::input(r#"a proposal is a JSON object, such as {"agent": "a", "action": "mail.send"}"#));
    }
    Ok(stored)
}

fn check_field_is_known(name: &str) -> Result<()> {
    if FIELDS.contains(&name) {
        return Ok(());
    }
    let fix = match text::nearest(name, FIELDS.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "put other data in `args` or `context`".to_owned(),
    };
    Err(Error::input(format!("unknown field {}; {fix}", text::quote(name))))
}

/// Checks one field that is not null, and stores it in the draft.
pub(super) fn read_field(draft: &mut Event, name: &str, value: Json, options: &ParseOptions) -> Result<()> {
    let text = field_text(name, value)?;
    match name {
        "time" => draft.proposed_at = Some(Time::parse(&text, options.zone.as_ref())?),
        "tenant" => draft.tenant = parse_tenant(&text, options)?,
        // A target is part of the event's envelope, which is always stored.
        "target" if text.len() > STORED_BYTES_MAX => {
            return Err(must_be(name, "at most 256 KiB long; put bulky data in `args`"));
        }
        "args" | "context" | "model_output" | "target" => draft.set(name.parse()?, Cell::Text(&text))?,
        _ if text.len() > NAME_BYTES_MAX => {
            return Err(must_be(name, &format!("at most {NAME_BYTES_MAX} bytes long")));
        }
        // An empty id would make every such request a retry of the first.
        "id" if text.is_empty() => draft.request_id = None,
        "id" => draft.request_id = Some(text.into_owned()),
        _ => draft.set(name.parse()?, Cell::Text(&text))?,
    }
    Ok(())
}

/// Checks a field's type. Gives the content of a string, or the JSON text of an object or a number.
fn field_text<'a>(name: &str, value: Json<'a>) -> Result<Cow<'a, str>> {
    match (name, value.shape()) {
        ("args" | "context", Shape::Object) => Ok(Cow::Borrowed(value.0)),
        ("args" | "context", _) => Err(must_be(name, "a JSON object, as in {\"amount\": 5}")),
        ("time" | "id" | "session" | "tenant", Shape::Number) => Ok(Cow::Borrowed(value.0)),
        _ => value.text().ok_or_else(|| must_be(name, "text in double quotes")),
    }
}

fn must_be(field: &str, expected: &str) -> Error {
    Error::input(format!("`{field}` must be {expected}"))
}

fn parse_tenant(name: &str, options: &ParseOptions) -> Result<Tenant> {
    let tenant = Tenant::parse_unreserved(name)?;
    if let Some(only) = &options.tenant
        && *only != tenant
    {
        return Err(Error::input(format!(
            "the proposal names the tenant `{tenant}`, but only `{only}` is taken here; correct `tenant` or leave it out"
        )));
    }
    Ok(tenant)
}

fn check_required_name(draft: &Event, column: Column) -> Result<()> {
    let name = draft.text(column).unwrap_or_default();
    if name.trim().is_empty() {
        return Err(Error::input(format!("`{column}` is missing or empty; every proposal needs one")));
    }
    if let Some(c) = name.chars().find(|c| text::is_invisible(*c)) {
        return Err(Error::input(format!(
            "`{column}` holds the invisible character U+{:04X}, which could hide it from a rule; remove it",
            c as u32
        )));
    }
    Ok(())
}

/// Copies `args.urgent`, and an escalation's `args.category`, into the envelope. Routing reads both, and replay must
/// still find them after the inputs have been erased.
fn copy_routing_arguments(draft: &mut Event) {
    let args = draft.args.as_deref().map_or(Json::NULL, Json);
    if draft.kind() == Some(Kind::Escalation)
        && let Some(category) = args.text_at("category")
        && category.len() <= NAME_BYTES_MAX
    {
        draft.category = Some(category.into_owned());
    }
    if args.get("urgent") == Some(Json("true")) {
        draft.note(Note::Urgent);
    }
}
