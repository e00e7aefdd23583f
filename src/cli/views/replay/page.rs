//! A replay's report as one HTML page, with its charts in SVG.

use super::{notes::notes, summary};
use crate::cli::output::row;
use crate::cli::views::html;
use crate::domain::{
    decision::Outcome,
    text::{clip, counted, grouped},
    time::{HOUR, Time},
};
use crate::jobs::replay::{Assessment, Change, Group, Line, Report};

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

pub fn page(names: &[String], reports: &[Assessment], lines: &[ListedLines]) -> String {
    let mut body = if reports.len() > 1 {
        html::section("Candidates", false, &html::table(&summary::comparison_rows("Policy", names, reports)))
    } else {
        String::new()
    };
    for ((name, report), lines) in names.iter().zip(reports).zip(lines) {
        body += &html::heading(
            &format!("Replay under {name}"),
            &format!(
                "{}{}. {}",
                summary::scope(report),
                summary::against(report),
                report.policy_hash.as_ref().map(|hash| format!("Version {hash:.12}.")).unwrap_or_default()
            ),
        );
        body += &html::tiles(&[
            (grouped(report.loosened), "loosened", report.loosened > 0),
            (grouped(report.tightened), "tightened", false),
            (grouped(report.rerouted), "rerouted", false),
            (grouped(report.not_replayed.count), "not replayed", false),
            (grouped(report.compared - report.changed_count), "unchanged", false),
        ]);
        body += &changes(report, Change::Loosened, lines);
        body += &format!(
            "<div class=\"pair\">{}{}</div>",
            html::section("Timeline of changes (UTC)", false, &timeline(report)),
            html::section("Transitions of changed decisions (red loosens)", false, &transitions(report))
        );
        let approvals =
            if report.approvals.is_empty() { String::new() } else { html::table(&summary::approval_rows(report)) };
        body += &html::section("Before and after", false, &(html::table(&summary::outcome_rows(report)) + &approvals));
        body += &(changes(report, Change::Tightened, lines) + &changes(report, Change::Rerouted, lines));
        let rules = report
            .rules
            .iter()
            .map(|rule| row![rule.id, grouped(rule.fired), grouped(rule.undetermined), grouped(rule.changed)]);
        body += &html::section(
            "Rules",
            false,
            &html::table(
                &[row!["Rule", "Fired", "Undetermined", "Changed"]].into_iter().chain(rules).collect::<Vec<_>>(),
            ),
        );
        body += &html::section(
            "Notes",
            false,
            &(html::paragraphs(notes(report).iter().map(String::as_str).chain([summary::CAVEAT]))
                + &listing(&lines.not_replayed, report.not_replayed.count)),
        );
    }
    html::document("precedent replay", &body)
}

fn changes(report: &Report, change: Change, lines: &ListedLines) -> String {
    let count = summary::count(report, change);
    let line = |group: &Group| {
        let example = group.examples.first().map(|example| {
            format!("{}#{} {}", example.tenant, example.seq, clip(example.args.as_deref().unwrap_or_default(), 120))
        });
        row![
            grouped(group.count),
            summary::transition(group),
            group.action,
            summary::cause(group),
            summary::top_agents(group),
            example.unwrap_or_default()
        ]
    };
    let rows: Vec<_> = [row!["Count", "Change", "Action", "By", "Agents", "Example"]]
        .into_iter()
        .chain(report.groups.iter().filter(|group| group.change == change).map(line))
        .collect();
    let title = format!("{}: {}", summary::title(change), counted(count, "decision"));
    if count == 0 {
        String::new()
    } else {
        html::section(
            &title,
            change == Change::Loosened,
            &(html::table(&rows) + &listing(&lines.changed[change as usize], count)),
        )
    }
}

fn listing(lines: &[Line], count: u64) -> String {
    let text = |text: &Option<String>| clip(text.as_deref().unwrap_or_default(), 100);
    let line = |line: &Line| {
        row![
            line.at,
            line.audit_event_id,
            text(&line.request_id),
            text(&line.agent),
            text(&line.action),
            text(&line.original),
            text(&line.replayed),
            clip(&line.detail, 200)
        ]
    };
    let rows: Vec<_> = [row!["Time", "Event", "Request", "Agent", "Action", "Was", "Would be", "Why"]]
        .into_iter()
        .chain(lines.iter().map(line))
        .collect();
    match count {
        0 => String::new(),
        _ if count > lines.len() as u64 => html::folded(
            &format!("The first {}; --out as .csv lists all", grouped(lines.len() as u64)),
            &html::table(&rows),
        ),
        _ => html::folded("Every one", &html::table(&rows)),
    }
}

