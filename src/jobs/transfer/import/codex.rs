//! Imports the log that Codex keeps of a session. Each line wraps a `payload`, which is often a Responses item.

use super::{
    call::{Call, items_of},
    emitter::{Emitter, Prompt},
    message::{has_type, model_output, text_of, type_name, users_text},
    openai_item::{ItemCall, call_id, call_in, result_in},
};
use crate::domain::{
    Result,
    coding_tools::{CodingAgent, StandardCall, is_users_own},
    digest::Digest,
    json::Json,
};
use serde_json::json;
use std::mem;

#[derive(Default)]
pub(super) struct CodexImporter {
    session: String,
    is_subagent: bool,
    /// The folder in which the session started.
    project_root: Option<String>,
    cwd: Option<String>,
    model: String,
    /// What the model has said since its last call.
    said: String,
    /// The latest prompt, until its twin comes. Codex logs a prompt both as an item and as an event.
    unpaired_prompt: Option<(PromptForm, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum PromptForm {
    Item,
    Event,
}

pub(super) fn is_log_line(record: Json) -> bool {
    record.at("payload").is_some() && record.at("type").is_some()
}

impl CodexImporter {
    pub fn import(&mut self, emitter: &mut Emitter, line: Json) -> Result<()> {
        emitter.source = CodingAgent::Codex.name();
        let payload = line.at("payload").unwrap_or(Json::NULL);
        let text_at = |path| payload.text_at(path).map(String::from);
        if self.session.is_empty() {
            self.session = text_at("id")
                .filter(|_id| has_type(line, "session_meta"))
                .unwrap_or_else(|| format!("ses_{:.16}", Digest::of(line.0)));
        }
        match &*line.text_at("type").unwrap_or_default() {
            "session_meta" => {
                self.session = text_at("id").unwrap_or(mem::take(&mut self.session));
                self.is_subagent = payload.at("source.subagent").is_some();
                self.project_root = text_at("cwd");
                self.cwd = text_at("cwd");
            }
            "turn_context" => {
                self.cwd = text_at("cwd").or(self.cwd.take());
                self.model = text_at("model").unwrap_or_default();
            }
            "response_item" => return self.import_item(emitter, line, payload),
            "event_msg" if has_type(payload, "user_message") => {
                return self.import_prompt(emitter, line, PromptForm::Event, text_at("message").unwrap_or_default());
            }
            _ => emitter.pass_over(&type_name(line, "lines")),
        }
        Ok(())
    }

    fn import_item(&mut self, emitter: &mut Emitter, line: Json, item: Json) -> Result<()> {
        if let Some(call) = call_in(item) {
            return self.import_call(emitter, line, item, &call);
        }
        if let Some((has_failed, result)) = result_in(item) {
            return emitter.emit_result(&self.source_name(item), has_failed, result, line.at("timestamp"));
        }
        let mut kinds = items_of(item.at("internal_chat_message_metadata_passthrough.content_item_kinds"));
        match item.text_at("role").as_deref() {
            Some("assistant") => self.said = text_of(item),
            Some("user") if kinds.all(|kind| kind.plain().starts_with("user.")) => {
                return self.import_prompt(emitter, line, PromptForm::Item, users_text(item));
            }
            Some(_) => emitter.pass_over("turns that no person wrote"),
            None => emitter.pass_over(&type_name(item, "items")),
        }
        Ok(())
    }

    fn import_prompt(&mut self, emitter: &mut Emitter, line: Json, form: PromptForm, text: String) -> Result<()> {
        if self.is_subagent || !is_users_own(&text) {
            emitter.pass_over("turns that no person wrote");
            return Ok(());
        }
        self.said.clear();
        if self.unpaired_prompt.take().is_some_and(|(other_form, other_text)| other_form != form && other_text == text)
        {
            return Ok(());
        }
        let time = line.at("timestamp");
        emitter.emit_prompt(&Prompt { identity: line.0, session: &self.session, agent: None, time, text: &text })?;
        self.unpaired_prompt = Some((form, text));
        Ok(())
    }

    fn import_call(&mut self, emitter: &mut Emitter, line: Json, item: Json, made: &ItemCall) -> Result<()> {
        let input = made.input.as_deref().map_or(Json("{}"), Json);
        let standard = StandardCall::of(CodingAgent::Codex, &made.tool, input, self.cwd.as_deref());
        let source_name = self.source_name(item);
        let id = emitter.unique_id(&source_name, &Digest::of(line.0).to_string());
        let mut context = json!({"cwd": standard.cwd, "tool": made.tool, "project_root": self.project_root});
        context.as_object_mut().into_iter().for_each(|members| members.retain(|_key, value| !value.is_null()));

        let mut call = Call { source_name: Some(source_name), ..Call::default() };
        call.set_text("id", &id);
        call.set_text("session", &self.session);
        call.set_text("action", &standard.action);
        call.set_args(Some(Json(&standard.args)));
        call.set("time", line.at("timestamp"));
        call.set_text("model", &self.model);
        call.set_raw("context", Some(context.to_string()));
        call.set_text("model_output", model_output(&mem::take(&mut self.said)));
        emitter.emit(call)
    }

    /// Some models number their calls from one in each session.
    fn source_name(&self, item: Json) -> String {
        format!("{}@{:.8}", call_id(item), Digest::of(&self.session))
    }
}
