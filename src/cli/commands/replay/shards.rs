use crate::cli::{
    Exit,
    args::{Filters, Global},
    output::{self, Bar},
    views::replay::file::Rows,
};
use crate::domain::{Context, Error, Result, text::counted};
use crate::jobs::replay::{
    Baseline, Replay,
    shards::{Plan, SHARDS_MAX},
};
use crate::storage::archive::Store;
use serde_json::json;

#[derive(clap::Args)]
#[group(id = "sharding")]
#[command(next_help_heading = "On many machines", group(clap::ArgGroup::new("step").requires("shards")))]
pub struct Args {
    /// A folder or an s3:// URL that holds one plan and its results
    #[arg(long, value_name = "PLACE", requires = "step", conflicts_with = "what")]
    pub shards: Option<String>,
    /// Fix the candidates and the range, and cut it into up to this many shards
    #[arg(long, group = "step", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=SHARDS_MAX as i64), conflicts_with_all = ["out", "fail_on"])]
    plan: Option<u32>,
    /// With --plan: keep every changed decision, so that the merge can write --out
    #[arg(long, requires = "plan", conflicts_with_all = ["run", "merge"])]
    lines: bool,
    /// Run this shard, numbered from 0. Running it again changes nothing
    #[arg(long, group = "step", value_name = "SHARD", conflicts_with_all = ["out", "fail_on"])]
    run: Option<usize>,
    /// Report on the whole replay. A shard with no result is an error
    #[arg(long, group = "step")]
    merge: bool,
}

pub(super) fn run(global: &Global, args: &super::Args, place: &str) -> Result<Exit> {
    let place = Store::open(place, &global.settings().credentials)?;
    if let Some(count) = args.shards.plan {
        let (selection, candidates, trail) =
            (args.filters.selection()?, super::candidates(global, args)?, global.trail()?);
        let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: &() };
        // The merge may be given --fail-on, and cannot read the trail.
        let baseline = Baseline { against: super::against(global, args, &trail, true)?, in_force: None };
        let plan =
            Plan::against(&baseline, &replay, &candidates, count as usize, args.shards.lines, json!(args.filters))?;
        plan.store(&place)?;
        let (shards, url) = (plan.shard_count(), &place.url);
        output::print_result(global.json, &json!({"plan": plan.id(), "shards": shards, "place": url}), || {
            format!(
                "Planned {}. For each N from 0 to {}: precedent replay --shards {url} --run N\nThen: precedent replay --shards {url} --merge",
                counted(shards as u64, "shard"),
                shards - 1
            )
        })?;
        return Ok(Exit::Done);
    }
    if !args.policy.is_empty()
        || args.sweep.is_some()
        || args.against.is_some()
        || json!(args.filters) != json!(Filters::default())
    {
        return Err(Error::input(
            "the plan fixes the candidates and the filters; give them with --plan, and leave them out here",
        ));
    }
    let plan = Plan::load(&place)?;
    let selection = serde_json::from_value::<Filters>(plan.filters.clone())
        .or_damaged("the plan's filters are unreadable")?
        .selection()?;
    let Some(shard) = args.shards.run else {
        args.out.as_deref().map(Rows::check).transpose()?;
        let bar = Bar::new("merging", None);
        return super::present(global, args, &plan.names, &selection, None, |sink| {
            let mut reports = plan.assess(&place, &bar, sink)?;
            bar.clear();
            // The second comparison is shown only with --fail-on, as in a replay on one machine.
            for report in
                reports.iter_mut().filter(|report| report.against_current.is_some() && args.fail_on.is_empty())
            {
                report.against_current = None;
                report.weakened_rules = None;
            }
            Ok(reports)
        });
    };
    let trail = global.stores()?.trail()?;
    let is_new =
        plan.run(&Replay { trail: &trail, selection: &selection, every_line: false, progress: &() }, &place, shard)?;
    output::print_result(global.json, &json!({"shard": shard, "stored": is_new}), || {
        format!("Shard {shard} {}.", if is_new { "is done" } else { "was done already" })
    })?;
    Ok(Exit::Done)
}
