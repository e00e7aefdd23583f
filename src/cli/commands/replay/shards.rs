//! `replay --shards`: the three steps of a replay on many machines, which are plan, run and merge.

use super::{args::Args, candidates, present::Presenter};
use crate::cli::{
    args::{Filters, Global},
    exit::Exit,
    output::{self, Bar},
};
use crate::domain::{Context, Error, Result, text::counted};
use crate::jobs::{
    query::selection::Selection,
    replay::{Replay, shards::Plan},
};
use crate::storage::archive::Store;
use serde_json::json;

/// `url` names the folder or bucket that holds the plan and the shards' results.
pub fn run(global: &Global, args: &Args, url: &str) -> Result<Exit> {
    let store = Store::open(url, &global.settings().credentials)?;
    if let Some(count) = args.shards.plan {
        make_plan(global, args, &store, count as usize)?;
        return Ok(Exit::Done);
    }
    let has_filters = json!(args.filters) != json!(Filters::default());
    if args.has_candidate() || args.against.is_some() || has_filters {
        return Err(Error::input(
            "the plan fixes the candidates and the filters; give them with --plan, and leave them out here",
        ));
    }
    let plan = Plan::load(&store)?;
    let filters: Filters =
        serde_json::from_value(plan.filters.clone()).or_damaged("the plan's filters are unreadable")?;
    let selection = filters.selection()?;
    if let Some(shard) = args.shards.run {
        run_shard(global, &store, &plan, &selection, shard)?;
        return Ok(Exit::Done);
    }
    merge(global, args, &store, &plan, &selection)
}

fn make_plan(global: &Global, args: &Args, store: &Store, shards_max: usize) -> Result<()> {
    let selection = args.filters.selection()?;
    let candidates = candidates::resolve(global, args)?;
    let trail = global.trail()?;
    let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: &() };
    // The merge may be given --fail-on, and cannot read the trail, so every plan prepares for that.
    let may_fail = true;
    let reference = candidates::reference(global, args, &trail, may_fail)?;
    let plan = Plan::against(&reference, &replay, &candidates, shards_max, args.shards.lines, json!(args.filters))?;
    plan.store(store)?;
    let shards = plan.shard_count();
    let url = &store.url;
    output::print_result(global.json, &json!({"plan": plan.id(), "shards": shards, "place": url}), || {
        format!(
            "Planned {}. For each N from 0 to {}: precedent replay --shards {url} --run N\n\
             Then: precedent replay --shards {url} --merge",
            counted(shards as u64, "shard"),
            shards - 1
        )
    })
}

fn run_shard(global: &Global, store: &Store, plan: &Plan, selection: &Selection, shard: usize) -> Result<()> {
    let trail = global.stores()?.trail()?;
    let replay = Replay { trail: &trail, selection, every_line: false, progress: &() };
    let is_new = plan.run(&replay, store, shard)?;
    let status = if is_new { "is done" } else { "was done already" };
    output::print_result(global.json, &json!({"shard": shard, "stored": is_new}), || format!("Shard {shard} {status}."))
}

fn merge(global: &Global, args: &Args, store: &Store, plan: &Plan, selection: &Selection) -> Result<Exit> {
    args.check_out()?;
    let bar = Bar::new("merging", None);
    let presenter = Presenter { global, args, names: &plan.names, selection, timeline_of: None };
    presenter.run(|sink| {
        let mut reports = plan.assess(store, &bar, sink)?;
        bar.clear();
        // The second comparison is shown only with --fail-on, as in a replay on one machine.
        for report in &mut reports {
            if args.fail_on.is_empty() && report.against_current.is_some() {
                report.against_current = None;
                report.weakened_rules = None;
            }
        }
        Ok(reports)
    })
}
