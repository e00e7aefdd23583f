//! `policy eval`: decides proposals in order from empty state, and records nothing.

use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Style, paint},
    views,
};
use crate::domain::{
    Result,
    event::{Cell, Column, Event, Row},
    json,
    proposal::{self, ParseOptions, Proposal},
    text::visible,
};
use crate::encoding::event_json;
use crate::jobs::policies::{PolicyFile, cases::Sandbox};
use crate::storage::{input::Input, now};
use serde_json::json;
use std::path::Path;

/// The fields that the JSON leaves out: the inputs, and those that only an event in a chain has.
const OMITTED: [Column; 9] = [
    Column::Format,
    Column::Seq,
    Column::Id,
    Column::RecordedAt,
    Column::Args,
    Column::Context,
    Column::ModelOutput,
    Column::PrevHash,
    Column::Hash,
];

pub fn run(global: &Global, path: &Path, proposals: &Path) -> Result<Exit> {
    let file = PolicyFile::load(path)?;
    let mut sandbox = Sandbox::new(&file.policy, now());
    let mut exit = Exit::Done;
    for record in Input::open(proposals)?.records(proposal::BYTES_MAX) {
        let record = record?;
        let line = record.line;
        let text = match decide(&mut sandbox, record.bytes.as_deref()) {
            Ok(event) if global.json => decision_json(&event),
            Ok(event) => format!("{line:>4}  {}", views::events::verdict(&event)),
            Err(error) => {
                exit = Exit::BadInput;
                if global.json {
                    json!({"error": error.to_string(), "line": line}).to_string()
                } else {
                    format!("{line:>4}  {}: {}", paint("error", Style::Bad), visible(&error.to_string()))
                }
            }
        };
        output::print_line(text)?;
        // A program that writes one line at a time to standard input waits for each answer.
        if proposals == Path::new("-") {
            output::flush()?;
        }
    }
    Ok(exit)
}

/// `bytes` is `None` for a record that was too large to read.
fn decide(sandbox: &mut Sandbox, bytes: Option<&[u8]>) -> Result<Event> {
    let bytes = bytes.ok_or_else(proposal::too_large)?;
    let proposal = Proposal::parse_message(bytes, &ParseOptions::default())?;
    sandbox.decide(proposal)
}

fn decision_json(event: &Event) -> String {
    let is_shown = |column: &Column| !OMITTED.contains(column) && event.cell(*column) != Cell::Null;
    let members = Column::ALL.iter().copied().filter(is_shown).map(|column| (column.name(), column));
    let mut out = String::new();
    json::write_object(&mut out, members, |column, out| event_json::write_cell(column, event.cell(column), out));
    out
}
