//! `audit erase`.

use crate::cli::{
    args::{self, Filters, Global, PersonArgs},
    output::{self, Bar},
};
use crate::domain::{
    Error, Result,
    event::SeqRanges,
    text::counted,
    time::{Span, Time},
};
use crate::jobs::{integrity::erase, pipeline::archiver::Archiver, query::audit};
use serde_json::json;

const COPIES: &str = "An incremental export holds these inputs until its next run. A one-off export, a bundle or a backup holds them until you delete it.";

#[derive(clap::Args)]
pub struct Args {
    /// One event, by any name that `explain` takes
    #[arg(long, value_name = "ID")]
    event: Option<String>,
    /// Everything older than this time, date or span
    #[arg(long, value_parser = args::bound, value_name = "TIME", conflicts_with = "until")]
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

pub fn run(global: &Global, args: Args) -> Result<()> {
    let (stores, mut selection) = (global.stores()?, args.filters.selection()?);
    let by_age = !selection.is_narrow() && args.event.is_none();
    selection.until = selection.until.or(args.before);
    match args.before.or(selection.until.filter(|_| by_age)) {
        Some(before) => erase::check_floor(before, args.retention_floor)?,
        None if by_age => {
            return Err(Error::input("say what to erase: --session, --agent, --event, --where or --before"));
        }
        None => {}
    }
    let trail = stores.trail()?;
    let event =
        args.event.as_deref().map(|name| audit::find_one(&trail, selection.tenant.as_ref(), name)).transpose()?;
    selection.tenant = event.as_ref().map(|event| event.tenant.clone()).or(selection.tenant);
    let plan = erase::plan(&trail, &selection, event.as_ref().map(|event| std::slice::from_ref(&event.seq)), by_age)?;
    if plan.is_empty() {
        super::suggest_names(&trail, &selection);
    }
    drop(trail);
    let count: u64 = plan.values().map(SeqRanges::count).sum();
    let what = format!("the inputs of {} in {}", counted(count, "event"), counted(plan.len() as u64, "chain"));
    if args.dry_run {
        return output::print_result(global.json, &json!({"would_erase": count}), || {
            format!("This would erase {what}.")
        });
    }
    match (count > 0 && !args.yes, output::is_interactive()) {
        (true, true) => output::confirm(&format!("Erase {what}? It cannot be undone."))?,
        (true, false) => return Err(Error::input(format!("this would erase {what} for good; give --yes to go on"))),
        (false, _) => {}
    }
    let records = erase::record(&stores, &plan, &args.reason, &args.who.person())?;
    // It also finishes an erasure that was recorded and then cut short.
    Archiver::new(&stores).archive_even_unsigned(&Bar::new("erasing", None))?;
    Archiver::new(&stores).finish_erasures(selection.tenant.as_ref())?;
    let store = &stores.archive.store;
    if store.keeps_versions() {
        let warning = format!(
            "{} keeps old versions of its objects, and those still hold the inputs; delete the noncurrent versions under events/, or let a lifecycle rule expire them",
            store.url
        );
        output::print_diagnostic("warning", &warning);
    }
    let ids: Vec<_> = records.iter().map(|event| &*event.id).collect();
    let result = json!({"erased": count, "events": ids, "old_versions_kept": store.keeps_versions(), "note": COPIES});
    output::print_result(global.json, &result, || match count {
        0 => "Nothing that matches has inputs left to erase.".to_owned(),
        _ => format!("Erased {what}; recorded as {}.\n{COPIES}", ids.join(", ")),
    })
}
