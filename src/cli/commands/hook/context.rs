//! The `context` of a hook's proposal: where the call runs, and for whom.

use super::{
    dialect::Dialect,
    payload::{Payload, ToolCall},
};
use crate::domain::{coding_tools::CodingAgent, json::Json};
use crate::storage::input::Input;
use serde_json::{Map, Value};
use std::{env, path::Path};

/// The most that is read of the first line of Codex's log.
const SESSION_LINE_BYTES_MAX: usize = 1 << 20;

pub fn context_of(payload: &Payload, call: &ToolCall) -> String {
    let given = |key| payload.json().text_at(key).map(String::from);
    let members = [
        ("cwd", call.standard.cwd.clone()),
        ("permission_mode", given("permission_mode")),
        ("agent_type", given("agent_type")),
        ("tool", Some(call.tool.clone())),
        ("home", variable("HOME")),
        ("project_root", project_root(payload)),
    ];
    let present = members.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into())));
    Value::Object(Map::from_iter(present)).to_string()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The agent can move its `cwd`, so that is used only if nothing else tells the root.
fn project_root(payload: &Payload) -> Option<String> {
    let told = match payload.sender {
        CodingAgent::Codex => codex_start_folder(payload),
        CodingAgent::Cursor => cursor_workspace(payload),
        agent => Dialect::of(agent).root_variable.and_then(variable),
    };
    if told.is_some() {
        return told;
    }
    let cwd = payload.cwd()?;
    let repository = Path::new(&*cwd).ancestors().find(|folder| folder.is_absolute() && folder.join(".git").exists());
    Some(repository.map_or_else(|| cwd.to_string(), |root| root.display().to_string()))
}

/// The first line of Codex's log has the folder in which the session started.
fn codex_start_folder(payload: &Payload) -> Option<String> {
    let path = payload.json().text_at("transcript_path")?;
    let first = Input::open(Path::new(&*path)).ok()?.records(SESSION_LINE_BYTES_MAX).next()?.ok()?;
    let line: Value = serde_json::from_slice(&first.bytes?).ok()?;
    line["payload"]["cwd"].as_str().map(str::to_owned)
}

/// The root of the workspace that holds `cwd`, or else its first root.
fn cursor_workspace(payload: &Payload) -> Option<String> {
    let roots: Vec<_> = payload.json().at("workspace_roots")?.items().filter_map(Json::text).collect();
    let cwd = payload.cwd()?;
    let around_cwd = roots.iter().find(|root| Path::new(&*cwd).starts_with(&***root));
    around_cwd.or(roots.first()).map(|root| root.to_string())
}
