//! Imports the audit logs and traces of ShadowAudit and of its successor CapFence. A log's hash chain is checked.

use super::{
    call::{Call, SourceDecision, first_of, object_of, write_object},
    emitter::Emitter,
    options::RECORD_BYTES_MAX,
    peers::broken_chain,
    python_json,
};
use crate::domain::{
    Result,
    decision::Outcome,
    digest::Digest,
    json::{self, Json},
};
use crate::storage::{
    foreign::{Database, SQLITE_MAGIC},
    input::Input,
};
use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
};

const SOURCE: &str = "ShadowAudit";

/// The columns that ShadowAudit's `entry_hash` covers.
const HASHED_COLUMNS: [&str; 11] = [
    "agent_id",
    "task_context",
    "risk_category",
    "decision",
    "risk_score",
    "threshold",
    "payload_hash",
    "reason",
    "latency_ms",
    "timestamp",
    "prev_hash",
];
/// The further columns that CapFence's `entry_hash` covers.
const CAPFENCE_HASHED_COLUMNS: [&str; 9] = [
    "actor",
    "action",
    "resource",
    "environment",
    "capability",
    "approval_state",
    "policy_decision",
    "execution_result",
    "metadata_json",
];

pub(super) struct ShadowAuditImporter {
    /// The arguments of calls, by their hash. An audit row holds only the hash.
    payloads: HashMap<String, String>,
    /// An export lists the newest row first, so the rows are kept and checked once all are read.
    audit_rows: Vec<AuditRow>,
}

struct AuditRow {
    line: u64,
    json: String,
}

impl ShadowAuditImporter {
    /// `payload_files` are traces or approvals databases, which hold the arguments of calls.
    pub fn new(payload_files: &[PathBuf]) -> Result<Self> {
        let mut importer = Self { payloads: HashMap::new(), audit_rows: Vec::new() };
        for path in payload_files {
            importer.load_payloads(path)?;
        }
        Ok(importer)
    }

    fn load_payloads(&mut self, path: &Path) -> Result<()> {
        let mut input = Input::open(path)?;
        let loaded = if input.peek(SQLITE_MAGIC.len())? == SQLITE_MAGIC {
            Database::open(path)?.rows("approvals", |row| self.keep_payload(&row))
        } else {
            self.load_payloads_of_trace(input)
        };
        loaded.map_err(|error| error.at(path.display()))
    }

    fn load_payloads_of_trace(&mut self, trace: Input) -> Result<()> {
        for record in trace.records(RECORD_BYTES_MAX) {
            let bytes = record?.bytes.unwrap_or_default();
            self.keep_payload(&String::from_utf8_lossy(&bytes))?;
        }
        Ok(())
    }

    fn keep_payload(&mut self, record: &str) -> Result<()> {
        let record = json::compact(record)?;
        if let Some(payload) = Json(&record).at("payload") {
            // A database holds the payload as text, and a trace holds it as JSON.
            let payload = json::compact(&payload.plain())?;
            self.payloads.insert(python_json::hash(Json(&payload)), payload);
        }
        Ok(())
    }

    /// A record is a call in a trace, a trace's header, or an audit row. Audit rows wait for `finish`.
    pub fn import(&mut self, emitter: &mut Emitter, record: Json) -> Result<()> {
        if record.get("tool_name").is_some() {
            return import_traced_call(emitter, record);
        }
        let is_trace_header = record.get("capfence_replay_version").is_some();
        if !is_trace_header {
            self.audit_rows.push(AuditRow { line: emitter.line, json: record.0.to_owned() });
        }
        Ok(())
    }

