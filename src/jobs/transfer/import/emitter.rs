//! Turns the calls, prompts and results that an importer finds into proposals and messages, and passes them to the sink.

use super::{
    call::{Call, SourceDecision, write_object},
    imported::{Imported, Sink},
    message::result_value,
    options::{Format, Options},
    passed_over::PassedOver,
};
use crate::domain::{
    Error, Result,
    decision::Cause,
    digest::{Digest, Key},
    event::Event,
    json::{self, Json},
    proposal::{self, ParseOptions, Proposal},
    time::Time,
};
use serde_json::json;
use std::collections::{BTreeMap, HashMap};

/// What the files of one import share.
#[derive(Default)]
pub(super) struct Shared {
    pub passed_over: PassedOver,
    /// The calls that have no result yet, by the source's name for them. A result may be in another file than its call.
    open_calls: HashMap<Key, OpenCall>,
}

struct OpenCall {
    id: String,
    time: Option<Time>,
}

pub(super) struct Prompt<'a> {
    /// What tells this prompt from the others of its session.
    pub identity: &'a str,
    pub session: &'a str,
    pub agent: Option<&'a str>,
    pub time: Option<Json<'a>>,
    pub text: &'a str,
}

pub(super) struct Emitter<'a> {
    /// What `imported_from` says, and the agent unless the call or the user names one.
    pub source: &'static str,
    named_agent: Option<&'a str>,
    shared: &'a mut Shared,
    parse_options: ParseOptions,
    sink: Sink<'a>,
    /// The line of the record that is being imported.
    pub line: u64,
    /// Its number in the file, in which one line may hold many.
    pub record_number: u64,
    /// For each id in the source, the fingerprints of the different calls that have used it.
    fingerprints_by_id: HashMap<String, Vec<String>>,
    has_found_any: bool,
}

impl<'a> Emitter<'a> {
    pub fn new(format: Format, options: &'a Options, shared: &'a mut Shared, sink: Sink<'a>) -> Self {
        Self {
            source: format.name(),
            named_agent: options.agent.as_deref(),
            shared,
            parse_options: ParseOptions { tenant: options.tenant.clone(), zone: options.zone.clone() },
            sink,
            line: 0,
            record_number: 0,
            fingerprints_by_id: HashMap::new(),
            has_found_any: false,
        }
    }

    /// Whether the file has had a call, a message or an error, if only a copy of an earlier one.
    pub fn has_found_any(&self) -> bool {
        self.has_found_any
    }

    /// Makes the source's id unique: the second call to use it gets `id#2`, and so on. A call that was sent twice
    /// has the same `fingerprint` both times, and so keeps one id.
    pub fn unique_id(&mut self, id: &str, fingerprint: &str) -> String {
        let fingerprints = self.fingerprints_by_id.entry(id.to_owned()).or_default();
        let index = match fingerprints.iter().position(|known| known == fingerprint) {
            Some(index) => index,
            None => {
                fingerprints.push(fingerprint.to_owned());
                fingerprints.len() - 1
            }
        };
        if index == 0 { id.to_owned() } else { format!("{id}#{}", index + 1) }
    }

    /// Emits a record that is a proposal or another message already.
    pub fn emit_proposal(&mut self, bytes: &[u8]) -> Result<()> {
        let proposal = Proposal::parse_message(bytes, &self.parse_options);
        (self.sink)(self.line, proposal.map(Imported::from))
    }

    /// Reports a record that cannot be imported. The import goes on unless the sink fails.
    pub fn emit_error(&mut self, error: Error) -> Result<()> {
        self.has_found_any = true;
        (self.sink)(self.line, Err(error))
    }

    pub fn pass_over(&mut self, what: &str) {
        self.shared.passed_over.count(what);
    }

    /// As `pass_over`, for something that shows the file to be of its format.
    pub fn pass_over_known(&mut self, what: &str) {
        self.has_found_any = true;
        self.pass_over(what);
    }

