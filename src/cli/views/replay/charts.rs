//! The two SVG charts of a replay's page. Coordinates are in the units of `VIEW_BOX`, and y grows downward.

use crate::cli::views::html;
use crate::domain::{
    decision::Outcome,
    text::grouped,
    time::{HOUR, Time},
};
use crate::jobs::replay::{Change, Report};
use maud::{Markup, html};
use std::fmt::Display;

const VIEW_BOX: &str = "0 0 520 226";

// The timeline's plot area, and the bars in it.
const PLOT_LEFT: i32 = 44;
const PLOT_RIGHT: i32 = 516;
const PLOT_TOP: i32 = 30;
const PLOT_BOTTOM: i32 = 200;
const BARS_MAX: i64 = 56;
const BAR_GAP: f64 = 1.5;
const BAR_WIDTH_MAX: f64 = 40.0;
const LEGEND_SPACING: usize = 90;

// The two columns of outcomes in the chart of transitions.
const COLUMN_TOP: f64 = 26.0;
/// The height of all the nodes in a column, without the gaps between them.
const NODES_HEIGHT: f64 = 130.0;
const NODE_GAP: f64 = 20.0;
const NODE_WIDTH: i32 = 8;

/// page.css defines a colour for each kind of change and each outcome.
fn colour(name: impl Display) -> String {
    format!("var(--{name})")
}

fn one_decimal(number: f64) -> String {
    format!("{number:.1}")
}

/// The changes in one span of time.
struct TimeBucket {
    start: Time,
    /// The counts, indexed by `Change`.
    counts: [u64; Change::ALL.len()],
}

/// Stacked bars of the changes over time, each bar a whole number of hours.
pub fn timeline(report: &Report) -> Markup {
    let (first, last) = match report.first_at.zip(report.last_at) {
        Some(range) if !report.timeline.is_empty() => range,
        _ => return html::paragraphs(["Nothing changes."]),
    };
    let first_hour = hour_of(first);
    let hours = hour_of(last) - first_hour + 1;
    let hours_per_bar = (hours + BARS_MAX - 1) / BARS_MAX;
    let buckets = bucket_changes(report, first_hour, hours, hours_per_bar);
    let totals = buckets.iter().map(|bucket| bucket.counts.iter().sum::<u64>());
    let highest = totals.max().unwrap_or(1).max(1);
    html! {
        svg viewBox=(VIEW_BOX) role="img" aria-label="Changed decisions over time" {
            line x1=(PLOT_LEFT) x2=(PLOT_RIGHT) y1=(PLOT_TOP) y2=(PLOT_TOP) {}
            line x1=(PLOT_LEFT) x2=(PLOT_RIGHT) y1=(PLOT_BOTTOM) y2=(PLOT_BOTTOM) {}
            text x="38" y="34" text-anchor="end" { (grouped(highest)) }
            text x="38" y="204" text-anchor="end" { "0" }
            (bars(&buckets, highest))
            (legend())
            text x=(PLOT_RIGHT) y="13" text-anchor="end" { (hours_per_bar) " h a bar" }
            text x=(PLOT_LEFT) y="218" { (format!("{first:.16}")) }
            text x=(PLOT_RIGHT) y="218" text-anchor="end" { (format!("{last:.16}")) }
        }
    }
}

/// The number of whole hours since 1970.
fn hour_of(Time(millis): Time) -> i64 {
    millis.div_euclid(HOUR)
}

fn bucket_changes(report: &Report, first_hour: i64, hours: i64, hours_per_bar: i64) -> Vec<TimeBucket> {
    let bucket_count = (hours + hours_per_bar - 1) / hours_per_bar;
    let mut buckets = Vec::new();
    for index in 0..bucket_count {
        let start = Time((first_hour + index * hours_per_bar) * HOUR);
        buckets.push(TimeBucket { start, counts: Default::default() });
    }
    for (hour, counts) in &report.timeline {
        let index = (hour_of(*hour) - first_hour) / hours_per_bar;
        let bucket = &mut buckets[index.clamp(0, bucket_count - 1) as usize];
        for (change, count) in counts {
            bucket.counts[*change as usize] += count;
        }
    }
    buckets
}

/// A bar for each bucket. A bucket with `highest` changes fills the plot's height.
fn bars(buckets: &[TimeBucket], highest: u64) -> Markup {
    // The bars keep one unit clear of each side of the plot.
    let left = f64::from(PLOT_LEFT + 1);
    let right = f64::from(PLOT_RIGHT - 1);
    let spacing = (right - left) / buckets.len() as f64;
    let width = (spacing - BAR_GAP).min(BAR_WIDTH_MAX);
    let mut segments = Vec::new();
    for (index, bucket) in buckets.iter().enumerate() {
        let x = left + index as f64 * spacing;
        let mut y = f64::from(PLOT_BOTTOM);
        for (change, count) in Change::ALL.iter().zip(bucket.counts) {
            if count == 0 {
                continue;
            }
            let height = count as f64 / highest as f64 * f64::from(PLOT_BOTTOM - PLOT_TOP);
            y -= height;
            segments.push(html! {
                rect x=(one_decimal(x)) y=(one_decimal(y)) width=(one_decimal(width)) height=(one_decimal(height))
                    fill=(colour(change))
                {
                    title { (format!("{count} {change} from {:.13}:00", bucket.start)) }
                }
            });
        }
    }
    html! { @for segment in segments { (segment) } }
}

