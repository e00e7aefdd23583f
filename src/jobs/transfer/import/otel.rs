//! OpenTelemetry GenAI `execute_tool` spans: OTLP JSON, Tempo's export, or flat spans.

use super::{Call, Reader};
use crate::domain::{
    Result,
    json::{self, Json, Shape},
};

pub(super) fn read(reader: &mut Reader, record: Json) -> Result<()> {
    let Some(resources) = record.at("resourceSpans").or(record.at("batches")) else {
        return span(reader, record, record.at("resource"));
    };
    for resource in resources.items() {
        let scopes =
            resource.at("scopeSpans").or(resource.at("instrumentationLibrarySpans")).into_iter().flat_map(Json::items);
        scopes
            .filter_map(|scope| scope.at("spans"))
            .flat_map(Json::items)
            .try_for_each(|each| span(reader, each, resource.at("resource")))?;
    }
    Ok(())
}

/// An attribute as plain JSON, from a map or from OTLP's list of keys and typed values.
fn attribute(owner: Option<Json>, name: &str) -> Option<String> {
    let attributes = owner?.at("attributes")?;
    if attributes.shape() == Shape::Object {
        return attributes.get(name).filter(|value| value.shape() != Shape::Null).map(|value| value.0.to_owned());
    }
    let mut out = String::new();
    untyped(attributes.items().find(|entry| entry.text_at("key").as_deref() == Some(name))?.at("value")?, &mut out);
    Some(out).filter(|out| out != "null")
}

fn untyped(value: Json, out: &mut String) {
    let Some((kind, inner)) = value.entries().next() else { return out.push_str("null") };
    let values = || inner.at("values").into_iter().flat_map(Json::items);
    match &*kind {
        "arrayValue" => json::write_list(out, values(), untyped),
        "kvlistValue" => {
            json::write_object(out, values().filter_map(|entry| entry.text_at("key").zip(entry.at("value"))), untyped)
        }
        "intValue" if inner.plain().parse::<i64>().is_ok() => out.push_str(&inner.plain()),
        _ => out.push_str(inner.0),
    }
}

fn span(reader: &mut Reader, span: Json, resource: Option<Json>) -> Result<()> {
    let own = |name| attribute(Some(span), name);
    let named = span.text_at("name").and_then(|name| Some(json::quoted(name.strip_prefix("execute_tool ")?)));
    if own("gen_ai.operation.name").map_or(named.is_none(), |operation| operation != "\"execute_tool\"") {
        return Ok(());
    }
    let first = |paths: &[&str]| paths.iter().find_map(|path| span.at(path));
    let (trace, own_id) =
        (first(&["traceId", "trace_id", "context.trace_id"]), first(&["spanId", "span_id", "context.span_id"]));
    let identity = [trace, own_id].into_iter().flatten().map(Json::plain).collect::<Vec<_>>().join("-");
    let id = own("gen_ai.tool.call.id").map_or(identity.clone(), |id| reader.unique(&Json(&id).plain(), &identity));
    let environment =
        attribute(resource, "deployment.environment.name").or_else(|| attribute(resource, "deployment.environment"));
    let fields = [
        ("action", own("gen_ai.tool.name").or(named)),
        ("agent", own("gen_ai.agent.name").or_else(|| attribute(resource, "service.name"))),
        ("session", own("gen_ai.conversation.id").or(trace.map(|trace| trace.0.to_owned()))),
        ("model", own("gen_ai.request.model")),
        ("environment", environment),
    ];
    let args = own("gen_ai.tool.call.arguments").or_else(|| own("gcp.vertex.agent.tool_call_args"));
    let call = fields.iter().fold(Call::default(), |call, (name, value)| call.with(name, value.as_deref().map(Json)));
    reader.emit(
        call.with_text("id", Some(&id))
            .with("time", first(&["startTimeUnixNano", "start_time"]))
            .with_args(args.as_deref().map(Json)),
    )
}
