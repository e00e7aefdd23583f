//! `precedent ingest`: puts files of history through the gate.

use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
};
use crate::domain::{
    Error, Result, Tenant,
    coding_tools::CodingAgent,
    text::{counted, grouped},
    time,
};
use crate::jobs::{
    Progress, Stores,
    transfer::{
        import::{self, Format, Importer, OpaSense, Options, PassedOver},
        ingest::{Ingest, Line, Summary},
    },
};
use crate::storage::input::Input;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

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
    /// proposals, claude-code, codex, openai, otel, opa, shadowaudit or memnox [default: detected]
    #[arg(long, value_name = "FORMAT", value_parser = format)]
    from: Option<Format>,
    /// The time zone of times that name none, such as Europe/Berlin
    #[arg(long, value_parser = time::zone)]
    zone: Option<TimeZone>,
    /// A ShadowAudit trace or approvals.db that holds the arguments of its audit rows
    #[arg(long, value_name = "FILE")]
    payloads: Vec<PathBuf>,
    /// What an OPA result that is true or not empty means: allow or deny [default: told from the rule's name]
    #[arg(long, value_name = "SENSE")]
    opa_sense: Option<OpaSense>,
}

/// Codex logs OpenAI's items, so one format reads both.
fn format(name: &str) -> Result<Format> {
    if name == CodingAgent::Codex.name() { Ok(Format::OpenAi) } else { name.parse() }
}

impl SourceArgs {
    pub fn importer(&self, tenant: Option<Tenant>, agent: Option<String>) -> Importer {
        let options =
            Options { format: self.from, tenant, agent, zone: self.zone.clone(), payloads: self.payloads.clone() };
        Importer::new(options, self.opa_sense)
    }
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let importer = args.source.importer(args.tenant, args.agent);
    let stores = global.stores()?;
    let Loaded { summary, messages, errors, passed_over } = load(&stores, &args.files, importer, args.allow_future)?;
    let mut value = json!(summary);
    if messages > 0 {
        value["messages"] = messages.into();
    }
    value["errors"] = errors.into();
    let mut text = summary_text(&summary, messages);
    if !passed_over.is_empty() {
        value["passed_over"] = json!(passed_over);
        text = format!("{text}\n{passed_over}");
    }
    output::print_result(global.json, &value, || text)?;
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
    pub passed_over: PassedOver,
}

/// Ingests the files into `stores`, and prints an error for each record as it is rejected.
pub(super) fn load(stores: &Stores, files: &[PathBuf], mut importer: Importer, allow_future: bool) -> Result<Loaded> {
    if let Some(missing) = files.iter().find(|path| !is_input(path)) {
        return Err(Error::input(format!("{} is no file; check the path", missing.display())));
    }
    let files = &with_subagents(files)?;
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
        importer.read(path, input, &mut |line, record| ingest.add(Line(file_number, line), record))?;
    }
    let finished = ingest.finish_counting_messages(&bar);
    bar.clear();
    let (summary, messages) = finished?;
    Ok(Loaded { summary, messages, errors, passed_over: importer.into_passed_over() })
}

/// Adds the files in which Claude Code keeps the subagents of these sessions, unless they are named too.
fn with_subagents(files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let named: HashSet<_> = files.iter().collect();
    let mut all = Vec::new();
    for file in files {
        all.push(file.clone());
        all.extend(import::subagent_files(file)?.into_iter().filter(|path| !named.contains(path)));
    }
    Ok(all)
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
