//! `precedent demo`: records a made-up week, verifies it, and replays it under a changed policy.

mod week;

use super::serve;
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar, Style, paint},
    views,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    text::{counted, grouped},
};
use crate::jobs::{
    Stores, demo,
    integrity::verify::{self, Anchors, Verification},
    policies::{self, PolicyFile},
    query::selection::Selection,
    replay::{Assessment, Candidate, Reference, Replay},
};
use crate::storage::{files, log::kafka::TopicPlan, trail::Trail};
use serde_json::json;
use std::path::Path;

const PARTITIONS: i32 = 6;
const POLICY_FILE: &str = "policy.yaml";
const CANDIDATE_FILE: &str = "candidate.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// How many sessions to make up
    #[arg(long, default_value_t = 4000)]
    sessions: usize,
    /// Then open the console on it
    #[arg(long)]
    serve: bool,
    #[command(flatten, next_help_heading = "With --serve")]
    server: serve::Args,
}

/// What the demo found out about its week.
struct Results {
    verification: Verification,
    /// The replay under the policy that recorded the week, in which nothing should change.
    recorded: Assessment,
    /// The replay under the changed policy.
    candidate: Assessment,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if let Some(address) = global.address() {
        address.create_topics(&TopicPlan { partitions: PARTITIONS, replicas: None, tenants: Vec::new() })?;
    }
    let stores = global.stores()?;
    let policy = PolicyFile::parse(POLICY_FILE, demo::POLICY)?;
    let candidate = PolicyFile::parse(CANDIDATE_FILE, demo::CANDIDATE)?;
    record_week_once(global, &stores, &policy, args.sessions)?;
    let results = verify_and_replay(global, &stores.trail()?, &candidate)?;
    let folder = global.data.join("demo");
    write_policies(&folder)?;
    print_results(global, &results, &folder.join(CANDIDATE_FILE))?;
    if args.serve {
        drop(stores);
        // The user must be among the approvers to try granting the demo's holds.
        let admin_groups = vec![week::APPROVERS.to_owned()];
        return serve::run_with_admin_groups(global, serve::Args { sign_in: true, ..args.server }, admin_groups);
    }
    Ok(Exit::passed(results.verification.intact && results.recorded.changed_count == 0))
}

/// Prints a finished step at once, since the next may take a while. JSON output has no steps.
fn print_step(global: &Global, text: &str) -> Result<()> {
    if global.json {
        return Ok(());
    }
    output::print_line(text)?;
    output::flush()
}

/// Records the week in an empty trail. A trail that the demo did not start is refused.
fn record_week_once(global: &Global, stores: &Stores, policy: &PolicyFile, sessions: usize) -> Result<()> {
    let trail = stores.trail()?;
    let versions = policies::history(&trail, &Tenant::defaults())?;
    if versions.first().is_some_and(|first| first.actor.as_deref() == Some(week::AUTHOR)) {
        return print_step(global, "1. The demo's week is recorded here already.");
    }
    if !trail.tenants()?.is_empty() {
        let is_on_kafka = global.address().is_some();
        let fix = if is_on_kafka { "another --topic-prefix and --archive" } else { "--data with a new folder" };
        return Err(Error::input(format!("there are records here that the demo must not add to; give {fix}")));
    }
    let proposals = counted(week::record(stores, policy, sessions)?, "proposal");
    print_step(global, &format!("1. Made up a week of agent traffic, and put {proposals} through the gate."))
}

fn verify_and_replay(global: &Global, trail: &Trail, candidate: &PolicyFile) -> Result<Results> {
    let verification = verify::trail(trail, None, &Anchors::default(), &Bar::for_trail("verifying", trail))?;
    let verification_text = views::verification::chains(&verification);
    let headline = verification_text.lines().next().unwrap_or_default();
    print_step(global, &format!("2. Archived it as Parquet in {}.\n3. {headline}", trail.archive.store.url))?;

    let replay = Replay { trail, selection: &Selection::default(), every_line: false, progress: &() };
    let candidates = [Candidate::Recorded, Candidate::Policy(candidate.policy.clone())];
    let mut reports = replay.assess(&candidates, &Reference::RECORD, None)?;
    let candidate = reports.remove(1);
    let recorded = reports.remove(0);
    let changed = grouped(recorded.changed_count);
    let total = counted(recorded.total, "decision");
    print_step(global, &format!("4. Replayed it under its own policy: {changed} of {total} changed."))?;
    Ok(Results { verification, recorded, candidate })
}

/// Writes both policies for the user to try. A file that is there already may have been edited, so it stays.
fn write_policies(folder: &Path) -> Result<()> {
    files::make_folder(folder).or_failed(folder.display())?;
    for (name, text) in [(POLICY_FILE, demo::POLICY), (CANDIDATE_FILE, demo::CANDIDATE)] {
        let path = folder.join(name);
        if !path.exists() {
            output::write_text(Some(&path), text)?;
        }
    }
    Ok(())
}

fn print_results(global: &Global, results: &Results, candidate_path: &Path) -> Result<()> {
    let file = candidate_path.display().to_string();
    let has_default_stores = global.address().is_none() && global.data.as_os_str() == ".precedent";
    let program =
        if has_default_stores { "precedent".to_owned() } else { format!("precedent --data {}", global.data.display()) };
    let next = suggested_commands(&program, &file, &results.candidate);
    let value = json!({
        "verify": results.verification,
        "recorded": results.recorded,
        "replay": results.candidate,
        "next": next,
    });
    output::print_result(global.json, &value, || {
        format!(
            "5. Replayed it under a changed policy:\n\n{}\n{}\n  {}\n  {program} demo --serve",
            views::replay::report(&file, &results.candidate),
            paint("What to try next", Style::Strong),
            next.join("\n  ")
        )
    })
}

fn suggested_commands(program: &str, candidate_file: &str, report: &Assessment) -> Vec<String> {
    let first = match report.groups.first().and_then(|group| group.examples.first()) {
        Some(example) => format!("{program} explain '{}#{}' --policy {candidate_file}", example.tenant, example.seq),
        None => format!("{program} audit"),
    };
    vec![
        first,
        format!("{program} replay --policy {candidate_file} --out report.html"),
        format!("{program} replay --policy {candidate_file} --sweep large-transfer.gt=500,1000,2000"),
        format!("{program} audit --outcome block"),
        format!("{program} approvals list"),
    ]
}
