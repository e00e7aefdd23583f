//! `policy eval` and `policy test`.

use crate::cli::{
    Exit,
    args::{Filters, Global},
    output::{self, Style, paint},
};
use crate::domain::{
    Error, Result,
    event::{Cell, Column, Event, Kind, Row},
    json,
    proposal::{self, ParseOptions, Proposal},
    text::{clip, counted, visible},
};
use crate::encoding::{event_json, yaml};
use crate::jobs::{
    PolicyCache,
    policies::{PolicyFile, cases},
    query::audit,
};
use crate::storage::{input::Input, now};
use serde_json::json;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// The fields of a decision that has no place in a chain.
fn decision_json(event: &Event) -> String {
    use Column::{Args, Context, Format, Hash, Id, ModelOutput, PrevHash, RecordedAt, Seq};
    let shown = Column::ALL.iter().filter(|column| {
        ![Format, Seq, Id, RecordedAt, Args, Context, ModelOutput, PrevHash, Hash].contains(column)
            && event.cell(**column) != Cell::Null
    });
    let mut out = String::new();
    json::write_object(&mut out, shown.map(|column| (column.name(), *column)), |column, out| {
        event_json::write_cell(column, event.cell(column), out)
    });
    out
}

pub fn eval(global: &Global, path: &Path, proposals: &Path) -> Result<Exit> {
    let (file, mut exit) = (PolicyFile::load(path)?, Exit::Done);
    let mut sandbox = cases::Sandbox::new(&file.policy, now());
    for record in Input::open(proposals)?.records(proposal::BYTES_MAX) {
        let record = record?;
        let decided = record
            .bytes
            .ok_or_else(proposal::too_large)
            .and_then(|bytes| sandbox.decide(Proposal::parse(&bytes, &ParseOptions::default())?));
        output::print_line(match (&decided, global.json) {
            (Ok(event), true) => decision_json(event),
            (Err(error), true) => json!({"error": error.to_string(), "line": record.line}).to_string(),
            (Ok(event), false) => format!("{:>4}  {}", record.line, crate::cli::views::events::verdict(event)),
            (Err(error), false) => {
                format!("{:>4}  {}: {}", record.line, paint("error", Style::Bad), visible(&error.to_string()))
            }
        })?;
        exit = if decided.is_err() { Exit::BadInput } else { exit };
        // Whoever feeds it a line at a time waits for each answer.
        if proposals == Path::new("-") {
            output::flush()?;
        }
    }
    Ok(exit)
}

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// A YAML list of cases
    cases: PathBuf,
    /// Write CASES from recorded decisions: a few for each action, rule and outcome
    #[arg(long)]
    write: bool,
    /// How many of each to write
    #[arg(long, default_value_t = 2, requires = "write", value_name = "COUNT")]
    each: usize,
    #[command(flatten)]
    filters: Filters,
}

pub fn test(global: &Global, args: Args) -> Result<Exit> {
    let (file, name) = (PolicyFile::load(&args.file)?, args.cases.display().to_string());
    if args.write {
        write(global, &args)?;
    }
    let marks = cases::run(&file.policy, &name, &Input::open(&args.cases)?.text(yaml::BYTES_MAX)?, now())?;
    let failed = marks.iter().filter(|mark| !mark.passed).count();
    output::print_result(
        global.json,
        &json!({"passed": marks.len() - failed, "failed": failed, "cases": marks}),
        || {
            let failure = |mark: &cases::Checkmark| {
                format!(
                    "{} {name}:{}: {}: expected {}, got {}\n",
                    paint("FAIL", Style::Bad),
                    mark.line,
                    clip(&mark.name, 100),
                    visible(&mark.expected),
                    visible(&mark.got)
                )
            };
            format!(
                "{}{} passed, {failed} failed",
                marks.iter().filter(|mark| !mark.passed).map(failure).collect::<String>(),
                marks.len() - failed
            )
        },
    )?;
    Ok(Exit::passed(failed == 0))
}

fn write(global: &Global, args: &Args) -> Result<()> {
    if args.cases.exists() {
        return Err(Error::input(format!("{} is there already; name a new file to write", args.cases.display())));
    }
    let (trail, compiled) = (global.trail()?, PolicyCache::default());
    let (mut kept, mut versions, mut text) = (
        BTreeMap::new(),
        BTreeMap::new(),
        "# Recorded decisions, pinned. Each case starts from empty state.\n".to_owned(),
    );
    audit::each(&trail, &args.filters.selection()?, &BTreeMap::new(), |event| {
        let Some(hash) = event.policy_hash.clone().filter(|_| Row::kind(&event) == Some(Kind::Decided)) else {
            return Ok(true);
        };
        let count: &mut usize = kept.entry((event.action.clone(), event.rule.clone(), event.outcome)).or_default();
        if *count < args.each && event.estimated_bytes() < 8192 {
            if !versions.contains_key(&hash) {
                versions.insert(hash.clone(), compiled.of(&trail.policy(&hash)?)?);
            }
            let case = cases::write(&versions[&hash], &event)?;
            *count += usize::from(case.is_some());
            text.extend(case);
        }
        Ok(text.len() < yaml::BYTES_MAX - 65_536)
    })?;
    let count = kept.values().sum::<usize>() as u64;
    if count == 0 {
        return Err(Error::not_found("no recorded decision can stand as a case; widen the filters"));
    }
    output::write_text(Some(&args.cases), &text)?;
    output::print_diagnostic(
        "note",
        &format!("wrote {} to {}; they hold real arguments", counted(count, "case"), args.cases.display()),
    );
    Ok(())
}