/// Stacked bars of the changes, in at most 56 steps of whole hours.
fn timeline(report: &Report) -> String {
    let (Some(first), Some(last), false) = (report.first_at, report.last_at, report.timeline.is_empty()) else {
        return html::paragraphs(["Nothing changes."]);
    };
    let (start, hours) = (first.0.div_euclid(HOUR), last.0.div_euclid(HOUR) - first.0.div_euclid(HOUR) + 1);
    let step = (hours + 55) / 56;
    let mut bars = vec![[0_u64; 3]; ((hours + step - 1) / step) as usize];
    for (hour, counts) in &report.timeline {
        let index = ((hour.0 / HOUR - start) / step).clamp(0, bars.len() as i64 - 1) as usize;
        counts.iter().for_each(|(change, count)| bars[index][*change as usize] += count);
    }
    let (most, width) =
        (bars.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(1).max(1), 470.0 / bars.len() as f64);
    let mut svg = format!(
        "<line x1=\"44\" x2=\"516\" y1=\"30\" y2=\"30\"/><line x1=\"44\" x2=\"516\" y1=\"200\" y2=\"200\"/><text x=\"38\" y=\"34\" text-anchor=\"end\">{}</text><text x=\"38\" y=\"204\" text-anchor=\"end\">0</text>",
        grouped(most)
    );
    for (index, bar) in bars.iter().enumerate() {
        let (mut top, at) = (200.0, Time((start + index as i64 * step) * HOUR));
        for (change, count) in Change::ALL.iter().zip(bar).filter(|(_, count)| **count > 0) {
            let height = *count as f64 / most as f64 * 170.0;
            top -= height;
            let (x, wide) = (45.0 + index as f64 * width, (width - 1.5).min(40.0));
            svg += &format!(
                "<rect x=\"{x:.1}\" y=\"{top:.1}\" width=\"{wide:.1}\" height=\"{height:.1}\" fill=\"var(--{change})\"><title>{count} {change} from {at:.13}:00</title></rect>"
            );
        }
    }
    for (change, x) in Change::ALL.iter().zip([44, 134, 224]) {
        svg += &format!(
            "<rect x=\"{x}\" y=\"4\" width=\"10\" height=\"10\" fill=\"var(--{change})\"/><text x=\"{}\" y=\"13\">{change}</text>",
            x + 15
        );
    }
    svg += &format!(
        "<text x=\"516\" y=\"13\" text-anchor=\"end\">{step} h a bar</text><text x=\"44\" y=\"218\">{first:.16}</text><text x=\"516\" y=\"218\" text-anchor=\"end\">{last:.16}</text>"
    );
    format!("<svg viewBox=\"0 0 520 226\" role=\"img\" aria-label=\"Changed decisions over time\">{svg}</svg>")
}

/// Bands from each recorded outcome to each new one, as wide as their counts.
fn transitions(report: &Report) -> String {
    let total: u64 = report.transitions.iter().map(|transition| transition.count).sum();
    if total == 0 {
        return html::paragraphs(["No outcome changes."]);
    }
    let (scale, mut svg, mut tops) = (
        130.0 / total as f64,
        "<text x=\"150\" y=\"12\" text-anchor=\"end\">was</text><text x=\"370\" y=\"12\">would be</text>".to_owned(),
        [[0.0; 4]; 2],
    );
    for (side, (x, label_x, anchor)) in [(150, 144, "end"), (362, 376, "start")].into_iter().enumerate() {
        let mut y = 26.0;
        for outcome in Outcome::ALL {
            let count: u64 = report
                .transitions
                .iter()
                .filter(|transition| [transition.from, transition.to][side] == *outcome)
                .map(|transition| transition.count)
                .sum();
            let height = count as f64 * scale;
            tops[side][*outcome as usize] = y;
            if count > 0 {
                svg += &format!(
                    "<rect x=\"{x}\" y=\"{y:.1}\" width=\"8\" height=\"{:.1}\" fill=\"var(--{outcome})\"/>",
                    height.max(1.0)
                );
                svg += &format!(
                    "<text x=\"{label_x}\" y=\"{:.1}\" text-anchor=\"{anchor}\">{outcome} {}</text>",
                    y + height / 2.0 + 4.0,
                    grouped(count)
                );
                y += height + 20.0;
            }
        }
    }
    for transition in &report.transitions {
        let (from, to, count, height) =
            (transition.from, transition.to, transition.count, transition.count as f64 * scale);
        let [left, right] = [(0, from), (1, to)].map(|(side, outcome)| {
            tops[side][outcome as usize] += height;
            tops[side][outcome as usize] - height / 2.0
        });
        let change = if to < from { Change::Loosened } else { Change::Tightened };
        svg += &format!(
            "<path d=\"M158 {left:.1}C260 {left:.1} 260 {right:.1} 362 {right:.1}\" fill=\"none\" stroke=\"var(--{change})\" stroke-opacity=\".5\" stroke-width=\"{:.1}\"><title>{from} to {to}: {count}</title></path>",
            height.max(1.0)
        );
    }
    format!("<svg viewBox=\"0 0 520 226\" role=\"img\" aria-label=\"Outcomes before and after\">{svg}</svg>")
}
