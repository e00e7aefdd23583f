//! Imports the tool calls in OpenAI's chat messages, conversations, completions and Responses items.

use super::{
    call::{Call, first_of, items_of},
    emitter::Emitter,
    message::{has_type, model_output, text_of},
};
use crate::domain::{Result, digest::Digest, json::Json};

#[derive(Default)]
pub(super) struct OpenAiImporter {
    /// Identifies the conversation, which has no id of its own. It is a digest of the record that holds the whole
    /// conversation or, for bare messages, of the messages up to the first call.
    conversation: Digest,
    /// The number of the last call. While it is 0, each message still goes into `conversation`.
    call_number: u64,
}

impl OpenAiImporter {
    /// A record is a message, a Responses item, a whole conversation or a completion.
    pub fn import(&mut self, emitter: &mut Emitter, record: Json) -> Result<()> {
        let Some(messages) = message_list(record) else { return self.import_message(emitter, record, record) };
        self.conversation = Digest::of(record.0);
        self.call_number = 1;
        for item in messages.items() {
            // A completion's choice wraps its message.
            let message = item.at("message").unwrap_or(item);
            self.import_message(emitter, message, record)?;
        }
        Ok(())
    }

    /// `record` holds the message, or is the message itself. It gives the time and the model.
    fn import_message(&mut self, emitter: &mut Emitter, message: Json, record: Json) -> Result<()> {
        if self.call_number == 0 {
            self.conversation = Digest::of_parts(&[&self.conversation.0, message.0.as_bytes()]);
        }
        for tool_call in items_of(message.at("tool_calls")) {
            self.import_call(emitter, tool_call, message, record)?;
        }
        if let Some(function_call) = message.at("function_call") {
            self.import_call(emitter, function_call, message, record)?;
        }
        // A Responses item is itself the call.
        if has_type(message, "function_call") {
            self.import_call(emitter, message, message, record)?;
        }
        Ok(())
    }

    fn import_call(&mut self, emitter: &mut Emitter, tool_call: Json, message: Json, record: Json) -> Result<()> {
        self.call_number += 1;
        // The source's ids repeat, both within a conversation and across conversations.
        let source_id = tool_call.text_at("call_id").or(tool_call.text_at("id")).unwrap_or("call".into());
        let id_in_conversation = format!("{source_id}@{:.8}", self.conversation);
        let id = emitter.unique_id(&id_in_conversation, &self.call_number.to_string());
        let tool = first_of(tool_call, &["function", "custom"]).unwrap_or(tool_call);
        let time = first_of(record, &["created", "created_at"]);

        let mut call = Call { untimed: time.is_none(), ..Call::default() };
        call.set_text("id", &id);
        call.set_text("session", &format!("ses_{:.16}", self.conversation));
        call.set("action", tool.at("name"));
        call.set_args(first_of(tool, &["arguments", "input"]));
        call.set("time", time);
        call.set("model", record.at("model"));
        call.set_text("model_output", model_output(&text_of(message)));
        emitter.emit(call)
    }
}

/// The messages of a conversation, a completion or a response. `None` if the record is a single message or item.
fn message_list(record: Json<'_>) -> Option<Json<'_>> {
    if let Some(list) = first_of(record, &["messages", "choices"]) {
        return Some(list);
    }
    // In an item that has a `call_id`, `output` is what the tool returned.
    if record.at("call_id").is_some() {
        return None;
    }
    record.at("output")
}
