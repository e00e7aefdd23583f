//! Imports the tool calls in a Claude Code transcript.

use super::{
    call::{Call, items_of, object_of},
    emitter::Emitter,
    message::{has_type, model_output, text_of},
};
use crate::domain::{Result, digest::Digest, json::Json};

/// Claude Code writes a line for each block of a message, so the message's text is gathered across lines.
#[derive(Default)]
pub(super) struct ClaudeCodeImporter {
    /// The id of the last assistant message.
    message_id: String,
    /// That message's text so far.
    message_text: String,
}

impl ClaudeCodeImporter {
    pub fn import(&mut self, emitter: &mut Emitter, line: Json) -> Result<()> {
        let Some(message) = line.at("message") else { return Ok(()) };
        if !has_type(line, "assistant") {
            return Ok(());
        }
        let message_id = message.text_at("id").unwrap_or_default();
        if self.message_id != message_id || message_id.is_empty() {
            self.message_id = message_id.into_owned();
            self.message_text.clear();
        }
        self.message_text.push_str(&text_of(message));

        for block in items_of(message.at("content")) {
            if has_type(block, "tool_use") {
                self.import_tool_use(emitter, line, message, block)?;
            }
        }
        Ok(())
    }

    fn import_tool_use(&self, emitter: &mut Emitter, line: Json, message: Json, block: Json) -> Result<()> {
        let mut call = Call::default();
        if let Some(id) = block.text_at("id") {
            let Json(line_identity) = line.at("uuid").unwrap_or(line);
            let fingerprint = Digest::of(format!("{line_identity}{}", block.0)).to_string();
            call.set_text("id", &emitter.unique_id(&id, &fingerprint));
        }
        call.set("action", block.at("name"));
        call.set_args(block.at("input"));
        call.set("session", line.at("sessionId"));
        call.set("time", line.at("timestamp"));
        call.set("model", message.at("model"));

        let subagent = line.at("isSidechain").filter(|flag| *flag == Json("true"));
        let context = [("cwd", line.at("cwd")), ("git_branch", line.at("gitBranch")), ("subagent", subagent)];
        call.set_raw("context", object_of(context));
        call.set_text("model_output", model_output(&self.message_text));
        emitter.emit(call)
    }
}