fn legend() -> Markup {
    let positions = (PLOT_LEFT..).step_by(LEGEND_SPACING);
    html! {
        @for (change, x) in Change::ALL.iter().zip(positions) {
            rect x=(x) y="4" width="10" height="10" fill=(colour(change)) {}
            text x=(x + 15) y="13" { (change.name()) }
        }
    }
}

/// A Sankey diagram: a band from each recorded outcome to each new one, as thick as its count.
pub fn transitions(report: &Report) -> Markup {
    let total: u64 = report.transitions.iter().map(|transition| transition.count).sum();
    if total == 0 {
        return html::paragraphs(["No outcome changes."]);
    }
    let height_per_decision = NODES_HEIGHT / total as f64;
    let mut before = Column::new(150, 144, "end");
    let mut after = Column::new(362, 376, "start");
    for transition in &report.transitions {
        before.counts[transition.from as usize] += transition.count;
        after.counts[transition.to as usize] += transition.count;
    }
    let before_nodes = before.draw_nodes(height_per_decision);
    let after_nodes = after.draw_nodes(height_per_decision);
    let mut bands = Vec::new();
    for transition in &report.transitions {
        let thickness = transition.count as f64 * height_per_decision;
        let start = Point { x: before.x + NODE_WIDTH, y: before.attach_band(transition.from, thickness) };
        let end = Point { x: after.x, y: after.attach_band(transition.to, thickness) };
        let change = if transition.to < transition.from { Change::Loosened } else { Change::Tightened };
        bands.push(html! {
            path d=(curve(start, end)) fill="none" stroke=(colour(change)) stroke-opacity=".5"
                stroke-width=(one_decimal(thickness.max(1.0)))
            {
                title { (transition.from.name()) " to " (transition.to.name()) ": " (transition.count) }
            }
        });
    }
    html! {
        svg viewBox=(VIEW_BOX) role="img" aria-label="Outcomes before and after" {
            text x="150" y="12" text-anchor="end" { "was" }
            text x="370" y="12" { "would be" }
            (before_nodes)
            (after_nodes)
            @for band in bands { (band) }
        }
    }
}

/// One side of the Sankey diagram, with a node for each outcome. Its arrays are indexed by `Outcome`.
struct Column {
    x: i32,
    label_x: i32,
    label_anchor: &'static str,
    counts: [u64; Outcome::ALL.len()],
    /// The top of the part of each node that no band is attached to yet.
    free_y: [f64; Outcome::ALL.len()],
}

impl Column {
    fn new(x: i32, label_x: i32, label_anchor: &'static str) -> Self {
        Self { x, label_x, label_anchor, counts: Default::default(), free_y: Default::default() }
    }

    /// Stacks the nodes from the top, and notes where each starts.
    fn draw_nodes(&mut self, height_per_decision: f64) -> Markup {
        let mut nodes = Vec::new();
        let mut y = COLUMN_TOP;
        for &outcome in Outcome::ALL {
            let count = self.counts[outcome as usize];
            if count == 0 {
                continue;
            }
            let height = count as f64 * height_per_decision;
            let label_baseline = y + height / 2.0 + 4.0;
            nodes.push(html! {
                rect x=(self.x) y=(one_decimal(y)) width=(NODE_WIDTH) height=(one_decimal(height.max(1.0)))
                    fill=(colour(outcome)) {}
                text x=(self.label_x) y=(one_decimal(label_baseline)) text-anchor=(self.label_anchor) {
                    (outcome.name()) " " (grouped(count))
                }
            });
            self.free_y[outcome as usize] = y;
            y += height + NODE_GAP;
        }
        html! { @for node in nodes { (node) } }
    }

    /// Takes the next free part of an outcome's node for a band, and returns the y of the band's middle.
    fn attach_band(&mut self, outcome: Outcome, thickness: f64) -> f64 {
        let free_y = &mut self.free_y[outcome as usize];
        *free_y += thickness;
        *free_y - thickness / 2.0
    }
}

struct Point {
    x: i32,
    y: f64,
}

/// An SVG path that leaves `start` and reaches `end` horizontally.
fn curve(start: Point, end: Point) -> String {
    let middle_x = (start.x + end.x) / 2;
    let start_y = one_decimal(start.y);
    let end_y = one_decimal(end.y);
    format!("M{} {start_y}C{middle_x} {start_y} {middle_x} {end_y} {} {end_y}", start.x, end.x)
}
