//! Imports OpenTelemetry GenAI `execute_tool` spans, from OTLP JSON, Tempo's export or flat spans.

use super::{
    call::{Call, first_of, items_of},
    emitter::Emitter,
};
use crate::domain::{
    Result,
    json::{self, Json, Shape},
};

pub(super) fn import(emitter: &mut Emitter, record: Json) -> Result<()> {
    let Some(batches) = first_of(record, &["resourceSpans", "batches"]) else {
        return import_span(emitter, record, record.at("resource"));
    };
    for batch in batches.items() {
        let resource = batch.at("resource");
        for scope in items_of(first_of(batch, &["scopeSpans", "instrumentationLibrarySpans"])) {
            for span in items_of(scope.at("spans")) {
                import_span(emitter, span, resource)?;
            }
        }
    }
    Ok(())
}

fn import_span(emitter: &mut Emitter, span: Json, resource: Option<Json>) -> Result<()> {
    let of_span = |name| attribute(span, name);
    let of_resource = |name| attribute(resource?, name);
    let tool_in_name = tool_in_span_name(span);
    let is_tool_call = match of_span("gen_ai.operation.name") {
        Some(operation) => operation == "\"execute_tool\"",
        None => tool_in_name.is_some(),
    };
    if !is_tool_call {
        return Ok(());
    }

    let trace_id = first_of(span, &["traceId", "trace_id", "context.trace_id"]);
    let span_id = first_of(span, &["spanId", "span_id", "context.span_id"]);
    let present_ids: Vec<_> = [trace_id, span_id].into_iter().flatten().map(Json::plain).collect();
    let full_span_id = present_ids.join("-");
    let id = match of_span("gen_ai.tool.call.id") {
        Some(call_id) => emitter.unique_id(&Json(&call_id).plain(), &full_span_id),
        None => full_span_id,
    };
    let agent = of_span("gen_ai.agent.name").or_else(|| of_resource("service.name"));
    let session = of_span("gen_ai.conversation.id").or_else(|| trace_id.map(|Json(id)| id.to_owned()));
    let environment = of_resource("deployment.environment.name").or_else(|| of_resource("deployment.environment"));
    let args = of_span("gen_ai.tool.call.arguments").or_else(|| of_span("gcp.vertex.agent.tool_call_args"));

    let mut call = Call::default();
    call.set_raw("action", of_span("gen_ai.tool.name").or(tool_in_name));
    call.set_raw("agent", agent);
    call.set_raw("session", session);
    call.set_raw("model", of_span("gen_ai.request.model"));
    call.set_raw("environment", environment);
    call.set_text("id", &id);
    call.set("time", first_of(span, &["startTimeUnixNano", "start_time"]));
    call.set_args(args.as_deref().map(Json));
    emitter.emit(call)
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
