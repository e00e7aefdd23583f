use crate::cli::{
    Exit,
    args::Global,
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
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Files of proposals or of another tool's history; - is standard input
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
    source: Source,
}

/// How to read a file of history.
#[derive(clap::Args, Clone, Default)]
pub struct Source {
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

impl Source {
    pub fn options(&self) -> Options {
        Options { format: self.from, zone: self.zone.clone(), payloads: self.payloads.clone(), ..Options::default() }
    }
}

/// The faults that the JSON summary lists. Standard error gets them all.
const LISTED_MAX: usize = 1000;

/// Reads the files into the workspace, telling of each fault as it is found.
pub(super) fn load(
    stores: &Stores,
    files: &[PathBuf],
    options: &Options,
    allow_future: bool,
) -> Result<(Summary, Vec<serde_json::Value>)> {
    if let Some(missing) = files.iter().find(|path| path.as_os_str() != "-" && (!path.exists() || path.is_dir())) {
        return Err(Error::input(format!("{} is no file; check the path", missing.display())));
    }
    let (bar, mut faults) =
        (Bar::new("reading", files.iter().map(|path| path.metadata().ok().map(|file| file.len())).sum()), Vec::new());
    let mut report = |Line(file, line): Line, error: &Error| {
        let file = files[file as usize].display().to_string();
        bar.suspend(|| output::print_diagnostic("error", &format!("{file}: line {line}: {error}")));
        faults.extend(
            (faults.len() < LISTED_MAX).then(|| json!({"file": file, "line": line, "error": error.to_string()})),
        );
    };
    let mut ingest = Ingest::new(stores, allow_future, &mut report)?;
    for (path, number) in files.iter().zip(0..) {
        let counter = bar.clone();
        let input = Input::counting(path, move |bytes| drop(counter.advance(bytes)))?;
        import::read(path, input, options, &mut |line, record| ingest.add(Line(number, line), record))?;
    }
    let summary = ingest.finish(&bar);
    bar.clear();
    Ok((summary?, faults))
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let options = Options { tenant: args.tenant, agent: args.agent, ..args.source.options() };
    let stores = global.stores()?;
    let (summary, faults) = load(&stores, &args.files, &options, args.allow_future)?;
    let mut value = json!(summary);
    value["errors"] = faults.into();
    output::print_result(global.json, &value, || {
        let outcomes: Vec<_> =
            summary.outcomes.iter().map(|(outcome, count)| format!("{} {outcome}", grouped(*count))).collect();
        let outcomes = if outcomes.is_empty() { String::new() } else { format!(" ({})", outcomes.join(", ")) };
        format!(
            "Ingested {}{outcomes}; {} already there, {} rejected.",
            counted(summary.ingested, "decision"),
            grouped(summary.duplicates),
            grouped(summary.rejected)
        )
    })?;
    if summary.read == 0 {
        output::print_diagnostic("warning", "the input holds no records");
    }
    if summary.without_policy {
        output::print_diagnostic(
            "note",
            "a tenant with no policy blocks everything; `precedent policy apply FILE` sets one for what comes next",
        );
    }
    Ok(if summary.rejected > 0 { Exit::BadInput } else { Exit::Done })
}
