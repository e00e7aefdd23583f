//! `audit report` as one HTML page.

use super::{
    approvals,
    html::{self, Tile},
    policy::{baseline_rows, version_rows},
    replay, verification,
};
use crate::cli::output::{row, strip_styles};
use crate::domain::{decision::Outcome, event::Kind, text::grouped};
use crate::jobs::{
    integrity::{
        period::{Entry, FullPeriod, LISTED_MAX, Period},
        verify::Verification,
    },
    replay::Assessment,
};
use maud::{Markup, html};
use std::collections::BTreeMap;

pub fn page(FullPeriod { period, baselines, approvals_by_rule }: &FullPeriod) -> String {
    let body = html! {
        (html::heading("Audit report", &time_range(period)))
        (headline_figures(period))
        (html::section_with_alarm("Chain status", !period.chain.intact, chain_status(&period.chain)))
        (html::section_with_alarm("Replay check", !replays_unchanged(period), replay_check(period)))
        (html::section("Policy versions in force", versions(period)))
        @if !baselines.is_empty() {
            (html::section("Baselines in force", html::table(&baseline_rows(baselines))))
        }
        (html::section("Outcomes", outcomes(period)))
        @if !approvals_by_rule.is_empty() {
            (html::section("Approvals by rule", html::table(&approvals::stats_rows(approvals_by_rule))))
        }
        (html::section("Human decisions", entries(&period.human_decisions)))
        (html::section("Incomplete records", incomplete_records(period)))
    };
    html::document("precedent audit report", body)
}

/// An end of the period that was left open is shown as the time of the first or last decision.
fn time_range(period: &Period) -> String {
    let replay = period.replay.as_ref();
    let since = period.since.or(replay.and_then(|report| report.first_at));
    let until = period.until.or(replay.and_then(|report| report.last_at));
    let since = since.map_or("the first event".to_owned(), |time| time.to_string());
    let until = until.map_or("the last".to_owned(), |time| time.to_string());
    format!("From {since} to {until}. Made at {}.", period.made_at)
}

fn replays_unchanged(period: &Period) -> bool {
    period.replay.as_ref().is_some_and(|report| report.changed_count == 0)
}

fn headline_figures(period: &Period) -> Markup {
    let count = |kind: Kind| period.kinds.get(kind.name()).copied().unwrap_or(0);
    let decisions = count(Kind::Decided) + count(Kind::Escalation);
    let human_decisions = count(Kind::Granted) + count(Kind::Denied);
    let chain = if period.chain.intact { "Intact" } else { "BROKEN" };
    let changed = period.replay.as_ref().map_or("?".to_owned(), |report| grouped(report.changed_count));
    html::tiles(&[
        Tile { figure: grouped(decisions), label: "decisions", is_alarm: false },
        Tile { figure: grouped(human_decisions), label: "human decisions", is_alarm: false },
        Tile { figure: chain.to_owned(), label: "chain", is_alarm: !period.chain.intact },
        Tile { figure: changed, label: "changed on replay", is_alarm: !replays_unchanged(period) },
    ])
}

fn chain_status(verification: &Verification) -> Markup {
    // The text is written for a terminal, so its colours and backquotes are removed.
    let status = strip_styles(&verification::chains(verification)).replace('`', "");
    let mut rows = vec![row!["Chain", "Events", "Last hash"]];
    for chain in &verification.chains {
        rows.push(row![chain.tenant, grouped(chain.seq as u64), chain.hash]);
    }
    html! {
        (html::paragraphs(status.lines()))
        (html::table(&rows))
    }
}

fn replay_check(period: &Period) -> Markup {
    let Some(report) = &period.replay else {
        return html::paragraphs(["The trail is too damaged to replay."]);
    };
    let verdict = replay::verdict(report);
    let mut lines =
        vec![format!("Each decision was made again under the version that it was recorded with. {verdict}")];
    lines.extend(replay::notes(&Assessment::of_report(report)));
    html::paragraphs(lines)
}

fn versions(period: &Period) -> Markup {
    html! {
        (html::table(&version_rows(&period.versions)))
        (counts_table("Version", "Decisions", &period.decided_by))
    }
}

fn outcomes(period: &Period) -> Markup {
    let mut header = row!["Tenant"];
    header.extend(Outcome::NAMES.iter().map(ToString::to_string));
    let mut rows = vec![header];
    for (tenant, counts) in &period.outcomes {
        let mut row = row![tenant];
        for outcome in Outcome::ALL {
            row.push(grouped(counts.get(outcome).copied().unwrap_or(0)));
        }
        rows.push(row);
    }
    html! {
        (html::table(&rows))
        (counts_table("Kind of event", "Count", &period.kinds))
    }
}

fn incomplete_records(period: &Period) -> Markup {
    html! {
        (counts_table("Cause", "Events", &period.incomplete_counts))
        @if !period.incomplete.is_empty() {
            (html::collapsed("Which ones", entries(&period.incomplete)))
        }
    }
}

fn entries(entries: &[Entry]) -> Markup {
    let mut rows = vec![row!["Time", "Event", "Tenant", "Action", "What"]];
    for entry in entries {
        rows.push(row![entry.at, entry.id, entry.tenant, entry.action, entry.what]);
    }
    html! {
        (html::table(&rows))
        @if entries.len() == LISTED_MAX {
            p { "These are the first " (LISTED_MAX) "; `precedent audit` lists all." }
        }
    }
}

fn counts_table(name_label: &str, count_label: &str, counts: &BTreeMap<String, u64>) -> Markup {
    let mut rows = vec![row![name_label, count_label]];
    for (name, count) in counts {
        rows.push(row![name, grouped(*count)]);
    }
    html::table(&rows)
}
