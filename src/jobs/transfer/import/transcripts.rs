//! Tool calls in Claude Code transcripts and OpenAI chat messages.

use super::{Call, Reader, object};
use crate::domain::{Result, digest::Digest, json::Json};

/// The longest `model_output` that is kept, so that a long reply does not get its call refused.
const OUTPUT_BYTES_MAX: usize = 32 << 10;

#[derive(Default)]
pub(super) struct State {
    /// The id of the last assistant message, and its text so far. Claude Code writes a line for each block.
    message: (String, String),
    /// A digest of the OpenAI conversation up to its first call, which has no id of its own.
    opening: Digest,
    calls: u64,
}

/// The text of a message's content, be it text or a list of parts.
fn said(content: Option<Json>) -> String {
    let parts = content
        .into_iter()
        .flat_map(|content| content.text().into_iter().chain(content.items().filter_map(|part| part.text_at("text"))));
    parts.collect::<Vec<_>>().join("\n")
}

fn output(text: &str) -> Option<&str> {
    Some(text[..text.floor_char_boundary(OUTPUT_BYTES_MAX)].trim())
}

impl State {
    pub fn claude(&mut self, reader: &mut Reader, line: Json) -> Result<()> {
        let Some(message) = line.at("message").filter(|_| line.text_at("type").as_deref() == Some("assistant")) else {
            return Ok(());
        };
        let id = message.text_at("id").unwrap_or_default();
        if self.message.0 != id || id.is_empty() {
            self.message = (id.into_owned(), String::new());
        }
        self.message.1.push_str(&said(message.at("content")));
        for block in message
            .at("content")
            .into_iter()
            .flat_map(Json::items)
            .filter(|block| block.text_at("type").as_deref() == Some("tool_use"))
        {
            let id = block.text_at("id").map(|id| {
                reader.unique(&id, &Digest::of(format!("{}{}", line.at("uuid").unwrap_or(line).0, block.0)).to_string())
            });
            let subagent = line.at("isSidechain").filter(|flag| flag.0 == "true");
            let context =
                object([("cwd", line.at("cwd")), ("git_branch", line.at("gitBranch")), ("subagent", subagent)]);
            let call = Call::default()
                .with_text("id", id.as_deref())
                .with("action", block.at("name"))
                .with_args(block.at("input"));
            let call = call
                .with("session", line.at("sessionId"))
                .with("time", line.at("timestamp"))
                .with("model", message.at("model"));
            reader.emit(
                call.with("context", context.as_deref().map(Json)).with_text("model_output", output(&self.message.1)),
            )?;
        }
        Ok(())
    }

    /// A record is a message, a Responses item, a whole conversation or a completion.
    pub fn openai(&mut self, reader: &mut Reader, record: Json) -> Result<()> {
        if let Some(messages) = record
            .at("messages")
            .or(record.at("choices"))
            .or(record.at("output").filter(|_| record.at("call_id").is_none()))
        {
            (self.opening, self.calls) = (Digest::of(record.0), 1);
            return messages
                .items()
                .try_for_each(|message| self.message(reader, message.at("message").unwrap_or(message), record));
        }
        self.message(reader, record, record)
    }

    fn message(&mut self, reader: &mut Reader, message: Json, around: Json) -> Result<()> {
        if self.calls == 0 {
            self.opening = Digest::of_parts(&[&self.opening.0, message.0.as_bytes()]);
        }
        let item = Some(message).filter(|item| item.text_at("type").as_deref() == Some("function_call"));
        for call in
            message.at("tool_calls").into_iter().flat_map(Json::items).chain(message.at("function_call")).chain(item)
        {
            self.calls += 1;
            let (tool, session) =
                (call.at("function").or(call.at("custom")).unwrap_or(call), format!("ses_{:.16}", self.opening));
            // These ids repeat, within a conversation and across them.
            let id = format!(
                "{}@{:.8}",
                call.text_at("call_id").or(call.text_at("id")).unwrap_or("call".into()),
                self.opening
            );
            let id = reader.unique(&id, &self.calls.to_string());
            let time = around.at("created").or(around.at("created_at"));
            let call = Call { untimed: time.is_none(), ..Call::default() }
                .with_text("id", Some(&id))
                .with_text("session", Some(&session));
            let call = call
                .with("action", tool.at("name"))
                .with_args(tool.at("arguments").or(tool.at("input")))
                .with("time", time)
                .with("model", around.at("model"));
            reader.emit(call.with_text("model_output", output(&said(message.at("content")))))?;
        }
        Ok(())
    }
}
