mod shards;

use super::ingest;
use crate::cli::{
    Exit,
    args::{self, Filters, Global},
    output::{self, Bar},
    views::{self, replay_file::Rows},
};
use crate::domain::{Context, Error, Result, approval::Person, named_enum, policy::Policy, text};
use crate::jobs::{
    Workspace,
    policies::sweep,
    replay::{Candidate, Line, Replay, Report, Sink},
    selection::Selection,
    verify::{self, Extract},
};
use crate::storage::{input::Input, trail::Trail};
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

named_enum! {
    FailOn, "--fail-on value" { Loosened = "loosened", Changed = "changed", NotReplayed = "not-replayed" }
}

#[derive(clap::Args)]
pub struct Args {
    /// A session, or a file: an export, a bundle, proposals, or another tool's history
    #[arg(value_name = "SESSION | FILE")]
    what: Option<String>,
    /// The candidate: a file, a version's hash, or `current`; repeat it to compare several [default: each decision's own version]
    #[arg(long, short = 'f', alias = "file", value_name = "FILE|HASH|current")]
    pub policy: Vec<String>,
    /// Try several values of one setting of the candidate
    #[arg(long, value_name = "RULE.PATH=v1,v2,…")]
    sweep: Option<String>,
    /// Write every changed and not replayed decision as .jsonl, .csv or .parquet, or the report as .md or .html
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 1 if anything is loosened, changed, or not-replayed
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    fail_on: Vec<FailOn>,
    #[command(flatten)]
    source: ingest::Source,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    shards: shards::Args,
}

/// Calls that have no recorded outcome did run, so their "before" is `allow`.
const UNGATED: &str = r#"{"default":"allow","version":1}"#;

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if let Some(place) = &args.shards.shards {
        return shards::run(global, &args, place);
    }
    let (mut selection, candidates) = (args.filters.selection()?, candidates(global, &args)?);
    args.out.as_deref().map(Rows::check).transpose()?;
    let is_file = |name: &str| {
        Path::new(name).is_file()
            || name == "-"
            || [".jsonl", ".json", ".gz", ".db"].iter().any(|ending| name.ends_with(ending))
    };
    let Some(path) = args.what.as_deref().filter(|what| is_file(what)).map(Path::new) else {
        selection.session = args.what.clone().or(selection.session);
        return replay(global, &args, &global.trail()?, &selection, &candidates);
    };
    if path == Path::new("-") || verify::is_export(&mut Input::open(path)?)? {
        let extract = Extract::load(Input::open(path)?, &Bar::new("loading", None))?;
        selection.since = selection.since.max(extract.since);
        selection.until = [selection.until, extract.until].into_iter().flatten().min();
        return replay(global, &args, &extract.trail, &selection, &candidates);
    }
    let folder = tempfile::tempdir().or_failed("cannot make a temporary folder; check TMPDIR")?;
    let workspace = Workspace::embedded(folder.path())?;
    workspace.activate(None, &Policy::from_document(UNGATED)?, &Person::default(), |_| {})?;
    let (summary, _) = ingest::load(&workspace, &[path.to_owned()], &args.source.options(), true)?;
    if summary.read == 0 {
        return Err(Error::input(format!(
            "{} is empty; give an export, proposals or another tool's history",
            path.display()
        )));
    }
    let exit = replay(global, &args, &workspace.trail()?, &selection, &candidates)?;
    Ok(if summary.rejected > 0 { Exit::BadInput } else { exit })
}

fn candidates(global: &Global, args: &Args) -> Result<Vec<(String, Candidate)>> {
    let named = args
        .policy
        .iter()
        .map(|name| Ok((name.clone(), args::candidate(name, || global.trail())?)))
        .collect::<Result<Vec<_>>>()?;
    let Some(spec) = &args.sweep else {
        return Ok(if named.is_empty() {
            vec![("the recorded versions".to_owned(), Candidate::Recorded)]
        } else {
            named
        });
    };
    let policy = match &named[..] {
        [(_, Candidate::Policy(policy))] => policy.clone(),
        [] | [(_, Candidate::Current)] => global
            .workspace()?
            .policy(&args.filters.range.tenant.clone().unwrap_or_else(crate::domain::Tenant::defaults))?,
        _ => return Err(Error::input("--sweep varies one policy; give --policy once")),
    };
    Ok(sweep::variants(&policy, spec)?
        .into_iter()
        .map(|(value, policy)| (value, Candidate::Policy(Arc::new(policy))))
        .collect())
}