    pub fn emit(&mut self, mut call: Call) -> Result<()> {
        let source_name = call.source_name.take();
        let imported = self.convert(call);
        if let Some(name) = source_name
            && let Ok(Imported { proposal: Proposal(draft), .. }) = &imported
            && let Some(id) = draft.request_id.clone()
        {
            self.shared.open_calls.insert(Key::of(&name), OpenCall { id, time: draft.proposed_at });
        }
        self.has_found_any = true;
        (self.sink)(self.line, imported)
    }

    pub fn emit_prompt(&mut self, prompt: &Prompt) -> Result<()> {
        let id =
            format!("prompt_{:.24}", Digest::of(json!([prompt.session, prompt.identity, prompt.text]).to_string()));
        let agent = prompt.agent.or(self.named_agent).unwrap_or(self.source);
        let time = prompt.time.map(Json::plain);
        let message = json!({"kind": "prompt", "id": id, "agent": agent, "session": prompt.session, "time": time, "text": prompt.text});
        self.emit_message(&message.to_string(), None)
    }

    /// Emits the receipt of the latest call that had this `source_name`.
    pub fn emit_result(&mut self, source_name: &str, has_failed: bool, result: Json, time: Option<Json>) -> Result<()> {
        let Some(call) = self.shared.open_calls.remove(&Key::of(source_name)) else {
            self.pass_over("results that are repeated, or whose call is not there");
            return Ok(());
        };
        let id = json::quoted(&call.id);
        let result = result_value(result);
        let digest = json::quoted(&Digest::of(&result).to_string());
        let is_storable = result.len() < proposal::BYTES_MAX / 2 && json::compact(&format!("[{result}]")).is_ok();
        let members = [
            ("kind", Json(r#""receipt""#)),
            ("id", Json(&id)),
            ("decision", Json(&id)),
            ("status", Json(if has_failed { r#""error""# } else { r#""ok""# })),
            ("time", time.unwrap_or(Json::NULL)),
            if is_storable { ("result", Json(&result)) } else { ("digest", Json(&digest)) },
        ];
        self.emit_message(&write_object(members), call.time)
    }

    /// A message is never put before `earliest`, whatever the source's clocks say.
    fn emit_message(&mut self, text: &str, earliest: Option<Time>) -> Result<()> {
        let imported = Proposal::parse_message(text.as_bytes(), &self.parse_options).map(|Proposal(mut draft)| {
            draft.imported_from = Some(self.source.to_owned());
            draft.proposed_at = draft.proposed_at.max(earliest);
            Imported { proposal: Proposal(draft), untimed: true }
        });
        self.has_found_any = true;
        (self.sink)(self.line, imported)
    }

    /// The call is written as JSON and parsed again, so that it passes the same checks as any other proposal.
    fn convert(&self, mut call: Call) -> Result<Imported> {
        if !call.has("agent") {
            call.set_text("agent", self.named_agent.unwrap_or(self.source));
        }
        call.set(proposal::TOOL_CALL, Some(Json("true")));
        let text = write_object(call.fields.iter().map(|(name, value)| (name, Json(value))));
        let Proposal(mut event) = Proposal::parse(text.as_bytes(), &self.parse_options)?;

        event.imported_from = Some(self.source.to_owned());
        let mut withheld = BTreeMap::new();
        for path in call.masked {
            withheld.insert(path, Cause::Masked.to_string());
        }
        if call.args_not_stored {
            withheld.insert("args".to_owned(), Cause::NotStored.to_string());
        }
        event.withheld = if withheld.is_empty() { None } else { Some(withheld) };
        if let Some(decision) = call.decision {
            record_decision(decision, &mut event);
        }
        Ok(Imported { proposal: Proposal(event), untimed: call.untimed })
    }
}

fn record_decision(decision: SourceDecision, event: &mut Event) {
    event.outcome = Some(decision.outcome);
    event.enforced = Some(decision.enforced);
    event.reason = decision.reason;
    event.approvers = decision.approvers;
    event.rule = decision.matched.first().cloned();
    event.matched = Some(decision.matched);
    event.undetermined = Some(Vec::new());
    event.signals = Some(Vec::new());
}
