//! Reads, checks and builds the JSON-RPC messages that pass through the proxy, one to a line.

use crate::domain::{
    Context, Result,
    json::{self, Json, Shape},
    text::fold,
};
use serde_json::json;
use std::io::{BufRead, BufReader, Read};

pub(super) const TOOLS_CALL: &str = "tools/call";
pub(super) const CANCELLED: &str = "notifications/cancelled";

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const INTERNAL_ERROR: i32 = -32603;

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

/// The object with the value of one member replaced.
pub(super) fn with_member(object: Json, name: &str, value: Json) -> String {
    let members = object.entries().map(|(key, old)| if key == name { (key, value) } else { (key, old) });
    let mut out = String::new();
    json::write_object(&mut out, members, |value, out| out.push_str(value.0));
    out
}

pub(super) fn error_response(id: Option<Json>, code: i32, message: &str) -> String {
    let id = id.unwrap_or(Json::NULL).0;
    let error = json!({"code": code, "message": message});
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}")
}

/// The response to a call that the gate stopped. It is a tool's error and not a protocol error, so the model reads it.
pub(super) fn stopped_response(id: Json, why: &str) -> String {
    let result = json!({"resultType": "complete", "content": [{"type": "text", "text": why}], "isError": true});
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}", id.0)
}

/// The `context` of a call's proposal, if the call answers a question that the server has asked. Such an answer can
/// change what the call does, so rules get to see it.
pub(super) fn proposal_context(call: Json) -> Option<String> {
    let responses = call.at("params.inputResponses")?;
    Some(format!("{{\"input_responses\":{}}}", responses.0))
}
