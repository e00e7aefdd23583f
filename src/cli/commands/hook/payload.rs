//! Reads the event that an agent gives its hook.

use super::dialect::{CURSOR_MCP, CURSOR_SHELL, Dialect, Moment};
use crate::domain::{
    Error, Result,
    coding_tools::{CodingAgent, StandardCall, copilots_name},
    json::Json,
    time::Time,
};
use crate::server::client::{read_message, read_result};
use crate::storage::input::Input;
use std::{borrow::Cow, path::Path};

const INPUT_BYTES_MAX: usize = 64 << 20;
/// Cursor's `preToolUse` gives an MCP tool as this and its name, with no server.
const CURSOR_MCP_PREFIX: &str = "MCP:";

pub struct Payload {
    /// The agent that sent the event. Copilot and Cursor also call a hook that was installed for Claude Code.
    pub sender: CodingAgent,
    pub event: String,
    pub moment: Moment,
    text: String,
}

pub struct ToolCall {
    /// The agent's own name for the tool.
    pub tool: String,
    pub standard: StandardCall,
}

impl Payload {
    /// Reads standard input. Text that was cut inside a surrogate pair is not accepted before a tool runs, since a call
    /// must be decided on exactly the text that will run.
    pub fn read(agent: CodingAgent) -> Result<Self> {
        let given = Input::open(Path::new("-"))?.text(INPUT_BYTES_MAX)?;
        let error = match read_message(&given) {
            Ok(text) => return Self::parse(agent, text),
            Err(error) => error,
        };
        let mended = read_result(&given).and_then(|text| Self::parse(agent, text));
        mended.ok().filter(|payload| payload.moment != Moment::BeforeTool).ok_or(error)
    }

    fn parse(agent: CodingAgent, text: String) -> Result<Self> {
        let input = Json(&text);
        let sender = sender_of(agent, input);
        let event = match input.text_at("hook_event_name") {
            Some(name) => name.into_owned(),
            None if sender == CodingAgent::Copilot => copilots_event(input).to_owned(),
            None => String::new(),
        };
        let dialect = Dialect::of(sender);
        let Some(moment) = dialect.moment_of(&event) else {
            let names: Vec<_> = dialect.events.iter().map(|(name, _)| *name).collect();
            return Err(Error::input(format!("`hook_event_name` must be one of {}", names.join(", "))));
        };
        Ok(Self { sender, event, moment, text })
    }

    pub fn json(&self) -> Json<'_> {
        Json(&self.text)
    }

    fn first_of(&self, paths: &[&str]) -> Option<Json<'_>> {
        paths.iter().find_map(|path| self.json().at(path))
    }

    pub fn session(&self) -> Option<Json<'_>> {
        self.first_of(&["conversation_id", "session_id", "sessionId"])
    }

    pub fn call_id(&self) -> Option<Cow<'_, str>> {
        self.json().at("tool_use_id").map(Json::plain)
    }

    /// What tells this event from an earlier one that says the same, and stays the same if it is delivered twice.
    pub fn occasion(&self) -> Option<String> {
        if let Some(time) = self.json().at("timestamp").and_then(|given| Time::parse(&given.plain(), None).ok()) {
            return Some(time.to_string());
        }
        let turn = self.first_of(&["prompt_id", "turn_id", "generation_id"])?;
        (self.moment == Moment::Prompt).then(|| turn.0.to_owned())
    }

    pub fn cwd(&self) -> Option<Cow<'_, str>> {
        let given = self.json().text_at("cwd").filter(|cwd| !cwd.is_empty());
        given.or_else(|| self.json().at("workspace_roots")?.items().next()?.text())
    }

    pub fn lacks_mcp_server(&self) -> bool {
        let is_mcp = self.json().text_at("tool_name").is_some_and(|tool| tool.starts_with(CURSOR_MCP_PREFIX));
        self.sender == CodingAgent::Cursor && self.event != CURSOR_MCP && is_mcp
    }

    pub fn tool_call(&self) -> Result<ToolCall> {
        let input = self.json();
        let (tool, given) = if self.event == CURSOR_SHELL {
            ("Shell".into(), input)
        } else {
            let tool = self.first_of(&["tool_name", "toolName"]).and_then(Json::text);
            let tool = tool.ok_or_else(|| Error::input("the event does not name its tool"))?;
            (tool, self.first_of(&["tool_input", "toolArgs"]).unwrap_or(Json("{}")))
        };
        let action = self.mcp_action(&tool).unwrap_or_else(|| tool.to_string());
        let mut standard = StandardCall::of(self.sender, &action, given, self.cwd().as_deref());
        if self.sender == CodingAgent::Cursor && tool == "Shell" {
            // Cursor's two events for a command have only this in common, and they must make the same proposal.
            let command =
                Json(&standard.args).get("command").ok_or_else(|| Error::input("the event has no command"))?;
            standard.args = format!("{{\"command\":{}}}", command.0);
        }
        let tool = if self.sender == CodingAgent::Copilot { copilots_name(&tool) } else { &tool };
        Ok(ToolCall { tool: tool.to_owned(), standard })
    }

    /// Claude Code's name for an MCP tool that Gemini or Cursor names otherwise.
    fn mcp_action(&self, tool: &str) -> Option<String> {
        let input = self.json();
        if let Some(server) = input.text_at("mcp_context.server_name") {
            return Some(format!("mcp__{server}__{}", input.text_at("mcp_context.tool_name")?));
        }
        if self.event != CURSOR_MCP && !self.lacks_mcp_server() {
            return None;
        }
        let server = input.text_at("mcp_server_name").unwrap_or("unknown".into());
        Some(format!("mcp__{server}__{}", tool.trim_start_matches(CURSOR_MCP_PREFIX)))
    }

    /// The receipt's status and result. It is `None` if the call was denied, and so did not run.
    pub fn outcome(&self) -> Option<(&'static str, Json<'_>)> {
        if self.json().text_at("failure_type").as_deref() == Some("permission_denied") {
            return None;
        }
        let copilots_verdict = self.first_of(&["toolResult.resultType", "tool_result.result_type"]);
        let has_failed = self.moment == Moment::AfterFailure
            || copilots_verdict.is_some_and(|verdict| verdict.plain() != "success")
            || (self.sender == CodingAgent::Gemini && self.json().at("tool_response.error").is_some());
        let result = self.first_of(&[
            "tool_response",
            "toolResult.textResultForLlm",
            "tool_result.text_result_for_llm",
            "toolResult",
            "tool_output",
            "error",
            "error_message",
        ]);
        Some((if has_failed { "error" } else { "ok" }, result.unwrap_or(Json::NULL)))
    }
}

fn sender_of(agent: CodingAgent, input: Json) -> CodingAgent {
    let has = |key| input.at(key).is_some();
    if agent != CodingAgent::ClaudeCode {
        agent
    } else if has("conversation_id") {
        CodingAgent::Cursor
    } else if has("timestamp") && !has("transcript_path") && !has("tool_use_id") {
        CodingAgent::Copilot
    } else {
        agent
    }
}

/// Copilot does not name its events, so they are told apart by their fields.
fn copilots_event(input: Json) -> &'static str {
    let telling_fields = [
        ("toolResult", "postToolUse"),
        ("error", "postToolUseFailure"),
        ("toolName", "preToolUse"),
        ("prompt", "userPromptSubmitted"),
    ];
    telling_fields.into_iter().find(|(field, _)| input.at(field).is_some()).map_or("", |(_, event)| event)
}
