//! Turns the calls that an importer finds into proposals, and passes them to the sink.

use super::{
    call::{Call, SourceDecision, write_object},
    imported::{Imported, Sink},
    options::{Format, Options},
};
use crate::domain::{
    Error, Result,
    decision::Cause,
    event::Event,
    json::Json,
    proposal::{self, ParseOptions, Proposal},
};
use std::collections::{BTreeMap, HashMap};

pub(super) struct Emitter<'a> {
    format: Format,
    /// The agent of a call that names none.
    default_agent: &'a str,
    parse_options: ParseOptions,
    sink: Sink<'a>,
    /// The line of the record that is being imported.
    pub line: u64,
    /// For each id in the source, the fingerprints of the different calls that have used it.
    fingerprints_by_id: HashMap<String, Vec<String>>,
    emitted: u64,
}

impl<'a> Emitter<'a> {
    pub fn new(format: Format, options: &'a Options, sink: Sink<'a>) -> Self {
        Self {
            format,
            default_agent: options.agent.as_deref().unwrap_or(format.name()),
            parse_options: ParseOptions { tenant: options.tenant.clone(), zone: options.zone.clone() },
            sink,
            line: 0,
            fingerprints_by_id: HashMap::new(),
            emitted: 0,
        }
    }

    /// How many calls and errors have been emitted.
    pub fn emitted(&self) -> u64 {
        self.emitted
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
        self.emitted += 1;
        (self.sink)(self.line, Err(error))
    }

    pub fn emit(&mut self, call: Call) -> Result<()> {
        let imported = self.convert(call);
        self.emitted += 1;
        (self.sink)(self.line, imported)
    }

    /// The call is written as JSON and parsed again, so that it passes the same checks as any other proposal.
    fn convert(&self, mut call: Call) -> Result<Imported> {
        if !call.has("agent") {
            call.set_text("agent", self.default_agent);
        }
        call.set(proposal::TOOL_CALL, Some(Json("true")));
        let text = write_object(call.fields.iter().map(|(name, value)| (name, Json(value))));
        let Proposal(mut event) = Proposal::parse(text.as_bytes(), &self.parse_options)?;

        event.imported_from = Some(self.format.to_string());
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