fn replay(
    global: &Global,
    args: &Args,
    trail: &Trail,
    selection: &Selection,
    candidates: &[(String, Candidate)],
) -> Result<Exit> {
    let (names, candidates): (Vec<_>, Vec<_>) = candidates.iter().cloned().unzip();
    let is_timeline = selection.session.is_some() && candidates.len() == 1;
    let bar = Bar::over("replaying", trail);
    let job = Replay { trail, selection, every_line: is_timeline, progress: &bar };
    present(global, args, &names, selection, is_timeline, |sink| job.run(&candidates, sink).inspect(|_| bar.clear()))
}

/// Gives `job` a sink if lines are wanted, and shows its reports.
fn present(
    global: &Global,
    args: &Args,
    names: &[String],
    selection: &Selection,
    is_timeline: bool,
    job: impl FnOnce(Option<Sink>) -> Result<Vec<Report>>,
) -> Result<Exit> {
    let mut timeline = Vec::new();
    let mut keep = |line: &Line| timeline.extend(is_timeline.then(|| line.clone()));
    let reports = match &args.out {
        None if !is_timeline => job(None)?,
        None => job(Some(&mut |_, line| {
            keep(&line);
            Ok(())
        }))?,
        Some(path) => output::write_to(Some(path), |out| {
            let mut rows = Rows::new(path, names, out)?;
            let reports = job(Some(&mut |index, line| {
                keep(&line);
                if line.changed || line.not_replayed.is_some() { rows.add(index, line) } else { Ok(()) }
            }))?;
            rows.finish(&reports).map(|()| reports)
        })?,
    };
    if let Some(session) = selection
        .session
        .as_ref()
        .filter(|_| timeline.is_empty() && reports[0].total == 0 && reports[0].unsupported_kinds.is_empty())
    {
        return Err(Error::not_found(format!(
            "{} is no file, and no session with events in this range; `precedent audit sessions` lists them",
            text::quote(session)
        )));
    }
    match &reports[..] {
        [report] if args.sweep.is_none() => {
            let mut value = json!(report);
            if is_timeline {
                (value["session_id"], value["decisions"]) = (json!(selection.session), json!(timeline));
            }
            output::tell(global.json, &value, || {
                if is_timeline {
                    views::replay::timeline(&names[0], report, &timeline)
                } else {
                    views::replay::report(&names[0], report)
                }
            })?;
        }
        _ => {
            let named = |(name, report): (&String, &Report)| {
                let mut value = json!(report);
                value["name"] = json!(name);
                value
            };
            let title = args.sweep.as_deref().and_then(|spec| spec.split('=').next()).unwrap_or("policy");
            output::tell(
                global.json,
                &json!({"candidates": names.iter().zip(&reports).map(named).collect::<Vec<_>>()}),
                || views::replay::side_by_side(title, names, &reports),
            )?;
        }
    }
    if !args.fail_on.is_empty() && reports[0].total == 0 {
        return Err(Error::not_found(
            "there was no decision to replay, so --fail-on proves nothing; check the file, --data, --archive and the range",
        ));
    }
    let count = |what: FailOn, report: &Report| {
        [report.loosened, report.changed_count, report.not_replayed.count][what as usize]
    };
    let failed = args.fail_on.iter().find(|what| reports.iter().any(|report| count(**what, report) > 0));
    output::flush()?;
    failed
        .inspect(|what| output::complain("failed", &format!("some decisions are {what}, and --fail-on {what} is set")));
    Ok(Exit::passed(failed.is_none()))
}
