mod erase;
mod export;
mod proofs;

use crate::cli::{
    Exit,
    args::{Filters, Global, Range},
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
use crate::jobs::query::{audit, follow::Follower, receipts, selection::Selection};
use crate::storage::trail::Trail;
use std::{collections::BTreeMap, path::PathBuf};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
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
    filters: Filters,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Recompute every hash of the trail, or of an export, a bundle or a proof
    Verify(proofs::Verify),
    /// Sign and print a checkpoint of each chain; keep it where the archive's writers cannot reach
    Checkpoint(proofs::Sign),
    /// Write a proof that one event is in its chain
    Prove(proofs::Prove),
    /// Print the public key that signs checkpoints
    Key {
        /// Replace the key; checkpoints by the old one stay valid
        #[arg(long)]
        rotate: bool,
    },
    /// Write events as JSON Lines, CSV, Parquet, OCSF or a Delta table
    Export(export::Export),
    /// Pack a range so that it verifies and replays on another machine
    Bundle(export::Bundle),
    /// Write one HTML page about a period
    Report {
        /// [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        range: Range,
    },
    /// Remove inputs from the trail, and record that
    Erase(erase::Args),
    /// List sessions, the latest first
    Sessions {
        #[arg(long, short = 'n', default_value_t = 50, value_name = "COUNT")]
        limit: usize,
        #[command(flatten)]
        filters: Filters,
    },
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if args.command.is_some()
        && (args.filters.selection()?.is_narrow()
            || args.filters.range.tenant.is_some()
            || args.filters.range.since.or(args.filters.range.until).is_some())
    {
        return Err(crate::domain::Error::input(
            "filters go after the subcommand, as in `precedent audit export --tenant acme`",
        ));
    }
    match args.command {
        Some(Command::Verify(args)) => return proofs::verify(global, args),
        Some(Command::Checkpoint(args)) => proofs::sign(global, args),
        Some(Command::Prove(args)) => proofs::prove(global, args),
        Some(Command::Key { rotate }) => proofs::key(global, rotate),
        Some(Command::Export(args)) => export::export(global, args),
        Some(Command::Bundle(args)) => export::bundle(global, args),
        Some(Command::Report { out, range }) => export::report(global, out.as_deref(), &range),
        Some(Command::Erase(args)) => erase::run(global, args),
        Some(Command::Sessions { limit, filters }) => sessions(global, &filters, limit),
        None if args.follow => follow(global, &args),
        None => {
            args.count_by.as_ref().map_or_else(|| list(global, &args).map(drop), |field| count_by(global, &args, field))
        }
    }
    .map(|()| Exit::Done)
}

const SHOWN: usize = 50;

fn print(global: &Global, events: &[Event]) -> Result<()> {
    match global.json {
        true => events.iter().try_for_each(|event| output::print_line(event_json::line(event))),
        false => output::print_line(
            if events.is_empty() { "No events match.".to_owned() } else { views::events::table(events) }.trim_end(),
        ),
    }
}

/// Says so if a selection is empty because a name in it is mistyped.
fn suggest_names(trail: &Trail, selection: &Selection) {
    if let Err(error) = selection.check_names(trail) {
        output::print_diagnostic("note", &error.to_string());
    }
}

/// Gives the events that it printed, unless it printed them all.
fn list(global: &Global, args: &Args) -> Result<Vec<Event>> {
    let (trail, selection) = (global.trail()?, args.filters.selection()?);
    let limit = args.limit.or((!global.json || args.follow).then_some(SHOWN));
    let (mut events, count) = if args.missing_receipts || args.unexpected_receipts {
        let found = receipts::mismatches(&trail, &selection)?;
        let places = if args.missing_receipts { found.unreceipted } else { found.unexpected };
        (audit::fetch(&trail, places.iter().rev().take(limit.unwrap_or(usize::MAX)).cloned())?, places.len() as u64)
    } else if let Some(limit) = limit {
        audit::newest(&trail, &selection, None, limit)?
    } else {
        let mut is_empty = true;
        audit::each(&trail, &selection, &BTreeMap::new(), |event| {
            is_empty = false;
            output::print_line(event_json::line(&event)).map(|()| true)
        })?;
        if is_empty {
            suggest_names(&trail, &selection);
        }
        return Ok(Vec::new());
    };
    if count == 0 {
        suggest_names(&trail, &selection);
    }
    events.sort_by(|a, b| (a.at, &a.tenant, a.seq).cmp(&(b.at, &b.tenant, b.seq)));
    print(global, &events)?;
    if count > events.len() as u64 && !global.json {
        output::print_line(format!("The last {} of {}; --limit shows more.", events.len(), counted(count, "event")))?;
    }
    Ok(events)
}

fn follow(global: &Global, args: &Args) -> Result<()> {
    let (stores, selection) = (global.stores()?, args.filters.selection()?);
    let mut follower = Follower::start(&stores)?;
    let shown = list(global, args)?;
    loop {
        output::flush()?;
        for event in follower.poll()? {
            if selection.tenant.as_ref().is_none_or(|tenant| *tenant == event.tenant)
                && selection.takes(&event)
                && !shown.iter().any(|other| other.id == event.id)
            {
                output::print_line(if global.json {
                    event_json::line(&event)
                } else {
                    views::events::cells(&event).join("  ")
                })?;
            }
        }
    }
}

fn count_by(global: &Global, args: &Args, field: &str) -> Result<()> {
    let trail = global.trail()?;
    let selection = args.filters.selection()?;
    let mut counts = audit::count_by(&trail, &selection, field)?;
    if counts.is_empty() {
        suggest_names(&trail, &selection);
    }
    let distinct = counts.len();
    counts.truncate(args.limit.unwrap_or(if global.json { usize::MAX } else { SHOWN }));
    #[derive(serde::Serialize)]
    struct Counts<'a> {
        field: &'a str,
        values: &'a [audit::ValueCount],
    }
    output::print_result(global.json, &Counts { field, values: &counts }, || {
        let line = |count: &audit::ValueCount| {
            row![
                grouped(count.count),
                if count.value.get() == "null" {
                    "(absent)".to_owned()
                } else {
                    clip(&Json(count.value.get()).plain(), 120)
                }
            ]
        };
        let rows: Vec<_> = [row!["COUNT", clip(field, 80)]].into_iter().chain(counts.iter().map(line)).collect();
        output::table(0, &rows)
            + &if distinct > counts.len() {
                format!("The first {} of {}; --limit shows more.", counts.len(), counted(distinct as u64, "value"))
            } else {
                String::new()
            }
    })
}

fn sessions(global: &Global, filters: &Filters, limit: usize) -> Result<()> {
    let trail = global.trail()?;
    let selection = filters.selection()?;
    let mut sessions = audit::sessions(&trail, &selection)?;
    if sessions.is_empty() {
        suggest_names(&trail, &selection);
    }
    sessions.truncate(limit);
    let line = |session: &audit::Session| {
        let outcomes: Vec<_> = session.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
        row![
            clip(&session.session_id, 60),
            session.tenant,
            clip(session.agent.as_deref().unwrap_or("-"), 40),
            session.last_at,
            outcomes.join(", ")
        ]
    };
    let rows: Vec<_> = [row!["SESSION", "TENANT", "AGENT", "LAST", "DECISIONS"]]
        .into_iter()
        .chain(sessions.iter().map(line))
        .collect();
    output::print_result(global.json, &serde_json::json!({"sessions": sessions}), || output::table(0, &rows))
}
