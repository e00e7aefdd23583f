//! Tells an agent, in its own form, whether a call may run.
//!
//! No answer is ever "ask", which two of the agents take for "allow".

use super::{dialect::SKILL_COMMAND, payload::Payload};
use crate::cli::output;
use crate::domain::{Error, Result, coding_tools::CodingAgent};
use serde_json::json;

/// An explicit "allow" would skip the user's own permission prompt. Only Cursor needs one.
pub fn go(payload: &Payload, warning: Option<&str>) -> Result<()> {
    let answer = match (payload.sender, warning) {
        (CodingAgent::Cursor, None) => json!({"permission": "allow"}),
        (CodingAgent::Cursor, Some(_)) => {
            json!({"permission": "allow", "user_message": warning, "agent_message": warning})
        }
        (_, None) => return Ok(()),
        (CodingAgent::Gemini, _) => json!({"systemMessage": warning}),
        (CodingAgent::Copilot, _) => json!({"additionalContext": warning}),
        _ if payload.event == SKILL_COMMAND => json!({"systemMessage": warning}),
        _ => json!({
            "systemMessage": warning,
            "hookSpecificOutput": {"hookEventName": payload.event, "additionalContext": warning},
        }),
    };
    output::print_json(&answer)
}

/// A failure is also given as an error, so that the exit status stops the call too.
pub fn stop(payload: &Payload, why: &str, is_failure: bool) -> Result<()> {
    output::print_json(&match payload.sender {
        CodingAgent::ClaudeCode | CodingAgent::Codex => json!({
            "hookSpecificOutput": {
                "hookEventName": payload.event,
                "permissionDecision": "deny",
                "permissionDecisionReason": why,
            },
        }),
        CodingAgent::Gemini => json!({"decision": "deny", "reason": why}),
        CodingAgent::Copilot => json!({"permissionDecision": "deny", "permissionDecisionReason": why}),
        CodingAgent::Cursor => json!({"permission": "deny", "user_message": why, "agent_message": why}),
    })?;
    if is_failure { Err(Error::input(why)) } else { Ok(()) }
}

pub fn accept_prompt(payload: &Payload) -> Result<()> {
    if payload.sender == CodingAgent::Cursor {
        output::print_json(&json!({"continue": true}))?;
    }
    Ok(())
}
