//! Reads, checks and builds the JSON-RPC messages that pass through the proxy, one to a line.

use crate::domain::{
    Context, Result,
    json::{Json, Shape},
    text::fold,
};
use crate::server::raw_json::{Members, Raw, to_json};
use serde::Serialize;
use std::io::{BufRead, BufReader, Read};

pub(super) const TOOLS_CALL: &str = "tools/call";
pub(super) const CANCELLED: &str = "notifications/cancelled";

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const INTERNAL_ERROR: i32 = -32603;

const VERSION: &str = "2.0";

const LINE_BYTES_MAX: u64 = 64 << 20;
const STANDARD_MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// Each line of a stream in stored form, or the reason why `parse` cannot read it. Blank lines are skipped.
pub(super) fn messages(stream: impl Read, parse: fn(&str) -> Result<String>) -> impl Iterator<Item = Result<String>> {
    let mut stream = BufReader::new(stream);
    let lines = std::iter::from_fn(move || next_line(&mut stream));
    lines.filter(|line| !line.trim_ascii().is_empty()).map(move |line| {
        let text = str::from_utf8(&line).or_input("the message is not UTF-8")?;
        parse(text)
    })
}

/// Gives `None` at the end of the stream, or if it cannot be read.
fn next_line(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let length = stream.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line).ok()?;
    if length == 0 {
        return None;
    }
    if length as u64 == LINE_BYTES_MAX {
        // The line is discarded. Its stand-in is not JSON, so it is reported like any other unreadable line.
        stream.skip_until(b'\n').ok()?;
        return Some(b"too long".to_vec());
    }
    Some(line)
}

/// Whether every server would read this message as the proxy does. Some servers ignore case in keys and methods, so a
/// second spelling could carry a call that the gate never saw.
pub(super) fn is_unambiguous(message: Json) -> bool {
    if message.shape() != Shape::Object {
        return false;
    }
    if message.entries().any(|(key, _)| !STANDARD_MEMBERS.contains(&&*key)) {
        return false;
    }
    if let Some(method) = message.get("method") {
        let Some(method) = method.text() else { return false };
        if is_other_spelling(&method, TOOLS_CALL) {
            return false;
        }
    }
    let params = message.at("params").unwrap_or(Json::NULL);
    !params.entries().any(|(key, _)| is_other_spelling(&key, "name") || is_other_spelling(&key, "arguments"))
}

fn is_other_spelling(given: &str, exact: &str) -> bool {
    given != exact && fold(given.trim()) == exact
}

/// Writing cannot fail, since every part of a message comes from `messages` or from the proxy itself.
fn encode(message: &impl Serialize) -> String {
    to_json(message).expect("the parts of a message are checked JSON")
}

/// The object with the value of one member replaced.
pub(super) fn with_member(object: Json, name: &str, value: Json) -> String {
    let mut members = Members::of(object);
    members.replace(name, value);
    encode(&members)
}

#[derive(Serialize)]
struct ErrorResponse<'a> {
    jsonrpc: &'static str,
    id: Raw<'a>,
    error: ErrorObject<'a>,
}

#[derive(Serialize)]
struct ErrorObject<'a> {
    code: i32,
    message: &'a str,
}

pub(super) fn error_response(id: Option<Json>, code: i32, message: &str) -> String {
    let id = Raw(id.unwrap_or(Json::NULL));
    let response = ErrorResponse { jsonrpc: VERSION, id, error: ErrorObject { code, message } };
    encode(&response)
}

#[derive(Serialize)]
struct ToolResponse<'a> {
    jsonrpc: &'static str,
    id: Raw<'a>,
    result: ToolResult<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    result_type: &'static str,
    content: [TextContent<'a>; 1],
    is_error: bool,
}

#[derive(Serialize)]
struct TextContent<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    text: &'a str,
}

/// The response to a call that the gate stopped. It is a tool's error and not a protocol error, so the model reads it.
pub(super) fn stopped_response(id: Json, why: &str) -> String {
    let content = [TextContent { kind: "text", text: why }];
    let result = ToolResult { result_type: "complete", content, is_error: true };
    encode(&ToolResponse { jsonrpc: VERSION, id: Raw(id), result })
}

#[derive(Serialize)]
struct ProposalContext<'a> {
    input_responses: Raw<'a>,
}

/// The `context` of a call's proposal, if the call answers a question that the server has asked. Such an answer can
/// change what the call does, so rules get to see it.
pub(super) fn proposal_context(call: Json) -> Option<String> {
    let responses = call.at("params.inputResponses")?;
    let context = ProposalContext { input_responses: Raw(responses) };
    Some(encode(&context))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn responses_keep_the_digits_of_an_id() {
        let id = Json("12345678901234567890.0");
        assert_eq!(
            error_response(Some(id), INTERNAL_ERROR, "no"),
            r#"{"jsonrpc":"2.0","id":12345678901234567890.0,"error":{"code":-32603,"message":"no"}}"#
        );
        assert_eq!(
            stopped_response(id, "no"),
            concat!(
                r#"{"jsonrpc":"2.0","id":12345678901234567890.0,"#,
                r#""result":{"resultType":"complete","content":[{"type":"text","text":"no"}],"isError":true}}"#
            )
        );
    }
}
