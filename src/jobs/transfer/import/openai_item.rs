//! Reads the tool calls and results among the items of OpenAI's Responses API, which Codex logs too.

use super::call::{first_of, items_of, write_object};
use crate::domain::json::{self, Json};
use std::borrow::Cow;

/// A tool's name, and its input as JSON.
pub(super) struct ItemCall {
    pub tool: String,
    pub input: Option<String>,
}

/// The call that an item makes. The built-in shell and patch tools get the names that the hook gives them.
pub(super) fn call_in(item: Json) -> Option<ItemCall> {
    let name = item.text_at("name").unwrap_or_default();
    let given = |paths: &[&str]| first_of(item, paths).map(|Json(input)| input.to_owned());
    let (tool, input) = match &*item.text_at("type")? {
        "function_call" | "custom_tool_call" => {
            match item.text_at("namespace").filter(|space| space.starts_with("mcp__")) {
                Some(server) => (format!("{}__{name}", server.trim_end_matches('_')), given(&["arguments", "input"])),
                None => (name.into_owned(), given(&["arguments", "input"])),
            }
        }
        "mcp_call" => {
            (format!("mcp__{}__{name}", item.text_at("server_label").unwrap_or_default()), given(&["arguments"]))
        }
        "local_shell_call" => ("Bash".to_owned(), given(&["action"])),
        "shell_call" => {
            let lines: Vec<_> = items_of(item.at("action.commands")).map(Json::plain).collect();
            ("Bash".to_owned(), Some(format!("{{\"command\":{}}}", json::quoted(&lines.join("\n")))))
        }
        "apply_patch_call" => ("Edit".to_owned(), item.at("operation").map(patch_input)),
        _ => return None,
    };
    Some(ItemCall { tool, input })
}

fn patch_input(operation: Json) -> String {
    let files = format!("[{}]", operation.at("path").unwrap_or(Json::NULL).0);
    let others = [("operation", operation.at("type")), ("patch", operation.at("diff"))];
    let present = others.into_iter().filter_map(|(name, value)| Some((name, value?)));
    write_object([("file_path", Json(&files))].into_iter().chain(present))
}

/// Whether the call failed, and its result, if the item has one. An MCP call holds its own.
pub(super) fn result_in(item: Json<'_>) -> Option<(bool, Json<'_>)> {
    let kind = item.text_at("type")?;
    let result = first_of(item, &["error", "output"]);
    let has_failed = item.at("error").is_some() || item.text_at("status").as_deref() == Some("failed");
    let is_result = kind.ends_with("_call_output") || (kind == "mcp_call" && result.is_some());
    is_result.then(|| (has_failed, result.unwrap_or(Json::NULL)))
}

/// The id by which a call and its result find each other.
pub(super) fn call_id(item: Json<'_>) -> Cow<'_, str> {
    first_of(item, &["call_id", "tool_call_id", "id"]).and_then(Json::text).unwrap_or("call".into())
}
