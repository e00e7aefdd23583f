//! Reads, checks and builds the JSON-RPC messages that pass through the proxy.

use crate::domain::{
    Context, Error, Result,
    json::{Json, Shape},
    text::fold,
};
use crate::server::raw_json::{Members, Raw, to_json};
use regex::Regex;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;
use std::{
    io::{BufRead, BufReader, Read},
    sync::LazyLock,
};

pub(super) const TOOLS_CALL: &str = "tools/call";
pub(super) const CANCELLED: &str = "notifications/cancelled";

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const INTERNAL_ERROR: i32 = -32603;

const VERSION: &str = "2.0";
/// The parameters of a call that the gate reads.
const READ_PARAMETERS: [&str; 4] = ["name", "arguments", "inputResponses", "requestState"];

pub(super) const MESSAGE_BYTES_MAX: usize = 64 << 20;
pub(super) const AMBIGUOUS: &str = "precedent forwards single JSON-RPC messages with standard members only";
const STANDARD_MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// How much of its two ends is kept of a line that is too long. A response has its id at one of them.
const LINE_END_BYTES: usize = 256;

/// Matches the id that the proxy has given a request. Inside a JSON string, the quotes would be escaped.
static OWN_ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""id"\s*:\s*("precedent-\d+-\d+")"#).expect("the pattern is fixed"));

/// A message in stored form.
pub(super) type Message = Result<String, Unreadable>;

pub(super) struct Unreadable {
    pub error: Error,
    /// The id of the request that it answers, as JSON, if that can still be told.
    pub answers: Option<String>,
}

pub(super) fn read(bytes: &[u8], parse: fn(&str) -> Result<String>) -> Message {
    let parsed = str::from_utf8(bytes).or_input("the message is not UTF-8").and_then(parse);
    parsed.map_err(|error| Unreadable { error, answers: answered_id(&String::from_utf8_lossy(bytes)) })
}

fn answered_id(text: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Envelope {
        id: Box<RawValue>,
        method: Option<IgnoredAny>,
    }
    match serde_json::from_str(text) {
        Ok(Envelope { id, method }) => method.is_none().then(|| id.get().to_owned()),
        Err(_) => Some(OWN_ID.captures(text)?[1].to_owned()),
    }
}

/// Each line of a stream. Blank lines are skipped.
pub(super) fn messages(stream: impl Read, parse: fn(&str) -> Result<String>) -> impl Iterator<Item = Message> {
    let mut stream = BufReader::new(stream);
    let lines = std::iter::from_fn(move || next_line(&mut stream));
    lines.filter(|line| !line.trim_ascii().is_empty()).map(move |line| read(&line, parse))
}

/// Gives `None` at the end of the stream, or if it cannot be read.
fn next_line(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut read_part =
        |line: &mut Vec<u8>| stream.by_ref().take(MESSAGE_BYTES_MAX as u64).read_until(b'\n', line).ok();
    let mut line = Vec::new();
    let mut length = read_part(&mut line).filter(|length| *length > 0)?;
    while length == MESSAGE_BYTES_MAX && !line.ends_with(b"\n") {
        length = read_part(&mut line)?;
        line.drain(LINE_END_BYTES..line.len() - LINE_END_BYTES);
        // What is left is not JSON, so it is reported like any other unreadable line.
        line.splice(..0, *b"too long: ");
    }
    Some(line)
}

/// Whether a message answers a request. One with a method is a request or a notice, whatever its id.
pub(super) fn is_response(message: Json) -> bool {
    message.get("method").is_none() && (message.get("result").is_some() || message.get("error").is_some())
}

/// The id of a message that is owed a response.
pub(super) fn request_id(message: Json<'_>) -> Option<Json<'_>> {
    message.get("method").and(message.at("id"))
}

pub(super) fn unreadable_response(id: Json, error: &Error) -> String {
    let why = format!("the server answered, so the call may have run, but precedent cannot read the answer: {error}");
    error_response(Some(id), INTERNAL_ERROR, &why)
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
    !params.entries().any(|(key, _)| READ_PARAMETERS.iter().any(|name| is_other_spelling(&key, name)))
}

fn is_other_spelling(given: &str, exact: &str) -> bool {
    given != exact && fold(given.trim()) == fold(exact)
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
