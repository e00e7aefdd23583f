//! The phrases and tables that every form of a replay's report shares.

use crate::cli::output::{Rows, row};
use crate::domain::{
    decision::Outcome,
    text::{clip, counted, grouped, visible},
};
use crate::jobs::replay::{Assessment, Change, Group, Report};
use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeMap,
};

pub const CAVEAT: &str = "Replay decides the recorded actions again. The model is not run again, so it cannot say what an agent would have done next.";

/// The most agents that are named for one group.
const AGENTS_SHOWN: usize = 3;

pub fn title(change: Change) -> &'static str {
    match change {
        Change::Loosened => "LOOSENED",
        Change::Tightened => "Tightened",
        Change::Rerouted => "Rerouted",
    }
}

pub fn count(report: &Report, change: Change) -> u64 {
    match change {
        Change::Loosened => report.loosened,
        Change::Tightened => report.tightened,
        Change::Rerouted => report.rerouted,
    }
}

/// The heading for one kind of change, such as `Tightened: 3 decisions`.
pub fn change_heading(report: &Report, change: Change) -> String {
    format!("{}: {}", title(change), counted(count(report, change), "decision"))
}

pub fn groups_of(report: &Report, change: Change) -> Vec<&Group> {
    report.groups.iter().filter(|group| group.change == change).collect()
}

/// What was replayed, such as `10 of 12 decisions from 2026-01-01 to 2026-01-07`.
pub fn scope(report: &Report) -> String {
    let mut text = String::new();
    if report.compared < report.total {
        text += &format!("{} of ", grouped(report.compared));
    }
    text += &counted(report.total, "decision");
    if let Some((first, last)) = report.first_at.zip(report.last_at) {
        text += &format!(" from {} to {}", first.date(), last.date());
    }
    text
}

/// What the candidate was compared with, as the end of a sentence. It is empty if that was the record.
pub fn against(report: &Assessment) -> String {
    match report.against.as_deref() {
        None => String::new(),
        Some("current") => ", against each tenant's policy in force".to_owned(),
        Some(hash) => format!(", against {hash:.12}"),
    }
}

pub fn verdict(report: &Report) -> String {
    format!(
        "{} of {} changed: {} loosened, {} tightened, {} rerouted. {} not replayed.",
        grouped(report.changed_count),
        grouped(report.compared),
        grouped(report.loosened),
        grouped(report.tightened),
        grouped(report.rerouted),
        grouped(report.not_replayed.count)
    )
}

/// A group's old and new outcome, such as `block → allow`, and whatever else differs.
pub fn transition(group: &Group) -> String {
    let mut text = format!("{} → {}", visible(&group.from), group.to);
    if let Some(nuance) = &group.nuance {
        text += &format!(" ({})", clip(nuance, 100));
    }
    text
}

/// The rule that decides a group under the candidate, and the rule that did before if it was another.
pub fn cause(group: &Group) -> String {
    let text = match (&group.original_rule, &group.rule) {
        (Some(old), Some(new)) if old != new => format!("{new}, was {old}"),
        (_, Some(new)) => new.clone(),
        (Some(old), None) => format!("the default, was {old}"),
        // An escalation has a route in place of an outcome.
        (None, None) if group.from.parse::<Outcome>().is_err() => "escalate.always".to_owned(),
        (None, None) => "the default".to_owned(),
    };
    clip(&text, 200)
}

/// The agents that have the most decisions in a group.
pub fn top_agents(group: &Group) -> String {
    let mut agents: Vec<_> = group.agents.iter().collect();
    agents.sort_by_key(|(_, count)| Reverse(**count));
    let mut parts = Vec::new();
    for (agent, count) in agents.iter().take(AGENTS_SHOWN) {
        parts.push(format!("{} ({})", clip(agent, 40), grouped(**count)));
    }
    if agents.len() > AGENTS_SHOWN {
        parts.push(format!("{} more", agents.len() - AGENTS_SHOWN));
    }
    parts.join(", ")
}

pub fn group_header() -> Vec<String> {
    row!["Count", "Change", "Action", "By", "Agents", "Example"]
}

pub fn outcome_rows(report: &Report) -> Rows {
    let mut rows = vec![row!["Outcome", "Before", "After", "Change"]];
    for outcome in Outcome::ALL {
        let before = report.before[outcome];
        let after = report.after[outcome];
        rows.push(row![outcome, grouped(before), grouped(after), signed_difference(before, after)]);
    }
    rows
}

fn signed_difference(before: u64, after: u64) -> String {
    let sign = match after.cmp(&before) {
        Ordering::Less => "-",
        Ordering::Equal => "",
        Ordering::Greater => "+",
    };
    format!("{sign}{}", grouped(after.abs_diff(before)))
}

pub fn approval_rows(report: &Report) -> Rows {
    let mut rows = vec![row!["Approvals a day", "Before", "After", "Change"]];
    for load in &report.approvals {
        rows.push(row![
            clip(&load.approvers, 60),
            format!("{:.1}", load.before_per_day),
            format!("{:.1}", load.after_per_day),
            format!("{:+.1}", load.after_per_day - load.before_per_day)
        ]);
    }
    rows
}

/// Several candidates side by side: a header, a row for what they are compared with, and a row for each.
pub fn comparison_rows(title: &str, names: &[String], reports: &[Assessment]) -> Rows {
    let mut header = row![clip(title, 50), "LOOSENED", "tightened", "rerouted", "not replayed"];
    header.extend(Outcome::NAMES.iter().map(ToString::to_string));
    header.push("approvals a day".to_owned());
    let mut rows = vec![header, reference_row(&reports[0])];
    for (name, report) in names.iter().zip(reports) {
        rows.push(candidate_row(name, report));
    }
    rows
}

fn reference_row(report: &Assessment) -> Vec<String> {
    let label = if report.against.is_some() { "(before)" } else { "(as recorded)" };
    let mut row = row![label, "", "", "", ""];
    row.extend(outcome_counts(&report.before));
    row.push(total_per_day(report.approvals.iter().map(|load| load.before_per_day)));
    row
}

fn candidate_row(name: &str, report: &Report) -> Vec<String> {
    let mut row = row![
        clip(name, 50),
        grouped(report.loosened),
        grouped(report.tightened),
        grouped(report.rerouted),
        grouped(report.not_replayed.count)
    ];
    row.extend(outcome_counts(&report.after));
    row.push(total_per_day(report.approvals.iter().map(|load| load.after_per_day)));
    row
}

fn outcome_counts(counts: &BTreeMap<Outcome, u64>) -> impl Iterator<Item = String> {
    counts.values().copied().map(grouped)
}

fn total_per_day(rates: impl Iterator<Item = f64>) -> String {
    // The sum of no floats is -0.0, which would be printed with its sign.
    format!("{:.1}", rates.sum::<f64>().abs())
}
