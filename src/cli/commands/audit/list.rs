//! `audit` with no subcommand, and `audit sessions`: they list what the filters select.

use crate::cli::{
    args::{Filters, Global},
    output::{self, row},
    views,
};
use crate::domain::{
    Result,
    event::Event,
    json::Json,
    text::{clip, counted, grouped},
};
use crate::encoding::event_json;
use crate::jobs::query::{
    audit::{self, Session, ValueCount},
    follow::Follower,
    receipts,
    selection::Selection,
};
use crate::storage::trail::Trail;
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;

/// How many events or values are shown with no `--limit`, unless the output is JSON.
const DEFAULT_LIMIT: usize = 50;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the newest so many [default: 50; with --json, all]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<usize>,
    /// Keep printing events as they are recorded
    #[arg(long, conflicts_with_all = ["count_by", "missing_receipts", "unexpected_receipts"])]
    follow: bool,
    /// Count the decisions by the values of a field, such as args.to
    #[arg(long, value_name = "FIELD")]
    count_by: Option<String>,
    /// Only actions that went ahead and have no receipt
    #[arg(long, conflicts_with_all = ["count_by", "unexpected_receipts"])]
    missing_receipts: bool,
    /// Only receipts for actions that were blocked, or held and never released
    #[arg(long, conflicts_with = "count_by")]
    unexpected_receipts: bool,
    #[command(flatten)]
    pub filters: Filters,
}

impl ListArgs {
    /// `None` means no limit.
    fn effective_limit(&self, global: &Global) -> Option<usize> {
        if global.json && !self.follow { self.limit } else { Some(self.limit.unwrap_or(DEFAULT_LIMIT)) }
    }
}

pub fn run(global: &Global, args: &ListArgs) -> Result<()> {
    if args.follow {
        return follow(global, args);
    }
    if let Some(field) = &args.count_by {
        return count_by(global, args, field);
    }
    print_events(global, args)?;
    Ok(())
}

/// Prints a note if a selection found nothing because a name in it is mistyped.
pub fn suggest_names(trail: &Trail, selection: &Selection) {
    if let Err(error) = selection.check_names(trail) {
        output::note(error);
    }
}

/// Returns the events that it printed. With no limit the events are streamed, and none is returned.
fn print_events(global: &Global, args: &ListArgs) -> Result<Vec<Event>> {
    let trail = global.trail()?;
    let selection = args.filters.selection()?;
    let limit = args.effective_limit(global);
    let (mut events, total) = if args.missing_receipts || args.unexpected_receipts {
        receipt_mismatches(&trail, &selection, args, limit)?
    } else if let Some(limit) = limit {
        audit::newest(&trail, &selection, None, limit)?
    } else {
        stream_json(&trail, &selection)?;
        return Ok(Vec::new());
    };
    if total == 0 {
        suggest_names(&trail, &selection);
    }
    events.sort_by(|a, b| (a.at, &a.tenant, a.seq).cmp(&(b.at, &b.tenant, b.seq)));
    if global.json {
        for event in &events {
            output::print_line(event_json::line(event))?;
        }
    } else {
        print_table(&events, total)?;
    }
    Ok(events)
}

/// Returns the last `limit` mismatches of the kind that the flags ask for, and how many there are in all.
fn receipt_mismatches(
    trail: &Trail,
    selection: &Selection,
    args: &ListArgs,
    limit: Option<usize>,
) -> Result<(Vec<Event>, u64)> {
    let mismatches = receipts::mismatches(trail, selection)?;
    let locations = if args.missing_receipts { mismatches.unreceipted } else { mismatches.unexpected };
    let last = locations.iter().rev().take(limit.unwrap_or(usize::MAX));
    let events = audit::fetch(trail, last.cloned())?;
    Ok((events, locations.len() as u64))
}

fn stream_json(trail: &Trail, selection: &Selection) -> Result<()> {
    let mut is_empty = true;
    audit::each(trail, selection, &BTreeMap::new(), |event| {
        is_empty = false;
        output::print_line(event_json::line(&event))?;
        Ok(true)
    })?;
    if is_empty {
        suggest_names(trail, selection);
    }
    Ok(())
}

fn print_table(events: &[Event], total: u64) -> Result<()> {
    if events.is_empty() {
        output::print_line("No events match.")?;
    } else {
        output::print_line(views::events::table(events).trim_end())?;
    }
    if total > events.len() as u64 {
        output::print_line(format!("The last {} of {}; --limit shows more.", events.len(), counted(total, "event")))?;
    }
    Ok(())
}

fn follow(global: &Global, args: &ListArgs) -> Result<()> {
    let stores = global.stores()?;
    let selection = args.filters.selection()?;
    // The follower starts before the listing, so that no event falls between the two. It may repeat a listed one.
    let mut follower = Follower::start(&stores)?;
    let listed = print_events(global, args)?;
    loop {
        output::flush()?;
        for event in follower.poll()? {
            let is_of_tenant = selection.tenant.as_ref().is_none_or(|tenant| *tenant == event.tenant);
            let is_selected = is_of_tenant && selection.takes(&event);
            if !is_selected || listed.iter().any(|other| other.id == event.id) {
                continue;
            }
            let line = if global.json { event_json::line(&event) } else { views::events::cells(&event).join("  ") };
            output::print_line(line)?;
        }
    }
}

/// The JSON output of `--count-by`.
#[derive(Serialize)]
struct Counts<'a> {
    field: &'a str,
    values: &'a [ValueCount],
}

fn count_by(global: &Global, args: &ListArgs, field: &str) -> Result<()> {
    let trail = global.trail()?;
    let selection = args.filters.selection()?;
    let mut counts = audit::count_by(&trail, &selection, field)?;
    if counts.is_empty() {
        suggest_names(&trail, &selection);
    }
    let distinct = counts.len();
    if let Some(limit) = args.effective_limit(global) {
        counts.truncate(limit);
    }
    output::print_result(global.json, &Counts { field, values: &counts }, || counts_text(field, &counts, distinct))
}

fn counts_text(field: &str, counts: &[ValueCount], distinct: usize) -> String {
    let mut rows = vec![row!["COUNT", clip(field, 80)]];
    for count in counts {
        let value = match count.value.get() {
            "null" => "(absent)".to_owned(),
            json => clip(&Json(json).plain(), 120),
        };
        rows.push(row![grouped(count.count), value]);
    }
    let mut text = output::table(0, &rows);
    if distinct > counts.len() {
        text += &format!("The first {} of {}; --limit shows more.", counts.len(), counted(distinct as u64, "value"));
    }
    text
}

pub fn sessions(global: &Global, filters: &Filters, limit: usize) -> Result<()> {
    let trail = global.trail()?;
    let selection = filters.selection()?;
    let mut sessions = audit::sessions(&trail, &selection)?;
    if sessions.is_empty() {
        suggest_names(&trail, &selection);
    }
    sessions.truncate(limit);
    let mut rows = vec![row!["SESSION", "TENANT", "AGENT", "LAST", "DECISIONS"]];
    rows.extend(sessions.iter().map(session_row));
    output::print_result(global.json, &json!({"sessions": sessions}), || output::table(0, &rows))
}

fn session_row(session: &Session) -> Vec<String> {
    let outcomes: Vec<_> = session.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let agent = session.agent.as_deref().unwrap_or("-");
    row![clip(&session.session_id, 60), session.tenant, clip(agent, 40), session.last_at, outcomes.join(", ")]
}
