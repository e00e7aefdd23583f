//! Answers one hook event: a decision before a tool runs, and a receipt after it.

use super::args::{AFTER_FAILED_TOOL, AFTER_TOOL, Args, BEFORE_TOOL, EVENTS};
use crate::cli::{
    args::{Global, duration},
    output,
};
use crate::domain::{
    Error, Result,
    json::{self, Json},
    proposal,
};
use crate::server::client::{Clearance, Client, read_message, read_result};
use crate::storage::input::Input;
use serde_json::json;
use std::{path::Path, time::Duration};

const INPUT_BYTES_MAX: usize = 64 << 20;
/// The members of Claude Code's input that become the proposal's `context`.
const CONTEXT_KEYS: [&str; 3] = ["cwd", "permission_mode", "agent_type"];

pub fn run(global: &Global, args: &Args) -> Result<()> {
    let text = read_input()?;
    let input = Json(&text);
    let client = args.gate.client(global)?;
    match input.text_at("hook_event_name").as_deref() {
        Some(BEFORE_TOOL) => print_clearance(ask_gate(&client, args, input)),
        Some(AFTER_TOOL) => record_receipt(&client, input, "ok"),
        Some(AFTER_FAILED_TOOL) => record_receipt(&client, input, "error"),
        _ => Err(Error::input(format!("`hook_event_name` must be one of {}", EVENTS.join(", ")))),
    }
}

/// Reads the event from standard input. Text that was cut inside a surrogate pair is accepted only in a tool's
/// result, since a call must be decided on exactly the text that will run.
fn read_input() -> Result<String> {
    let text = Input::open(Path::new("-"))?.text(INPUT_BYTES_MAX)?;
    let error = match read_message(&text) {
        Ok(input) => return Ok(input),
        Err(error) => error,
    };
    match read_result(&text) {
        Ok(input) if is_tool_result(Json(&input)) => Ok(input),
        _ => Err(error),
    }
}

fn is_tool_result(input: Json) -> bool {
    input.text_at("hook_event_name").is_some_and(|event| event.starts_with("Post"))
}

fn record_receipt(client: &Client, input: Json, status: &'static str) -> Result<()> {
    let id = input.text_at("tool_use_id").unwrap_or_default();
    let result = input.at("tool_response").or(input.at("error")).unwrap_or(Json::NULL);
    client.receipt(&id, status, result)
}

fn ask_gate(client: &Client, args: &Args, input: Json) -> Clearance {
    let agent = json::quoted(&args.agent);
    let context = context_of(input);
    let fields = [
        ("id", input.at("tool_use_id")),
        ("agent", Some(Json(&agent))),
        ("session", input.at("session_id")),
        ("action", input.at("tool_name")),
        proposal::tool_call_field(input.at("tool_name")),
        ("args", input.at("tool_input")),
        ("context", Some(Json(&context))),
    ];
    let wait = args.wait.map_or(Duration::ZERO, duration);
    let is_still_wanted = || true;
    client.ask(&fields, wait, is_still_wanted)
}

fn context_of(input: Json) -> String {
    let members = CONTEXT_KEYS.into_iter().filter_map(|key| Some((key, input.at(key)?)));
    let mut context = String::new();
    json::write_object(&mut context, members, |Json(value), out| out.push_str(value));
    context
}

fn print_clearance(clearance: Clearance) -> Result<()> {
    match clearance {
        // The hook prints nothing, because an explicit "allow" would skip the user's own permission prompt.
        Clearance::Go { warning: None, .. } => Ok(()),
        Clearance::Go { warning: Some(warning), .. } => output::print_json(&json!({
            "systemMessage": warning,
            "hookSpecificOutput": {"hookEventName": BEFORE_TOOL, "additionalContext": warning},
        })),
        Clearance::Stop { why, is_failure } => {
            output::print_json(&json!({
                "hookSpecificOutput": {
                    "hookEventName": BEFORE_TOOL,
                    "permissionDecision": "deny",
                    "permissionDecisionReason": why,
                },
            }))?;
            if is_failure { Err(Error::input(why)) } else { Ok(()) }
        }
    }
}
