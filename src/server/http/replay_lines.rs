//! The changed and not replayed decisions of a replay, kept in a temporary file so that they can be listed.

use crate::domain::{Context, Result};
use crate::encoding::csv;
use crate::jobs::replay::{Group, Line};
use serde_json::Value;
use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
};

/// Later decisions are still counted in the report, but cannot be listed.
const FILE_BYTES_MAX: usize = 128 << 20;
const UNUSABLE: &str = "cannot use a temporary file";
/// What a report calls the actions past its limit on groups.
const OTHER_ACTIONS: &str = "(others)";
const CSV_COLUMNS: [&str; 14] = [
    "audit_event_id",
    "tenant",
    "seq",
    "at",
    "agent",
    "session",
    "action",
    "original",
    "replayed",
    "change",
    "original_rule",
    "rule",
    "not_replayed",
    "detail",
];

pub(super) struct KeptLines {
    file: BufWriter<File>,
    bytes: usize,
    /// How many decisions did not fit.
    pub left_out: u64,
}

/// Which lines are wanted.
pub(super) enum Part<'a> {
    All,
    Group(&'a Group),
    NotReplayed,
}

impl KeptLines {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile().or_failed(UNUSABLE)?), bytes: 0, left_out: 0 })
    }

    pub fn add(&mut self, line: &Line) -> Result<()> {
        if self.bytes >= FILE_BYTES_MAX {
            self.left_out += 1;
            return Ok(());
        }
        let text = serde_json::to_string(line).or_failed(UNUSABLE)?;
        self.bytes += text.len();
        writeln!(self.file, "{text}").or_failed(UNUSABLE)
    }

    /// Gives each wanted line, in the order of the replay.
    pub fn each(&mut self, part: &Part, mut each: impl FnMut(Value)) -> Result<()> {
        self.file.rewind().or_failed(UNUSABLE)?;
        for text in BufReader::new(self.file.get_ref()).lines() {
            let line = serde_json::from_str(&text.or_failed(UNUSABLE)?).or_failed(UNUSABLE)?;
            if part.has(&line) {
                each(line);
            }
        }
        Ok(())
    }
}

impl Part<'_> {
    fn has(&self, line: &Value) -> bool {
        let group = match self {
            Self::All => return true,
            Self::NotReplayed => return !line["not_replayed"].is_null(),
            Self::Group(group) => group,
        };
        let members = [
            ("change", Some(group.change.name())),
            ("original", Some(&*group.from)),
            ("replayed", Some(&*group.to)),
            ("original_rule", group.original_rule.as_deref()),
            ("rule", group.rule.as_deref()),
        ];
        // A line has its group's nuance at the end of its detail.
        let detail = line["detail"].as_str().unwrap_or_default();
        let has_nuance = match &group.nuance {
            Some(nuance) => detail.ends_with(&format!(" ({nuance})")),
            None => !detail.ends_with(" enforced)"),
        };
        let has_action = group.action == OTHER_ACTIONS || line["action"] == group.action;
        has_action && has_nuance && members.into_iter().all(|(name, value)| line[name].as_str() == value)
    }
}

pub(super) fn csv_header() -> String {
    csv::row(CSV_COLUMNS)
}

pub(super) fn csv_row(line: &Value) -> String {
    csv::row(CSV_COLUMNS.map(|column| match &line[column] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }))
}
