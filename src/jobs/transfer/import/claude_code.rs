//! Imports the prompts, tool calls and results in a Claude Code transcript.

use super::{
    call::{Call, items_of, object_of},
    emitter::{Emitter, Prompt},
    message::{has_type, model_output, text_of, type_name, users_text},
};
use crate::domain::{
    Result,
    coding_tools::is_users_own,
    digest::{Digest, Key},
    json::Json,
};
use std::collections::HashMap;

/// Claude Code writes a line for each block of a message, so the message's text is gathered across lines.
///
/// One importer reads all the files of an import. A subagent's call can be both in its own file and in a `progress` line
/// of the main one, and a resumed session repeats the lines of the earlier one.
#[derive(Default)]
pub(super) struct ClaudeCodeImporter {
    /// The id of the last assistant message.
    message_id: String,
    /// That message's text so far.
    message_text: String,
    /// The session in which each call was first seen.
    seen: HashMap<Key, Key>,
}

/// A turn of the conversation, and the line that holds it. They are the same but for a subagent's turn in a `progress` line.
#[derive(Clone, Copy)]
struct Turn<'a> {
    line: Json<'a>,
    entry: Json<'a>,
    message: Json<'a>,
    is_subagents: bool,
}

impl<'a> Turn<'a> {
    fn of(line: Json<'a>) -> Option<Self> {
        let is_nested = has_type(line, "progress");
        let entry = if is_nested { line.at("data.message")? } else { line };
        let is_subagents = is_nested || is_set(line, "isSidechain");
        Some(Self { line, entry, message: entry.at("message")?, is_subagents })
    }

    fn time(&self) -> Option<Json<'a>> {
        self.entry.at("timestamp").or(self.line.at("timestamp"))
    }
}

impl ClaudeCodeImporter {
    pub fn import(&mut self, emitter: &mut Emitter, line: Json) -> Result<()> {
        match Turn::of(line) {
            Some(turn) if has_type(turn.entry, "assistant") => self.import_assistants_turn(emitter, turn),
            Some(turn) if has_type(turn.entry, "user") => import_users_turn(emitter, turn),
            // What the user types while the agent works comes as an attachment.
            _ if line.text_at("attachment.commandMode").as_deref() == Some("prompt")
                && !is_set(line, "isSidechain") =>
            {
                import_prompt(emitter, line, &line.text_at("attachment.prompt").unwrap_or_default())
            }
            _ if line.at("sessionId").or(line.at("leafUuid")).is_some() => {
                emitter.pass_over_known(&type_name(line, "lines"));
                Ok(())
            }
            _ => {
                emitter.pass_over(&type_name(line, "lines"));
                Ok(())
            }
        }
    }

    fn import_assistants_turn(&mut self, emitter: &mut Emitter, turn: Turn) -> Result<()> {
        let message_id = turn.message.text_at("id").unwrap_or_default();
        if self.message_id != message_id || message_id.is_empty() {
            self.message_id = message_id.into_owned();
            self.message_text.clear();
        }
        self.message_text.push_str(&text_of(turn.message));
        for block in items_of(turn.message.at("content")) {
            if has_type(block, "tool_use") {
                self.import_tool_use(emitter, turn, block)?;
            } else if !has_type(block, "text") {
                emitter.pass_over(&type_name(block, "blocks"));
            }
        }
        Ok(())
    }

    fn import_tool_use(&mut self, emitter: &mut Emitter, turn: Turn, block: Json) -> Result<()> {
        let Turn { line, message, .. } = turn;
        let mut call = Call::default();
        if let Some(id) = block.text_at("id") {
            let Json(line_identity) = line.at("uuid").unwrap_or(line);
            let fingerprint = Digest::of(format!("{line_identity}{}", block.0));
            if self.is_copy(turn, block, fingerprint) {
                emitter.pass_over_known("copies of calls");
                return Ok(());
            }
            call.set_text("id", &emitter.unique_id(&id, &fingerprint.to_string()));
            call.source_name = Some(id.into_owned());
        }
        call.set("action", block.at("name"));
        call.set_args(block.at("input"));
        call.set("session", line.at("sessionId"));
        call.set("time", turn.time());
        call.set("model", message.at("model"));
        let subagent = turn.is_subagents.then_some(Json("true"));
        let context = [("cwd", line.at("cwd")), ("git_branch", line.at("gitBranch")), ("subagent", subagent)];
        call.set_raw("context", object_of(context));
        call.set_text("model_output", model_output(&self.message_text));
        emitter.emit(call)
    }

    /// Whether the call was seen before in another form. An exact repeat is left for the ingest to count.
    fn is_copy(&mut self, turn: Turn, block: Json, fingerprint: Digest) -> bool {
        let session = Key::of(turn.line.at("sessionId").unwrap_or(Json::NULL).0);
        if !turn.is_subagents {
            return *self.seen.entry(fingerprint.key()).or_insert(session) != session;
        }
        let parts = ["id", "name", "input"].map(|key| block.at(key).unwrap_or(Json::NULL).0.as_bytes());
        self.seen.insert(Digest::of_parts(&parts).key(), session).is_some()
    }
}

fn import_users_turn(emitter: &mut Emitter, turn: Turn) -> Result<()> {
    let mut has_results = false;
    for block in items_of(turn.message.at("content")).filter(|block| has_type(*block, "tool_result")) {
        has_results = true;
        let id = block.text_at("tool_use_id").unwrap_or_default();
        emitter.emit_result(&id, is_set(block, "is_error"), block.at("content").unwrap_or(Json::NULL), turn.time())?;
    }
    if has_results {
        return Ok(());
    }
    // A model wrote a subagent's instructions and a summary, perhaps from a tool's text.
    let is_generated = turn.is_subagents || is_set(turn.line, "isMeta") || is_set(turn.line, "isCompactSummary");
    import_prompt(emitter, turn.line, &if is_generated { String::new() } else { users_text(turn.message) })
}

fn import_prompt(emitter: &mut Emitter, line: Json, text: &str) -> Result<()> {
    let place = if is_users_own(text) { line.text_at("sessionId").zip(line.at("timestamp")) } else { None };
    let Some((session, time)) = place else {
        emitter.pass_over("turns that no person wrote");
        return Ok(());
    };
    let Json(identity) = line.at("uuid").unwrap_or(time);
    emitter.emit_prompt(&Prompt { identity, session: &session, agent: None, time: Some(time), text })
}

fn is_set(object: Json, flag: &str) -> bool {
    object.at(flag) == Some(Json("true"))
}

/// The transcripts of a session's subagents, which lie in a folder beside its own.
#[cfg(feature = "cli")]
pub(crate) fn subagent_files(transcript: &std::path::Path) -> Result<Vec<std::path::PathBuf>> {
    crate::storage::files::find(&transcript.with_extension("").join("subagents"), |name| {
        name.starts_with("agent-") && name.ends_with(".jsonl")
    })
}
