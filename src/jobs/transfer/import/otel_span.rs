//! Reads one OpenTelemetry span by the GenAI conventions, and by those of Google's ADK.

use super::{
    call::{first_of, items_of},
    message::result_value,
};
use crate::domain::{
    digest::Key,
    json::{self, Json, Shape},
};

#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub json: Json<'a>,
    pub resource: Option<Json<'a>>,
}

impl<'a> Span<'a> {
    /// The first of these attributes that the span has, as JSON.
    pub fn attribute(self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| attribute(self.json, name))
    }

    fn of_resource(self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| attribute(self.resource?, name))
    }

    pub fn trace_id(self) -> Option<Json<'a>> {
        first_of(self.json, &["traceId", "trace_id", "context.trace_id"])
    }

    pub fn full_id(self) -> String {
        self.in_trace(first_of(self.json, &["spanId", "span_id", "context.span_id"]))
    }

    pub fn parent(self) -> Option<Key> {
        let id = first_of(self.json, &["parentSpanId", "parent_span_id", "parent_id"])?;
        Some(Key::of(self.in_trace(Some(id))))
    }

    fn in_trace(self, span_id: Option<Json>) -> String {
        let present_ids: Vec<_> = [self.trace_id(), span_id].into_iter().flatten().map(Json::plain).collect();
        present_ids.join("-")
    }

    pub fn start(self) -> Option<Json<'a>> {
        first_of(self.json, &["startTimeUnixNano", "start_time"])
    }

    pub fn end(self) -> Option<Json<'a>> {
        first_of(self.json, &["endTimeUnixNano", "end_time"])
    }

    pub fn is_tool_call(self) -> bool {
        match self.attribute(&["gen_ai.operation.name"]) {
            Some(operation) => operation == "\"execute_tool\"",
            None => tool_in_span_name(self.json).is_some(),
        }
    }

    pub fn tool(self) -> Option<String> {
        self.attribute(&["gen_ai.tool.name"]).or_else(|| tool_in_span_name(self.json))
    }

    pub fn agent(self) -> Option<String> {
        self.attribute(&["gen_ai.agent.name"]).or_else(|| self.of_resource(&["service.name"]))
    }

    pub fn session(self) -> Option<String> {
        self.attribute(&["gen_ai.conversation.id"]).or_else(|| self.trace_id().map(|Json(id)| id.to_owned()))
    }

    pub fn environment(self) -> Option<String> {
        self.of_resource(&["deployment.environment.name", "deployment.environment"])
    }

    pub fn has_failed(self) -> bool {
        let code = first_of(self.json, &["status.code", "status.status_code"]).map(Json::plain).unwrap_or_default();
        code == "2" || code.ends_with("ERROR") || self.attribute(&["error.type"]).is_some()
    }

    /// The text of the user's latest turn among the messages that a model was given.
    pub fn latest_prompt(self) -> Option<String> {
        let given = result_value(Json(&self.attribute(&["gen_ai.input.messages", "gcp.vertex.agent.llm_request"])?));
        let messages = Json(&given).at("contents").unwrap_or(Json(&given));
        let turns = messages.items().filter(|message| message.text_at("role").as_deref() == Some("user"));
        let texts = turns.map(|turn| {
            let parts =
                items_of(turn.at("parts")).filter(|part| part.text_at("type").is_none_or(|kind| kind == "text"));
            parts.filter_map(|part| first_of(part, &["content", "text"])?.text()).collect::<Vec<_>>().join("\n")
        });
        texts.filter(|text| !text.is_empty()).last()
    }
}

/// The tool that a span called `execute_tool NAME` ran, as JSON text.
fn tool_in_span_name(span: Json) -> Option<String> {
    let name = span.text_at("name")?;
    name.strip_prefix("execute_tool ").map(json::quoted)
}

/// An attribute of a span or a resource, as plain JSON text. Attributes come as a map, or as OTLP's list of keys and
/// typed values. A null value is taken to be absent.
fn attribute(owner: Json, name: &str) -> Option<String> {
    let attributes = owner.at("attributes")?;
    if attributes.shape() == Shape::Object {
        let value = attributes.get(name).filter(|value| value.shape() != Shape::Null)?;
        return Some(value.0.to_owned());
    }
    let entry = attributes.items().find(|entry| entry.text_at("key").as_deref() == Some(name))?;
    let mut plain = String::new();
    write_untyped(entry.at("value")?, &mut plain);
    (plain != "null").then_some(plain)
}

/// Writes one of OTLP's typed values, such as `{"intValue":"7"}`, as plain JSON.
fn write_untyped(typed: Json, out: &mut String) {
    let Some((type_name, value)) = typed.entries().next() else {
        out.push_str("null");
        return;
    };
    match &*type_name {
        "arrayValue" => json::write_list(out, items_of(value.at("values")), write_untyped),
        "kvlistValue" => {
            let members = items_of(value.at("values")).filter_map(|entry| entry.text_at("key").zip(entry.at("value")));
            json::write_object(out, members, write_untyped);
        }
        // OTLP writes a 64-bit integer as text.
        "intValue" if value.plain().parse::<i64>().is_ok() => out.push_str(&value.plain()),
        _ => out.push_str(value.0),
    }
}