    /// Checks the chain of the audit rows, and imports each row that matches its own hash.
    pub fn finish(&mut self, emitter: &mut Emitter) -> Result<()> {
        let mut audit_rows = mem::take(&mut self.audit_rows);
        audit_rows.sort_by_cached_key(|row| Json(&row.json).get("id").and_then(Json::integer));

        let mut last_hash = None;
        for audit_row in &audit_rows {
            emitter.line = audit_row.line;
            let row = Json(&audit_row.json);
            let id = row.get("id").unwrap_or(Json::NULL);
            let hash = row.text_at("entry_hash").unwrap_or_default();
            let mut expected_link = last_hash.replace(hash.clone());
            // An export may begin in the middle of the chain, but the first row of all links to nothing.
            if expected_link.is_none() && id == Json("1") {
                expected_link = Some("".into());
            }

            if !matches_hash(row, &hash) {
                let cause = format!("content-mismatch in row {}, which is left out", id.0);
                emitter.emit_error(broken_chain(SOURCE, &cause))?;
                continue;
            }
            let link = row.text_at("prev_hash").unwrap_or_default();
            if expected_link.is_some_and(|expected| expected != link) {
                let cause = "prev-hash-mismatch: a row before this one is missing or changed";
                emitter.emit_error(broken_chain(SOURCE, cause))?;
            }
            emitter.emit(self.call_of_audit_row(row, &hash))?;
        }
        Ok(())
    }

    fn call_of_audit_row(&self, row: Json, hash: &str) -> Call {
        let args = row.text_at("payload_hash").and_then(|payload_hash| self.payloads.get(&*payload_hash));
        let mut call = Call { decision: Some(recorded_decision(row)), ..Call::default() };
        call.set_text("id", &format!("shadowaudit_{hash:.24}"));
        call.set("agent", row.at("agent_id"));
        call.set("time", row.at("timestamp"));
        call.set("action", first_of(row, &["capability", "task_context"]));
        call.set("environment", row.at("environment"));
        call.set_args(args.map(|args| Json(args)));
        call.set_raw("context", context(row));
        call
    }
}

fn import_traced_call(emitter: &mut Emitter, record: Json) -> Result<()> {
    // Every trace numbers its calls from 1, so a digest of the content goes into the id.
    let call_id = record.at("call_id").map_or("call".into(), Json::plain);
    let id_with_digest = format!("{call_id}@{:.8}", Digest::of(record.0));
    // Equal records in a trace are separate calls, so no two get the same fingerprint.
    let fingerprint = emitter.record_number.to_string();

    let mut call = Call { untimed: true, ..Call::default() };
    call.set_text("id", &emitter.unique_id(&id_with_digest, &fingerprint));
    call.set("action", record.at("tool_name"));
    call.set_args(record.at("payload"));
    call.set_raw("context", context(record));
    emitter.emit(call)
}

fn context(record: Json) -> Option<String> {
    object_of([("risk_category", record.at("risk_category"))])
}

/// Whether the row has this hash, by ShadowAudit's columns or by CapFence's.
fn matches_hash(row: Json, hash: &str) -> bool {
    hash_of_columns(row, HASHED_COLUMNS) == hash
        || hash_of_columns(row, HASHED_COLUMNS.into_iter().chain(CAPFENCE_HASHED_COLUMNS)) == hash
}

fn hash_of_columns(row: Json, columns: impl IntoIterator<Item = &'static str>) -> String {
    let members = columns.into_iter().map(|column| (column, row.get(column).unwrap_or(Json::NULL)));
    python_json::hash(Json(&write_object(members)))
}

/// A row's `decision` says only whether the call passed. The first word of its `reason` tells the rest.
fn recorded_decision(row: Json) -> SourceDecision {
    let reason = row.text_at("reason").unwrap_or_default();
    let passed = row.text_at("decision").as_deref() == Some("pass");
    let first_word = reason.split([':', ' ']).next().unwrap_or_default();
    let outcome = match first_word {
        "approval_required" => Outcome::RequireApproval,
        "policy_deny" | "policy_default_deny" | "drift_detected" => Outcome::Block,
        _ if !passed => Outcome::Block,
        "pass" => Outcome::Warn,
        _ => Outcome::Allow,
    };
    // A call that passed in spite of a hold or a block was only observed.
    let enforced = !passed || outcome <= Outcome::Warn;
    SourceDecision { enforced, ..SourceDecision::enforced(outcome, &reason) }
}
