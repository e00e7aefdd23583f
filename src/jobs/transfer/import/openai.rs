//! Imports OpenAI's chat messages, conversations, completions and Responses items.

use super::{
    call::{Call, first_of, items_of},
    emitter::{Emitter, Prompt},
    message::{model_output, text_of, type_name, users_text},
    openai_item::{ItemCall, call_id, call_in, result_in},
};
use crate::domain::{
    Result,
    digest::Digest,
    json::{Json, Shape},
};

/// The most prompts that wait for a conversation's first call.
const WAITING_PROMPTS_MAX: usize = 1000;

#[derive(Default)]
pub(super) struct OpenAiImporter {
    /// Identifies the conversation, which has no id of its own. It is a digest of the record that holds the whole
    /// conversation or, for bare messages, of the messages up to the first call.
    conversation: Digest,
    /// The number of the last call. While it is 0, each message still goes into `conversation`.
    call_number: u64,
    prompt_number: u64,
    /// The prompts whose conversation is not identified yet.
    waiting_prompts: Vec<String>,
}

impl OpenAiImporter {
    /// A record is a message, a Responses item, a whole conversation or a completion.
    pub fn import(&mut self, emitter: &mut Emitter, record: Json) -> Result<()> {
        let Some(messages) = message_list(record) else { return self.import_message(emitter, record, record) };
        self.emit_prompts(emitter, record)?;
        *self = Self { conversation: Digest::of(record.0), call_number: 1, ..Self::default() };
        // A stored response has its prompt in `input`, as text or as items.
        let input = record.at("input").unwrap_or(Json::NULL);
        self.waiting_prompts.extend(input.text().map(String::from));
        for item in input.items().chain(messages.items()) {
            // A completion's choice wraps its message.
            let message = item.at("message").unwrap_or(item);
            self.import_message(emitter, message, record)?;
        }
        self.emit_prompts(emitter, record)
    }

    /// Bare messages with no call among them make no conversation.
    pub fn finish(&mut self, emitter: &mut Emitter) {
        for _prompt in self.waiting_prompts.drain(..) {
            emitter.pass_over("prompts with no call");
        }
    }

    /// `record` holds the message, or is the message itself. It gives the time and the model.
    fn import_message(&mut self, emitter: &mut Emitter, message: Json, record: Json) -> Result<()> {
        if self.call_number == 0 {
            self.conversation = Digest::of_parts(&[&self.conversation.0, message.0.as_bytes()]);
        }
        match message.text_at("role").as_deref() {
            Some("user" | "system" | "developer") => self.import_prompt(emitter, message, record),
            Some("tool" | "function") => {
                let has_failed = false;
                let result = message.at("content").unwrap_or(Json::NULL);
                emitter.emit_result(&self.source_name(message), has_failed, result, time_of(record))
            }
            None if message.at("tool_calls").is_none() && message.at("function_call").is_none() => {
                self.import_item(emitter, message, record)
            }
            _ => items_of(message.at("tool_calls")).chain(message.at("function_call")).try_for_each(|tool_call| {
                let tool = first_of(tool_call, &["function", "custom"]).unwrap_or(tool_call);
                let input = first_of(tool, &["arguments", "input"]).map(|Json(input)| input.to_owned());
                let made = ItemCall { tool: tool.text_at("name").unwrap_or_default().into_owned(), input };
                self.import_call(emitter, tool_call, &made, &text_of(message), record)
            }),
        }
    }

    fn import_item(&mut self, emitter: &mut Emitter, item: Json, record: Json) -> Result<()> {
        let call = call_in(item);
        if let Some(call) = &call {
            self.import_call(emitter, item, call, "", record)?;
        }
        if let Some((has_failed, result)) = result_in(item) {
            emitter.emit_result(&self.source_name(item), has_failed, result, time_of(record))?;
        } else if call.is_none() {
            emitter.pass_over(&type_name(item, "items"));
        }
        Ok(())
    }

    fn import_prompt(&mut self, emitter: &mut Emitter, message: Json, record: Json) -> Result<()> {
        let text = users_text(message);
        if text.is_empty() || self.waiting_prompts.len() == WAITING_PROMPTS_MAX {
            emitter.pass_over("turns with no text of a person's");
            return Ok(());
        }
        self.waiting_prompts.push(text);
        if self.call_number == 0 { Ok(()) } else { self.emit_prompts(emitter, record) }
    }

    fn emit_prompts(&mut self, emitter: &mut Emitter, record: Json) -> Result<()> {
        let session = self.session();
        for text in self.waiting_prompts.drain(..) {
            self.prompt_number += 1;
            let identity = self.prompt_number.to_string();
            emitter.emit_prompt(&Prompt {
                identity: &identity,
                session: &session,
                agent: None,
                time: time_of(record),
                text: &text,
            })?;
        }
        Ok(())
    }

    fn import_call(
        &mut self,
        emitter: &mut Emitter,
        given: Json,
        made: &ItemCall,
        said: &str,
        record: Json,
    ) -> Result<()> {
        self.emit_prompts(emitter, record)?;
        self.call_number += 1;
        let source_name = self.source_name(given);
        let id = emitter.unique_id(&source_name, &self.call_number.to_string());
        let time = time_of(record);
        let mut call = Call { untimed: time.is_none(), source_name: Some(source_name), ..Call::default() };
        call.set_text("id", &id);
        call.set_text("session", &self.session());
        call.set_text("action", &made.tool);
        call.set_args(made.input.as_deref().map(Json));
        call.set("time", time);
        call.set("model", record.at("model"));
        call.set_text("model_output", model_output(said));
        emitter.emit(call)
    }

    /// The source's ids repeat, both within a conversation and across conversations.
    fn source_name(&self, call_or_result: Json) -> String {
        format!("{}@{:.8}", call_id(call_or_result), self.conversation)
    }

    fn session(&self) -> String {
        format!("ses_{:.16}", self.conversation)
    }
}

fn time_of(record: Json<'_>) -> Option<Json<'_>> {
    first_of(record, &["created", "created_at"])
}

/// The messages of a conversation, a completion or a response. `None` if the record is a single message or item.
fn message_list(record: Json<'_>) -> Option<Json<'_>> {
    // In an item that has a result, `output` is what the tool returned.
    let output = record.at("output").filter(|output| output.shape() == Shape::List && result_in(record).is_none());
    first_of(record, &["messages", "choices"]).or(output)
}
