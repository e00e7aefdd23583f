mod shards;

use super::ingest;
use crate::cli::{
    Exit,
    args::{self, Filters, Global},
    output::{self, Bar},
    views::{self, replay::file::Rows},
};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    approval::Person,
    named_enum,
    policy::{self, Policy},
    text,
};
use crate::jobs::{
    PolicyCache, Stores,
    decide::gate::Gate,
    policies::{self, Policies, sweep},
    query::selection::Selection,
    replay::{Against, Assessment, Baseline, Candidate, Line, Replay, Sink, check_lines},
    transfer::extract::Extract,
};
use crate::storage::{
    input::{Input, is_export},
    temporary::PrivateFolder,
    trail::Trail,
};
use serde_json::json;
use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
    sync::Arc,
};

named_enum! {
    FailOn, "--fail-on value" { Loosened = "loosened", Changed = "changed", NotReplayed = "not-replayed", Weakened = "weakened" }
}

#[derive(clap::Args)]
pub struct Args {
    /// A session, or a file: an export, a bundle, proposals, or another tool's history
    #[arg(value_name = "SESSION | FILE")]
    what: Option<String>,
    /// The candidate: a file, a version's hash, or `current`; repeat it to compare several [default: each decision's own version]
    #[arg(long, short = 'f', alias = "file", value_name = "FILE|HASH|current")]
    pub policy: Vec<String>,
    /// Take "before" from this policy's outcomes on the same history [default: the recorded outcomes]
    #[arg(long, value_name = "FILE|HASH|current")]
    against: Option<String>,
    /// Try several values of one setting of the candidate
    #[arg(long, value_name = "RULE.PATH=v1,v2,…")]
    sweep: Option<String>,
    /// Write every changed and not replayed decision as .jsonl, .csv or .parquet, or the report as .md or .html
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 1 if any decision is loosened, changed or not-replayed, or any rule weakened; with no --against, it
    /// compares with the record and with the policy in force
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
    if args.fail_on.contains(&FailOn::Weakened)
        && args.shards.shards.is_none()
        && args.policy.is_empty()
        && args.sweep.is_none()
    {
        return Err(Error::input("--fail-on weakened needs a candidate to compare; give one as --policy"));
    }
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
        let trail = global.trail()?;
        let baseline = Baseline { against: against(global, &args, &trail, !args.fail_on.is_empty())?, in_force: None };
        return replay(global, &args, &trail, &selection, &candidates, &baseline);
    };
    if path == Path::new("-") || is_export(&mut Input::open(path)?)? {
        let extract = Extract::load(Input::open(path)?, &Bar::new("loading", None))?;
        selection.since = selection.since.max(extract.since);
        selection.until = [selection.until, extract.until].into_iter().flatten().min();
        let compiled = PolicyCache::default();
        let in_force = |tenant: &Tenant| extract.policy_in_force(tenant, &compiled);
        let against = against(global, &args, &extract.trail, !args.fail_on.is_empty())?;
        let baseline = Baseline { against, in_force: Some(&in_force) };
        return replay(global, &args, &extract.trail, &selection, &candidates, &baseline);
    }
    let folder = PrivateFolder::new()?;
    let stores = Stores::embedded(folder.path())?;
    Policies::new(&stores).activate(None, &Policy::from_document(UNGATED)?, &Person::default(), |_| {})?;
    let (summary, _) = ingest::load(&stores, &[path.to_owned()], &args.source.options(), true)?;
    if summary.read == 0 {
        return Err(Error::input(format!(
            "{} is empty; give an export, proposals or another tool's history",
            path.display()
        )));
    }
    // The file says nothing of our policies, so the one in force is that of --data or --kafka.
    let configured = OnceCell::new();
    let in_force = |tenant: &Tenant| {
        let stores = configured.get_or_init(|| global.stores()).as_ref().map_err(Error::clone)?;
        let policy = Gate::new(&stores).policy(tenant)?;
        if policy.document == policy::EMPTY {
            return Err(Error::not_found(format!("no policy is in force for {tenant}; check --data and --kafka")));
        }
        Ok(policy)
    };
    let trail = stores.trail()?;
    let baseline =
        Baseline { against: against(global, &args, &trail, !args.fail_on.is_empty())?, in_force: Some(&in_force) };
    let exit = replay(global, &args, &trail, &selection, &candidates, &baseline)?;
    Ok(if summary.rejected > 0 { Exit::BadInput } else { exit })
}

