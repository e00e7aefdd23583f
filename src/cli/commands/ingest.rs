//! `precedent ingest`: puts files of history through the gate.

use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
};
use crate::domain::{
    Error, Result, Tenant,
    text::{counted, grouped},
    time,
};
use crate::jobs::{
    Progress, Stores,
    transfer::{
        import::{self, Format, Options},
        ingest::{Ingest, Line, Summary},
    },
};
use crate::storage::input::Input;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The most rejected records that the JSON summary lists. Standard error gets them all.
const LISTED_MAX: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Files of proposals and other messages, or of another tool's history; - is standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The tenant; a record that names another is refused
    #[arg(long)]
    tenant: Option<Tenant>,
    /// The agent, where another tool's history names none
    #[arg(long)]
    agent: Option<String>,
    /// Take records whose time has not come yet
    #[arg(long)]
    allow_future: bool,
    #[command(flatten)]
    source: SourceArgs,
}

/// How to read a file of history.
#[derive(clap::Args, Clone, Default)]
pub struct SourceArgs {
    /// proposals, claude-code, openai, otel, opa, shadowaudit or memnox [default: detected]
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// The time zone of times that name none, such as Europe/Berlin
    #[arg(long, value_parser = time::zone)]
    zone: Option<TimeZone>,
    /// A ShadowAudit trace or approvals.db that holds the arguments of its audit rows
    #[arg(long, value_name = "FILE")]
    payloads: Vec<PathBuf>,
}

impl SourceArgs {
    pub fn options(&self) -> Options {
        Options { format: self.from, zone: self.zone.clone(), payloads: self.payloads.clone(), ..Options::default() }
    }
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let options = Options { tenant: args.tenant, agent: args.agent, ..args.source.options() };
    let stores = global.stores()?;
    let Loaded { summary, messages, errors } = load(&stores, &args.files, &options, args.allow_future)?;
    let mut value = json!(summary);
    if messages > 0 {
        value["messages"] = messages.into();
    }
    value["errors"] = errors.into();
    output::print_result(global.json, &value, || summary_text(&summary, messages))?;
    if summary.read == 0 {
        output::warning("the input holds no records");
    }
    if summary.without_policy {
        output::note(
            "a tenant with no policy blocks everything; `precedent policy apply FILE` sets one for what comes next",
        );
    }
    Ok(if summary.rejected > 0 { Exit::BadInput } else { Exit::Done })
}

pub(super) struct Loaded {
    pub summary: Summary,
    /// How many messages other than proposals were recorded.
    messages: u64,
    /// The file, line and error of the first `LISTED_MAX` rejected records.
    errors: Vec<Value>,
}

/// Ingests the files into `stores`, and prints an error for each record as it is rejected.
pub(super) fn load(stores: &Stores, files: &[PathBuf], options: &Options, allow_future: bool) -> Result<Loaded> {
    if let Some(missing) = files.iter().find(|path| !is_input(path)) {
        return Err(Error::input(format!("{} is no file; check the path", missing.display())));
    }
    let bar = Bar::new("reading", total_bytes(files));
    let mut errors = Vec::new();
    let mut report = |Line(file_number, line): Line, error: &Error| {
        let file = files[file_number as usize].display().to_string();
        bar.suspend(|| output::error(format!("{file}: line {line}: {error}")));
        if errors.len() < LISTED_MAX {
            errors.push(json!({"file": file, "line": line, "error": error.to_string()}));
        }
    };
    let mut ingest = Ingest::new(stores, allow_future, &mut report)?;
    for (path, file_number) in files.iter().zip(0..) {
        let progress = bar.clone();
        let input = Input::counting(path, move |bytes| drop(progress.advance(bytes)))?;
        import::read(path, input, options, &mut |line, record| ingest.add(Line(file_number, line), record))?;
    }
    let finished = ingest.finish_counting_messages(&bar);
    bar.clear();
    let (summary, messages) = finished?;
    Ok(Loaded { summary, messages, errors })
}

/// Standard input, a file, a pipe and a device can all be read.
fn is_input(path: &Path) -> bool {
    path.as_os_str() == "-" || (path.exists() && !path.is_dir())
}

/// Returns `None` if any size is unknown, as that of standard input is.
fn total_bytes(files: &[PathBuf]) -> Option<u64> {
    files.iter().map(|path| Some(path.metadata().ok()?.len())).sum()
}

fn summary_text(summary: &Summary, messages: u64) -> String {
    let counts: Vec<_> =
        summary.outcomes.iter().map(|(outcome, count)| format!("{} {outcome}", grouped(*count))).collect();
    let outcomes = if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) };
    let messages = if messages == 0 { String::new() } else { format!(" and {}", counted(messages, "other message")) };
    format!(
        "Ingested {}{outcomes}{messages}; {} already there, {} rejected.",
        counted(summary.ingested, "decision"),
        grouped(summary.duplicates),
        grouped(summary.rejected)
    )
}
