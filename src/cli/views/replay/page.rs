//! A replay's report as one HTML page.

use super::{
    charts,
    notes::notes,
    summary::{self, CAVEAT},
};
use crate::cli::{
    output::row,
    views::html::{self, Tile},
};
use crate::domain::text::{clip, grouped};
use crate::jobs::replay::{Assessment, Change, Group, Line, Report};
use maud::{Markup, html};

/// A page lists this many lines of each kind. The row formats have no limit.
const LINES_MAX: usize = 5000;

/// The lines of one candidate that the page lists.
#[derive(Clone, Default)]
pub struct ListedLines {
    /// The changed lines, indexed by `Change`.
    changed: [Vec<Line>; Change::ALL.len()],
    not_replayed: Vec<Line>,
}

impl ListedLines {
    /// Keeps a line that changed or was not replayed, unless the page has enough of its kind.
    pub fn add(&mut self, line: Line) {
        let lines = match line.change {
            Some(change) => &mut self.changed[change as usize],
            None => &mut self.not_replayed,
        };
        if lines.len() < LINES_MAX {
            lines.push(line);
        }
    }
}

/// The three slices have one item for each candidate.
pub fn page(names: &[String], reports: &[Assessment], lines: &[ListedLines]) -> String {
    let body = html! {
        @if reports.len() > 1 {
            (html::section("Candidates", html::table(&summary::comparison_rows("Policy", names, reports))))
        }
        @for (index, report) in reports.iter().enumerate() {
            (candidate(&names[index], report, &lines[index]))
        }
    };
    html::document("precedent replay", body)
}

fn candidate(name: &str, report: &Assessment, lines: &ListedLines) -> Markup {
    html! {
        (heading(name, report))
        (headline_figures(report))
        (changes(report, Change::Loosened, lines))
        div.pair {
            (html::section("Timeline of changes (UTC)", charts::timeline(report)))
            (html::section("Transitions of changed decisions (red loosens)", charts::transitions(report)))
        }
        (html::section("Before and after", before_and_after(report)))
        (changes(report, Change::Tightened, lines))
        (changes(report, Change::Rerouted, lines))
        (html::section("Rules", rules(report)))
        (html::section("Notes", closing_notes(report, lines)))
    }
}

fn heading(name: &str, report: &Assessment) -> Markup {
    let version = report.policy_hash.as_ref().map(|hash| format!("Version {hash:.12}.")).unwrap_or_default();
    let subtitle = format!("{}{}. {version}", summary::scope(report), summary::against(report));
    html::heading(&format!("Replay under {name}"), &subtitle)
}

fn headline_figures(report: &Report) -> Markup {
    html::tiles(&[
        Tile { figure: grouped(report.loosened), label: "loosened", is_alarm: report.loosened > 0 },
        Tile { figure: grouped(report.tightened), label: "tightened", is_alarm: false },
        Tile { figure: grouped(report.rerouted), label: "rerouted", is_alarm: false },
        Tile { figure: grouped(report.not_replayed.count), label: "not replayed", is_alarm: false },
        Tile { figure: grouped(report.compared - report.changed_count), label: "unchanged", is_alarm: false },
    ])
}

/// The section on one kind of change. It is left out if there is no such change.
fn changes(report: &Report, change: Change, lines: &ListedLines) -> Markup {
    let count = summary::count(report, change);
    if count == 0 {
        return html! {};
    }
    let mut rows = vec![summary::group_header()];
    rows.extend(summary::groups_of(report, change).into_iter().map(group_row));
    let content = html! {
        (html::table(&rows))
        (listing(&lines.changed[change as usize], count))
    };
    html::section_with_alarm(&summary::change_heading(report, change), change == Change::Loosened, content)
}

fn group_row(group: &Group) -> Vec<String> {
    let example = group.examples.first().map(|example| {
        let args = clip(example.args.as_deref().unwrap_or_default(), 120);
        format!("{}#{} {args}", example.tenant, example.seq)
    });
    row![
        grouped(group.count),
        summary::transition(group),
        group.action,
        summary::cause(group),
        summary::top_agents(group),
        example.unwrap_or_default()
    ]
}

fn before_and_after(report: &Report) -> Markup {
    html! {
        (html::table(&summary::outcome_rows(report)))
        @if !report.approvals.is_empty() {
            (html::table(&summary::approval_rows(report)))
        }
    }
}

fn rules(report: &Report) -> Markup {
    let mut rows = vec![row!["Rule", "Fired", "Undetermined", "Changed"]];
    for rule in &report.rules {
        rows.push(row![rule.id, grouped(rule.fired), grouped(rule.undetermined), grouped(rule.changed)]);
    }
    html::table(&rows)
}

fn closing_notes(report: &Assessment, lines: &ListedLines) -> Markup {
    html! {
        (html::paragraphs(notes(report)))
        p { (CAVEAT) }
        (listing(&lines.not_replayed, report.not_replayed.count))
    }
}

/// A collapsed table of `lines`, which are the first of `total`.
fn listing(lines: &[Line], total: u64) -> Markup {
    if total == 0 {
        return html! {};
    }
    let listed = lines.len() as u64;
    let summary = if total > listed {
        format!("The first {}; --out as .csv lists all", grouped(listed))
    } else {
        "Every one".to_owned()
    };
    let mut rows = vec![row!["Time", "Event", "Request", "Agent", "Action", "Was", "Would be", "Why"]];
    rows.extend(lines.iter().map(line_row));
    html::collapsed(&summary, html::table(&rows))
}

fn line_row(line: &Line) -> Vec<String> {
    let cell = |text: &Option<String>| clip(text.as_deref().unwrap_or_default(), 100);
    row![
        line.at,
        line.audit_event_id,
        cell(&line.request_id),
        cell(&line.agent),
        cell(&line.action),
        cell(&line.original),
        cell(&line.replayed),
        clip(&line.detail, 200)
    ]
}
