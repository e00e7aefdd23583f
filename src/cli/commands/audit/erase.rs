//! `audit erase`: removes inputs from the trail, and records that it did.

use super::list::suggest_names;
use crate::cli::{
    args::{self, Filters, Global, PersonArgs},
    output::{self, Bar},
};
use crate::domain::{
    Error, Result,
    event::{Event, SeqRanges},
    text::counted,
    time::{Span, Time},
};
use crate::jobs::{
    Stores,
    integrity::erase::{self, Plan},
    pipeline::archiver::Archiver,
    query::{audit, selection::Selection},
};
use serde_json::json;

const COPIES_NOTE: &str = "An incremental export holds these inputs until its next run. A one-off export, a bundle or a backup holds them until you delete it.";

#[derive(clap::Args)]
pub struct EraseArgs {
    /// One event, by any name that `explain` takes
    #[arg(long, value_name = "ID")]
    event: Option<String>,
    /// Everything older than this time, date or span
    #[arg(long, value_parser = args::time_bound, value_name = "TIME", conflicts_with = "until")]
    before: Option<Time>,
    /// Why; it stays in the trail, so keep personal data out of it
    #[arg(long)]
    reason: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Say what would be erased, and stop
    #[arg(long)]
    dry_run: bool,
    /// Nothing younger is erased by age
    #[arg(long, env = "PRECEDENT_RETENTION_FLOOR", default_value_t = erase::DEFAULT_FLOOR, value_name = "SPAN")]
    retention_floor: Span,
    #[command(flatten)]
    who: PersonArgs,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(global: &Global, args: EraseArgs) -> Result<()> {
    let stores = global.stores()?;
    let mut selection = args.filters.selection()?;
    let plan = plan_erasure(&stores, &args, &mut selection)?;
    let count = event_count(&plan);
    let what = describe(&plan);
    if args.dry_run {
        return output::print_result(global.json, &json!({"would_erase": count}), || {
            format!("This would erase {what}.")
        });
    }
    if count > 0 && !args.yes {
        if !output::is_interactive() {
            return Err(Error::input(format!("this would erase {what} for good; give --yes to go on")));
        }
        output::confirm(&format!("Erase {what}? It cannot be undone."))?;
    }
    let records = erase::record(&stores, &plan, &args.reason, &args.who.person())?;
    // These two steps run even if the plan is empty, to finish an earlier erasure that was recorded and then cut short.
    let archiver = Archiver::new(&stores);
    archiver.archive_even_unsigned(&Bar::new("erasing", None))?;
    archiver.finish_erasures(selection.tenant.as_ref())?;
    print_erased(global, &stores, &plan, &records)
}

/// Finds the events to erase. It first narrows `selection` by `--before`, and to the tenant of `--event`.
fn plan_erasure(stores: &Stores, args: &EraseArgs, selection: &mut Selection) -> Result<Plan> {
    let by_age_alone = !selection.is_narrow() && args.event.is_none();
    selection.until = selection.until.or(args.before);
    let age_cutoff = if by_age_alone { selection.until } else { args.before };
    if let Some(cutoff) = age_cutoff {
        erase::check_floor(cutoff, args.retention_floor)?;
    } else if by_age_alone {
        return Err(Error::input("say what to erase: --session, --agent, --event, --where or --before"));
    }
    let trail = stores.trail()?;
    let mut only_seqs = None;
    if let Some(name) = &args.event {
        let event = audit::find_one(&trail, selection.tenant.as_ref(), name)?;
        only_seqs = Some(vec![event.seq]);
        selection.tenant = Some(event.tenant);
    }
    let plan = erase::plan(&trail, selection, only_seqs.as_deref(), by_age_alone)?;
    if plan.is_empty() {
        suggest_names(&trail, selection);
    }
    Ok(plan)
}

fn event_count(plan: &Plan) -> u64 {
    plan.values().map(SeqRanges::count).sum()
}

fn describe(plan: &Plan) -> String {
    format!("the inputs of {} in {}", counted(event_count(plan), "event"), counted(plan.len() as u64, "chain"))
}

fn print_erased(global: &Global, stores: &Stores, plan: &Plan, records: &[Event]) -> Result<()> {
    let store = &stores.archive.store;
    if store.keeps_versions() {
        output::warning(format!(
            "{} keeps old versions of its objects, and those still hold the inputs; delete the noncurrent versions under events/, or let a lifecycle rule expire them",
            store.url
        ));
    }
    let count = event_count(plan);
    let ids: Vec<_> = records.iter().map(|event| event.id.as_str()).collect();
    let value =
        json!({"erased": count, "events": ids, "old_versions_kept": store.keeps_versions(), "note": COPIES_NOTE});
    output::print_result(global.json, &value, || match count {
        0 => "Nothing that matches has inputs left to erase.".to_owned(),
        _ => format!("Erased {}; recorded as {}.\n{COPIES_NOTE}", describe(plan), ids.join(", ")),
    })
}
