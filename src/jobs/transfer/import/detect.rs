//! Detects the format of a file of history.

use super::options::Format;
use crate::domain::{Error, Result};
use crate::storage::{
    foreign::Database,
    input::{Input, first_keys, is_export},
};
use std::collections::BTreeSet;

pub(super) const MEMNOX_TABLE: &str = "events";
pub(super) const SHADOWAUDIT_TABLE: &str = "audit_events";

/// Each format, with the keys that give it away. The first format that has one of a record's keys is chosen.
const DISTINCTIVE_KEYS: [(Format, &[&str]); 6] = [
    (Format::Memnox, &["occurredAt", "schemaVersion"]),
    (Format::ShadowAudit, &["entry_hash", "tool_name", "capfence_replay_version"]),
    (Format::Opa, &["decision_id"]),
    (Format::Otel, &["resourceSpans", "batches", "span_id", "spanId"]),
    (Format::ClaudeCode, &["parentUuid", "leafUuid", "sessionId"]),
    (Format::OpenAi, &["role", "messages", "choices", "call_id", "server_label", "output", "payload"]),
];

/// Detects the format of an SQLite file by its tables.
pub(super) fn database_format(database: &Database, name: &str) -> Result<Format> {
    if database.has_table(MEMNOX_TABLE)? {
        return Ok(Format::Memnox);
    }
    if database.has_table(SHADOWAUDIT_TABLE)? {
        return Ok(Format::ShadowAudit);
    }
    Err(Error::input(format!(
        "{name} is no audit log of ShadowAudit or Memnox; give ShadowAudit's approvals.db as --payloads"
    )))
}

/// Detects the format of a JSON file by the first record that shows one. If none does, the file is read as proposals.
pub(super) fn json_format(input: &mut Input) -> Result<Format> {
    if is_export(input)? {
        return Err(Error::input(format!(
            "{} is an export of a trail, not proposals; use `precedent replay` or `precedent audit verify` on it",
            input.name
        )));
    }
    let objects = first_keys(input)?;
    Ok(objects.iter().find_map(format_with_keys).unwrap_or(Format::Proposals))
}

fn format_with_keys(keys: &BTreeSet<String>) -> Option<Format> {
    if keys.contains("agent") && keys.contains("action") {
        return Some(Format::Proposals);
    }
    for (format, distinctive) in DISTINCTIVE_KEYS {
        if distinctive.iter().any(|key| keys.contains(*key)) {
            return Some(format);
        }
    }
    None
}
