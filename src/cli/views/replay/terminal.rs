//! A replay's report as text for the terminal.

use super::{
    notes::{notes, weakened_rules},
    summary::{self, CAVEAT},
};
use crate::cli::output::{self, Rows, Style, paint, row};
use crate::domain::{
    event::Kind,
    text::{clip, counted, grouped, visible},
};
use crate::jobs::replay::{Assessment, Change, Group, Line};

/// The most groups that are shown for each kind of change. Loosened groups are all shown, however many.
const GROUPS_SHOWN: usize = 10;
/// The lines under a group start below its transition.
const GROUP_INDENT: usize = 11;

/// The report on one candidate.
pub fn report(name: &str, report: &Assessment) -> String {
    let mut out = heading(name, &summary::scope(report), report);
    for &change in Change::ALL {
        if summary::count(report, change) > 0 {
            out += &changes(report, change);
        }
    }
    out += &format!("\n{}", output::table(2, &summary::outcome_rows(report)));
    if !report.approvals.is_empty() {
        out += &format!("\n{}", output::table(2, &summary::approval_rows(report)));
    }
    format!("{out}\n{}\n", closing_lines(report, &notes(report)))
}

fn heading(name: &str, replayed: &str, report: &Assessment) -> String {
    let version = report.policy_hash.as_ref().map(|hash| format!(" ({hash:.12})")).unwrap_or_default();
    let baseline =
        report.baseline_hash.as_ref().map(|hash| format!(" and the baseline {hash:.12}")).unwrap_or_default();
    format!("Replayed {replayed} under {}{version}{baseline}{}.\n", visible(name), summary::against(report))
}

/// The notes, the verdict and the caveat.
fn closing_lines(report: &Assessment, notes: &[String]) -> String {
    let mut lines = notes.to_vec();
    lines.push(paint(summary::verdict(report), Style::Strong));
    lines.push(paint(CAVEAT, Style::Faint));
    lines.join("\n")
}

/// The groups of one kind of change, under a heading.
fn changes(report: &Assessment, change: Change) -> String {
    let is_loosened = change == Change::Loosened;
    let heading = summary::change_heading(report, change);
    let heading = if is_loosened {
        paint(format!("!! {heading} would be treated more loosely than before"), Style::Bad)
    } else {
        paint(heading, Style::Strong)
    };
    let mut out = format!("\n{heading}\n");
    let groups = summary::groups_of(report, change);
    let shown_count = if is_loosened { groups.len() } else { groups.len().min(GROUPS_SHOWN) };
    let (shown, hidden) = groups.split_at(shown_count);
    for group in shown {
        out += &group_lines(group);
    }
    if !hidden.is_empty() {
        let decisions = grouped(hidden.iter().map(|group| group.count).sum());
        out +=
            &format!("{decisions:>9}  in {}; --out lists every one\n", counted(hidden.len() as u64, "further group"));
    }
    out
}

fn group_lines(group: &Group) -> String {
    let indent = " ".repeat(GROUP_INDENT);
    let mut out = format!(
        "{:>9}  {}  {}  by {}\n",
        grouped(group.count),
        paint(summary::transition(group), Style::Strong),
        clip(&group.action, 60),
        summary::cause(group)
    );
    out += &format!("{indent}agents: {}\n", summary::top_agents(group));
    let examples_shown = if group.change == Change::Loosened { 2 } else { 1 };
    for example in group.examples.iter().take(examples_shown) {
        let args = clip(example.args.as_deref().unwrap_or_default(), 90);
        let text = format!("e.g. {}#{}  {args}", example.tenant, example.seq);
        out += &format!("{indent}{}\n", paint(text.trim_end(), Style::Faint));
    }
    out
}

/// One session, event by event.
pub fn timeline(name: &str, report: &Assessment, lines: &[Line]) -> String {
    let session = lines.first().and_then(|line| line.session.as_deref()).unwrap_or_default();
    let heading = heading(name, &format!("the session {}", clip(session, 80)), report);
    let rows: Rows = lines.iter().map(timeline_row).collect();
    let mut notes = notes(report);
    // One session leaves most rules unfired, so the notes on such rules would say nothing.
    notes.retain(|note| !note.starts_with("Rules that"));
    format!("{heading}\n{}\n{}", output::table(2, &rows), closing_lines(report, &notes))
}

fn timeline_row(line: &Line) -> Vec<String> {
    let mut outcomes = clip(line.original.as_deref().unwrap_or("-"), 40);
    if line.change.is_some() {
        outcomes += &format!(" → {}", line.replayed.as_deref().unwrap_or("?"));
    }
    let status = match line.change {
        Some(Change::Loosened) => paint(summary::title(Change::Loosened), Style::Bad),
        Some(change) => paint(summary::title(change), Style::Warning),
        None if line.not_replayed.is_some() => paint("Not replayed", Style::Warning),
        None => paint("Unchanged", Style::Faint),
    };
    let action_or_kind = match &line.action {
        Some(action) if line.kind == Kind::Decided.name() => action,
        _ => &line.kind,
    };
    let detail = line.detail.trim_start_matches("no_rule_fired");
    row![line.at, clip(&line.audit_event_id, 28), clip(action_or_kind, 40), outcomes, status, clip(detail, 90)]
}

/// Several candidates in one table. `title` heads the column of their names.
pub fn side_by_side(title: &str, names: &[String], reports: &[Assessment]) -> String {
    let mut notes = String::new();
    for (name, report) in names.iter().zip(reports) {
        let name = clip(name, 50);
        if let Some(other) = &report.against_current {
            notes += &format!("{name}: against the policy in force, {}\n", summary::verdict(other));
        }
        for note in weakened_rules(report) {
            notes += &format!("{name}: {note}\n");
        }
    }
    format!(
        "Replayed {} under {}{}.\n\n{}\n{notes}{}",
        summary::scope(&reports[0]),
        counted(reports.len() as u64, "candidate"),
        summary::against(&reports[0]),
        output::table(2, &summary::comparison_rows(title, names, reports)),
        paint(CAVEAT, Style::Faint)
    )
}
