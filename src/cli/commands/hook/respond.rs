//! Answers one hook event: it records a prompt, decides a call before it runs, or records its result.

use super::{
    answer,
    args::Args,
    context::context_of,
    dialect::{CURSOR_MCP, CURSOR_SHELL, Moment},
    journal::{EqualCalls, Journal},
    payload::{Payload, ToolCall},
};
use crate::cli::{
    args::{Global, duration},
    exit::Exit,
    output,
};
use crate::domain::{
    Error, ErrorKind, Result,
    coding_tools::{CodingAgent, is_users_own},
    digest::Digest,
    event::STORED_BYTES_MAX,
    json::{self, Json},
    proposal,
};
use crate::server::client::{Clearance, Client};
use crate::storage::keys;
use serde_json::json;
use std::{env, time::Duration};

pub fn run(global: &Global, installed_for: CodingAgent, args: &Args) -> Result<Exit> {
    let payload = Payload::read(installed_for)?;
    let named_agent = args.agent.as_deref().filter(|agent| *agent != installed_for.name());
    let agent = named_agent.unwrap_or(payload.sender.name());
    let hook = Hook { global, args, payload: &payload, agent, journal: Journal::new() };
    match payload.moment {
        Moment::Prompt => return hook.on_prompt(),
        Moment::BeforeTool => hook.before_tool()?,
        Moment::AfterTool | Moment::AfterFailure => hook.after_tool()?,
    }
    Ok(Exit::Done)
}

struct Hook<'a> {
    global: &'a Global,
    args: &'a Args,
    payload: &'a Payload,
    agent: &'a str,
    journal: Journal,
}

