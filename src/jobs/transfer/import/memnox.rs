//! Imports the decisions in Memnox's event log, export or database. An event log's hash chain is checked.

use super::{
    call::{Call, SourceDecision, first_of, object_of, write_object},
    emitter::Emitter,
    peers::{self, broken_chain},
};
use crate::domain::{Error, Result, decision::Outcome, digest::Digest, json::Json, text::quote};

const SOURCE: &str = "Memnox";

/// The members of an event that go into the proposal's `context`.
const CONTEXT_KEYS: [&str; 5] = ["provider", "dataClassification", "jurisdiction", "workingDirectory", "branch"];

#[derive(Default)]
pub(super) struct MemnoxImporter {
    /// The hash of the last chained event.
    last_hash: Option<String>,
}

/// What checking an event against the hash chain found.
enum ChainCheck {
    Intact,
    /// The event is sound, but it does not link to the one before.
    BrokenLink,
    MissingHash,
    ContentMismatch,
}

impl MemnoxImporter {
    pub fn import(&mut self, emitter: &mut Emitter, event: Json) -> Result<()> {
        let is_chained = event.at("occurredAt").is_some();
        if is_chained {
            match self.check_chain(event) {
                ChainCheck::Intact => {}
                ChainCheck::BrokenLink => {
                    let cause = "prev-hash-mismatch: an event before this one is missing or changed";
                    emitter.emit_error(broken_chain(SOURCE, cause))?;
                }
                ChainCheck::MissingHash => {
                    return emitter.emit_error(broken_chain(SOURCE, "missing-hash; the event is left out"));
                }
                ChainCheck::ContentMismatch => {
                    return emitter.emit_error(broken_chain(SOURCE, "content-mismatch; the event is left out"));
                }
            }
        }
        import_decision(emitter, event)
    }

    fn check_chain(&mut self, event: Json) -> ChainCheck {
        let hash = event.text_at("hash").unwrap_or_default();
        let link = event.text_at("prevHash").unwrap_or_default();
        // The first event links to a hash of zeroes.
        let expected_link = self.last_hash.replace(hash.to_string()).unwrap_or_else(|| Digest::default().to_string());
        if hash.is_empty() {
            ChainCheck::MissingHash
        } else if !content_hash(event, &link).is(&hash) {
            ChainCheck::ContentMismatch
        } else if link != expected_link {
            ChainCheck::BrokenLink
        } else {
            ChainCheck::Intact
        }
    }
}

/// Memnox hashes the event with sorted keys and without its two hashes, followed by the hash that it links to.
fn content_hash(event: Json, link: &str) -> Digest {
    let content = write_object(event.entries().filter(|(key, _)| key != "hash" && key != "prevHash"));
    let mut hashed = String::new();
    Json(&content).write_sorted(&mut hashed);
    hashed.push_str(link);
    Digest::of(hashed)
}

fn import_decision(emitter: &mut Emitter, event: Json) -> Result<()> {
    let Some(action) = decided_action(event) else { return Ok(()) };
    let effect = event.text_at("effect").unwrap_or_default();
    let Some(applied) = peers::outcome(&effect) else {
        return emitter.emit_error(Error::input(format!("the effect {} is none that Memnox has", quote(&effect))));
    };

    let decision = recorded_decision(event, applied);
    let mut call = Call { args_not_stored: true, decision: Some(decision), ..Call::default() };
    call.set("id", event.at("id"));
    call.set("action", Some(action));
    call.set("agent", first_of(event, &["agentName", "agent"]));
    call.set("time", first_of(event, &["occurredAt", "at"]));
    call.set("session", event.at("sessionId"));
    call.set("target", event.at("target"));
    call.set("environment", event.at("environment"));
    call.set("project", event.at("projectId"));
    call.set("on_behalf_of", event.at("principal"));
    call.set("model", event.at("model"));
    call.set_raw("context", object_of(CONTEXT_KEYS.map(|key| (key, event.at(key)))));
    emitter.emit(call)
}

/// The action that an event decides. `None` for the other records: votes, outcomes and administration share the log,
/// and an export starts with a header.
fn decided_action(event: Json<'_>) -> Option<Json<'_>> {
    if let Some(operation) = event.at("operation") {
        return Some(operation);
    }
    if event.at("policyVersion").is_some() { event.at("action") } else { None }
}

/// `applied` is the outcome that took effect.
fn recorded_decision(event: Json, applied: Outcome) -> SourceDecision {
    let unenforced = unenforced_outcome(event);
    SourceDecision {
        outcome: unenforced.unwrap_or(applied),
        enforced: unenforced.is_none(),
        reason: event.text_at("reason").map(String::from),
        matched: matched_rules(event),
        approvers: event.at("approvers").map(texts),
    }
}

/// The outcome that Memnox would have applied, if it was only observing.
fn unenforced_outcome(event: Json) -> Option<Outcome> {
    let mode = first_of(event, &["enforcementMode", "mode"])?;
    if mode.plain() == "enforce" {
        return None;
    }
    let effect = first_of(event, &["withheldEffect", "shadowEffect"])?;
    peers::outcome(&effect.plain())
}

fn matched_rules(event: Json) -> Vec<String> {
    if let Some(list) = event.at("matchedPolicies") {
        return texts(list);
    }
    match first_of(event, &["ruleName", "rule.name"]) {
        Some(name) => vec![name.plain().into_owned()],
        None => Vec::new(),
    }
}

fn texts(list: Json) -> Vec<String> {
    list.items().map(|item| item.plain().into_owned()).collect()
}
