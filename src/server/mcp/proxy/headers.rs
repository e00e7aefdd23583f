//! The headers of Streamable HTTP that repeat parts of a message, so that a server can route it unread.

use crate::domain::json::{Json, Shape};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

pub(super) const SESSION: &str = "mcp-session-id";
pub(super) const VERSION: &str = "mcp-protocol-version";
pub(super) const LAST_EVENT: &str = "last-event-id";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
/// The first revision that has no sessions, and in which closing a stream cancels its request.
pub(super) const STATELESS_REVISION: &str = "2026-07-28";

/// An argument that a tool's schema wants repeated in a header.
pub(super) struct MirroredArgument {
    header: HeaderName,
    path: Vec<String>,
}

/// The revision that a message states, which only those of a stateless revision do.
pub(super) fn stated_revision(message: Json) -> Option<String> {
    Some(message.at("params._meta")?.get("io.modelcontextprotocol/protocolVersion")?.text()?.into_owned())
}

pub(super) fn mirrored_arguments(schema: Json) -> Vec<MirroredArgument> {
    let mut found = Vec::new();
    for (name, property) in schema.get("properties").into_iter().flat_map(Json::entries) {
        let header = property.text_at("x-mcp-header").and_then(|token| format!("mcp-param-{token}").parse().ok());
        let own = header.map(|header| MirroredArgument { header, path: Vec::new() });
        for mut argument in own.into_iter().chain(mirrored_arguments(property)) {
            argument.path.insert(0, name.to_string());
            found.push(argument);
        }
    }
    found
}

/// The headers that go with a message of a stateless revision.
pub(super) fn mirroring(message: Json, arguments: &[MirroredArgument]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (header, value) in [(METHOD, message.at("method")), (NAME, name_in(message))] {
        headers.extend(value.and_then(encode).map(|value| (HeaderName::from_static(header), value)));
    }
    for MirroredArgument { header, path } in arguments {
        let value =
            message.at("params.arguments").and_then(|all| path.iter().try_fold(all, |object, key| object.get(key)));
        headers.extend(value.and_then(encode).map(|value| (header.clone(), value)));
    }
    headers
}

/// Whether the method and the name in the headers, if they are there, are the message's. A server that goes by the
/// headers must not run another tool than the gate has seen.
pub(super) fn agree(headers: &HeaderMap, message: Json) -> bool {
    [(METHOD, message.at("method")), (NAME, name_in(message))].into_iter().all(|(header, in_body)| {
        let in_body = in_body.and_then(Json::text);
        headers.get_all(header).iter().all(|value| in_body.is_some() && decode(value).as_deref() == in_body.as_deref())
    })
}

fn name_in(message: Json<'_>) -> Option<Json<'_>> {
    ["params.name", "params.uri", "params.taskId"].into_iter().find_map(|path| message.at(path))
}

fn encode(value: Json) -> Option<HeaderValue> {
    if !matches!(value.shape(), Shape::Text | Shape::Number | Shape::Bool) {
        return None;
    }
    let text = value.plain();
    let is_plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && encoded_part(&text).is_none();
    if is_plain { text.parse().ok() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(&*text)).parse().ok() }
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    let Some(encoded) = encoded_part(text) else { return Some(text.to_owned()) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

fn encoded_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}