impl Hook<'_> {
    fn client(&self) -> Result<Client> {
        self.args.gate.client(self.global)
    }

    /// A prompt that cannot be recorded still reaches the model. Its addresses are then not trusted, which is safe.
    fn on_prompt(&self) -> Result<Exit> {
        answer::accept_prompt(self.payload)?;
        let Err(error) = self.record_prompt() else { return Ok(Exit::Done) };
        output::error(format!("precedent has not recorded this prompt: {error}"));
        Ok(Exit::Failed)
    }

    fn record_prompt(&self) -> Result<()> {
        let text = self.payload.json().text_at("prompt").unwrap_or_default();
        if self.args.no_prompts || !is_users_own(&text) {
            return Ok(());
        }
        let session = self.payload.session().and_then(Json::text);
        let id = self.payload.occasion().map(|occasion| self.made_up_id("prompt", &[&occasion, &text]));
        let prompt = json!({"kind": "prompt", "id": id, "agent": self.agent, "session": session, "text": text});
        self.client()?.send(prompt.to_string())
    }

    fn before_tool(&self) -> Result<()> {
        if self.args.mcp_event && self.payload.lacks_mcp_server() {
            return answer::go(self.payload, None);
        }
        let call = self.payload.tool_call()?;
        match self.clear(&call).unwrap_or_else(|error| Clearance::failure(&error)) {
            Clearance::Go { warning, .. } => answer::go(self.payload, warning.as_deref()),
            Clearance::Stop { why, is_failure } => answer::stop(self.payload, &why, is_failure),
        }
    }

    fn clear(&self, call: &ToolCall) -> Result<Clearance> {
        let client = self.client()?;
        let entry = self.journal_entry(call);
        let random_id = format!("call_{:.24}", keys::random()?);
        let id = match self.payload.call_id() {
            Some(id) if self.has_reliable_ids() => id.into_owned(),
            _ => self.journal.update(&entry, |calls| {
                let id = self.id_among(calls, &entry).unwrap_or(random_id);
                calls.open(&id, &self.payload.event);
                id
            })?,
        };
        let context = context_of(self.payload, call);
        match self.ask(&client, &id, call, &context) {
            // Some models number their calls from one in each session, so an id may be taken by another call.
            Err(error) if error.kind() == ErrorKind::Conflict => {
                let id = self.made_up_id("call", &[&id, &call.standard.action, &call.standard.args, &context]);
                self.journal.update(&entry, |calls| calls.open(&id, &self.payload.event))?;
                self.ask(&client, &id, call, &context)
            }
            result => result,
        }
    }

    /// Whether every event about a call has its id, so that the journal is not needed.
    fn has_reliable_ids(&self) -> bool {
        matches!(self.payload.sender, CodingAgent::ClaudeCode | CodingAgent::Codex)
    }

    /// The id that another delivery of the same call has too, if there is one.
    fn id_among(&self, calls: &EqualCalls, entry: &Digest) -> Option<String> {
        if let Some(id) = self.payload.call_id() {
            return Some(id.into_owned());
        }
        if [CURSOR_SHELL, CURSOR_MCP].contains(&self.payload.event.as_str()) {
            return calls.awaiting(&self.payload.event).map(str::to_owned);
        }
        let finished = calls.finished.as_deref().unwrap_or_default();
        Some(self.made_up_id("call", &[&self.payload.occasion()?, &entry.to_string(), finished]))
    }

    fn ask(&self, client: &Client, id: &str, call: &ToolCall, context: &str) -> Result<Clearance> {
        let [quoted_id, agent, action] = [id, self.agent, &call.standard.action].map(json::quoted);
        let fields = [
            ("id", Some(Json(&quoted_id))),
            ("agent", Some(Json(&agent))),
            ("session", self.payload.session()),
            ("action", Some(Json(&action))),
            proposal::tool_call_field(Some(Json(&action))),
            ("args", Some(Json(&call.standard.args))),
            ("context", Some(Json(context))),
        ];
        let wait = self.args.wait.map_or(Duration::ZERO, duration);
        let is_still_wanted = || true;
        client.try_ask(&fields, wait, is_still_wanted, |decision| self.shared_release_key(decision))
    }

    /// An agent gives one call to each installed hook, and each may use its release once. If the same hook gets the
    /// call again, then the agent means to run it again.
    fn shared_release_key(&self, decision: &str) -> Option<String> {
        // Claude Code and Codex run their hooks side by side, so one that does not wait has no part in a release.
        if self.has_reliable_ids() && self.args.wait.is_none() {
            return None;
        }
        let command_line: Vec<_> = env::args_os().collect();
        let delivery = Digest::of(format!("{decision} {} {command_line:?}", self.payload.event));
        self.journal.claim(&delivery).then(|| self.made_up_id("release", &[decision]))
    }

    fn after_tool(&self) -> Result<()> {
        let Some((status, result)) = self.payload.outcome() else { return Ok(()) };
        let entry = self.payload.tool_call().ok().map(|call| self.journal_entry(&call));
        let noted_id = match entry {
            Some(entry) if self.journal.has(&entry) => self.journal.update(&entry, EqualCalls::finish)?,
            _ => None,
        };
        let client = self.client()?;
        match (noted_id, self.payload.call_id()) {
            (Some(id), _) if result.0.len() <= STORED_BYTES_MAX => {
                // With an id of its own, a receipt that is delivered twice is recorded once.
                let own_id = self.made_up_id("receipt", &[&id, status, result.0]);
                let decision = json::quoted(&id);
                let head = format!(r#""kind":"receipt","id":"{own_id}","decision":{decision},"status":"{status}""#);
                client.send(format!(r#"{{{head},"result":{}}}"#, result.0))
            }
            (Some(id), _) => client.receipt(&id, status, result),
            (None, Some(id)) => client.receipt(&id, status, result),
            (None, None) => {
                Err(Error::not_found("no decision is known for this call; is the hook installed before tools too?"))
            }
        }
    }

    /// The name under which the journal keeps the calls that are equal to this one.
    fn journal_entry(&self, call: &ToolCall) -> Digest {
        let gate = self.args.gate.url.clone().unwrap_or_else(|| self.global.data.display().to_string());
        let id = self.payload.call_id().filter(|_id| self.has_reliable_ids()).unwrap_or_default();
        // Only one of Cursor's events names the server of an MCP tool.
        let tool = call.standard.action.rsplit("__").next().unwrap_or_default();
        let mut args = String::new();
        Json(&call.standard.args).write_sorted(&mut args);
        self.digest(&[&gate, &id, tool, &args])
    }

    fn made_up_id(&self, kind: &str, parts: &[&str]) -> String {
        format!("{kind}_{:.24}", self.digest(parts))
    }

    fn digest(&self, parts: &[&str]) -> Digest {
        let Json(session) = self.payload.session().unwrap_or(Json::NULL);
        Digest::of(json!([session, parts]).to_string())
    }
}