/// What the candidates are compared with. A replay that `is_check` must also see a rule in force that they drop.
fn against(global: &Global, args: &Args, trail: &Trail, is_check: bool) -> Result<Against> {
    let has_candidate = !args.policy.is_empty() || args.sweep.is_some();
    let Some(name) = &args.against else {
        return Ok(if is_check && has_candidate { Against::RecordAndCurrent } else { Against::Record });
    };
    if !has_candidate {
        return Err(Error::input("--against needs a candidate to compare; give one as --policy"));
    }
    // A bundle carries versions of its own.
    if !Path::new(name).is_file()
        && let Ok(document) = policies::resolve(trail, name)
    {
        return Ok(Against::Policy(Arc::new(Policy::from_document(&document)?)));
    }
    Ok(match args::candidate(name, || global.trail())? {
        Candidate::Policy(policy) => Against::Policy(policy),
        Candidate::Current | Candidate::Recorded => Against::Current,
    })
}

/// The baseline, less a second comparison for which no policy is known to be in force.
fn usable<'a>(baseline: &Baseline<'a>, trail: &Trail, selection: &Selection) -> Result<Baseline<'a>> {
    let mut against = baseline.against.clone();
    if let (Against::RecordAndCurrent, Some(in_force)) = (&against, baseline.in_force) {
        let tenants = selection.tenants(trail)?;
        let mut known = tenants.iter().filter(|tenant| !tenant.is_defaults()).map(in_force);
        if known.all(|policy| policy.is_err_and(|error| error.kind() == ErrorKind::NotFound)) {
            output::print_diagnostic(
                "note",
                "no policy is known to be in force, so --fail-on compares with the record alone",
            );
            against = Against::Record;
        }
    }
    Ok(Baseline { against, in_force: baseline.in_force })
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
        [] | [(_, Candidate::Current)] => {
            Gate::new(&global.stores()?).policy(&args.filters.range.tenant.clone().unwrap_or_else(Tenant::defaults))?
        }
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
    baseline: &Baseline,
) -> Result<Exit> {
    let (names, candidates): (Vec<_>, Vec<_>) = candidates.iter().cloned().unzip();
    let baseline = usable(baseline, trail, selection)?;
    let is_timeline = selection.session.is_some() && candidates.len() == 1;
    let bar = Bar::for_trail("replaying", trail);
    let job = Replay { trail, selection, every_line: is_timeline, progress: &bar };
    present(global, args, &names, selection, is_timeline.then_some(trail), |sink| {
        let reports = job.assess(&candidates, &baseline, sink)?;
        bar.clear();
        if reports[0].total == 0 {
            selection.check_names(trail)?;
        }
        Ok(reports)
    })
}

/// Gives `job` a sink if lines are wanted, and shows its reports. A session of `timeline_of` is shown event by event.
fn present(
    global: &Global,
    args: &Args,
    names: &[String],
    selection: &Selection,
    timeline_of: Option<&Trail>,
    job: impl FnOnce(Option<Sink>) -> Result<Vec<Assessment>>,
) -> Result<Exit> {
    let is_timeline = timeline_of.is_some();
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
    if let Some(trail) = timeline_of {
        check_lines(trail, &timeline)?;
    }
    match &reports[..] {
        [report] if args.sweep.is_none() => {
            let mut value = json!(report);
            if is_timeline {
                (value["session_id"], value["decisions"]) = (json!(selection.session), json!(timeline));
            }
            output::print_result(global.json, &value, || {
                if is_timeline {
                    views::replay::timeline(&names[0], report, &timeline)
                } else {
                    views::replay::report(&names[0], report)
                }
            })?;
        }
        _ => {
            let named = |(name, report): (&String, &Assessment)| {
                let mut value = json!(report);
                value["name"] = json!(name);
                value
            };
            let title = args.sweep.as_deref().and_then(|spec| spec.split('=').next()).unwrap_or("policy");
            output::print_result(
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
    if args.fail_on.contains(&FailOn::Weakened) && reports[0].weakened_rules.is_none() {
        return Err(Error::not_found(
            "there was no policy to compare with, so --fail-on weakened proves nothing; give --against",
        ));
    }
    output::flush()?;
    let failure = args.fail_on.iter().find_map(|what| failure(*what, &reports));
    if let Some(why) = &failure {
        output::print_diagnostic("failed", why);
    }
    Ok(Exit::passed(failure.is_none()))
}

/// Why `--fail-on` fails, if it does.
fn failure(what: FailOn, reports: &[Assessment]) -> Option<String> {
    let fails = |report: &&Assessment| match what {
        FailOn::Loosened => report.loosened > 0,
        FailOn::Changed => report.changed_count > 0,
        FailOn::NotReplayed => report.not_replayed.count > 0,
        FailOn::Weakened => !report.weakened().is_empty(),
    };
    let failed = reports.iter().flat_map(Assessment::comparisons).find(fails)?;
    let subject = if what == FailOn::Weakened { "rules" } else { "decisions" };
    let against = failed.against.as_ref().map(|against| format!(" against {against:.12}")).unwrap_or_default();
    Some(format!("some {subject} are {what}{against}, and --fail-on {what} is set"))
}
