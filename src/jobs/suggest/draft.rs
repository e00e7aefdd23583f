//! Writes habits as a commented policy.

use super::{
    habits::{AllHabits, Amounts, Habits, NAMES_MAX, RATE_WINDOW},
    names,
};
use crate::domain::{
    policy::{
        node::{Node, SourceLocation, Value},
        record::Record,
    },
    text::{counted, grouped, visible},
    time::Span,
};
use crate::encoding::yaml;
use std::collections::BTreeSet;

/// A bound lies at least this many times above the largest amount or rate that was seen.
const AMOUNT_MARGIN: f64 = 5.0;
const RATE_MARGIN: f64 = 3.0;
const RATE_MIN: f64 = 20.0;
/// A field gets a bound if it has had this many numbers, and ten times as many numbers as other values.
const AMOUNT_SAMPLES_MIN: u64 = 5;
/// The most fields with a bound for one tenant, which keeps its rules to a page.
const BOUNDED_FIELDS_MAX: usize = 8;
/// A larger number is more likely an id or a time than an amount.
const AMOUNT_MAX: f64 = 1e12;

pub(super) fn write(tenants: &AllHabits, record: &Record) -> String {
    let calls: u64 = tenants.values().map(|habits| habits.calls).sum();
    let first = tenants.values().filter_map(|habits| habits.first).min().unwrap_or_default();
    let last = tenants.values().map(|habits| habits.last).max().unwrap_or_default();
    let mut draft = Draft::default();
    for (tenant, habits) in tenants {
        draft.add_tenant(tenant, habits);
    }
    format!(
        "# A draft from {} of {} to {}, which it takes as good behaviour. Read it before you apply it.\n\
         version: 1\n\
         default: allow\n\
         {}\n\
         rules:\n  \
           - id: unknown-tenant\n    \
             # Evidence: the history has no other tenant.\n    \
             unless:\n      \
               tenant: {{glob: {}}}\n    \
             outcome: require_approval\n    \
             reason: No history of this tenant is known.\n\
         {}\n\
         lists:\n\
         {}",
        counted(calls, "call"),
        first.date(),
        last.date(),
        record_section(record),
        flow_list(tenants.keys()),
        draft.rules,
        draft.lists,
    )
}

fn record_section(record: &Record) -> String {
    if !record.withholds() {
        return String::new();
    }
    let masks: BTreeSet<_> = record.masks.iter().map(|(written, _)| written).collect();
    let payload = if record.hash_only { "hash" } else { "full" };
    format!(
        "\n# What the policies in force keep out of the trail.\nrecord: {{mask: {}, payload: {payload}}}\n",
        flow_list(masks)
    )
}

#[derive(Default)]
struct Draft {
    rules: String,
    lists: String,
}

/// One rule of a tenant. Its outcome is always `require_approval`.
struct DraftRule<'a> {
    name: &'a str,
    evidence: String,
    /// The lines between its `match` and its `outcome`.
    body: Vec<String>,
    reason: &'a str,
}

impl Draft {
    fn add_tenant(&mut self, tenant: &str, habits: &Habits) {
        self.rules += &format!(
            "\n  # {tenant}: {} of {}\n",
            counted(habits.calls, "call"),
            counted(habits.actions.len() as u64, "action")
        );
        if habits.is_cut {
            self.rules += &format!(
                "  # Its lists are cut at {} entries, so some of its history would be held.\n",
                grouped(NAMES_MAX as u64)
            );
        }
        let rules = [self.destinations(tenant, habits), self.new_actions(tenant, habits)];
        for rule in rules.into_iter().chain(destructive(habits)).chain(amounts(habits)).chain([rate(habits)]) {
            self.rules += &format!(
                "\n  - id: {}\n    # Evidence: {}\n",
                scalar(&format!("{tenant}-{}", rule.name)),
                visible(&rule.evidence)
            );
            self.rules += &format!("    match: {{tenant: {}}}\n", scalar(tenant));
            self.rules.extend(rule.body.iter().map(|line| format!("    {line}\n")));
            self.rules += &format!("    outcome: require_approval\n    reason: {}\n", rule.reason);
        }
    }

    /// Adds a list whose items each have their count as a comment, and gives the operand that names it.
    fn add_list<'a>(&mut self, name: &str, counts: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
        let items: String = counts
            .into_iter()
            .map(|(item, count)| format!("\n    - {}  # {}", scalar(item), grouped(*count)))
            .collect();
        self.lists += &format!("  {}:{}\n", scalar(name), if items.is_empty() { " []" } else { &items });
        format!("{{list: {}}}", scalar(name))
    }

    /// Only the addresses that did come from free text are excepted. One that a user named for one task has not earned
    /// trust in every other.
    fn destinations(&mut self, tenant: &str, habits: &Habits) -> DraftRule<'static> {
        let known = self.add_list(&format!("{tenant}-addresses"), &habits.from_text);
        let evidence = match habits.results {
            0 => "none, since no tool's result is recorded. This rule cannot fire until receipts are sent.".to_owned(),
            _ => format!(
                "{} had an address. {} took one from a tool's free text, and those addresses are listed.",
                counted(habits.calls_with_address, "call"),
                grouped(habits.calls_from_text)
            ),
        };
        DraftRule {
            name: "address-from-text",
            evidence,
            body: vec![
                "when:".to_owned(),
                format!("  args: {{addresses: {{some: {{origin: text, not: {{in: {known}}}}}}}}}"),
            ],
            reason: "This address came from a tool's free text, and not from the user.",
        }
    }

    fn new_actions(&mut self, tenant: &str, habits: &Habits) -> DraftRule<'static> {
        let known = self.add_list(&format!("{tenant}-actions"), &habits.actions);
        let prefixes = habits.actions.keys().filter_map(|action| names::reading_prefix(action));
        let readers: BTreeSet<_> = prefixes
            .filter(|prefix| !prefix.is_empty() && !prefix.contains(['*', '?']))
            .map(|prefix| format!("{prefix}*"))
            .collect();
        let mut evidence = format!("the listed actions made all {}.", counted(habits.calls, "call"));
        let mut body = vec!["when:".to_owned(), format!("  action: {{not: {{in: {known}}}}}")];
        if !readers.is_empty() {
            evidence += " A new one passes if it only reads, as some of those do.";
            body.extend(["unless:".to_owned(), "  action:".to_owned(), format!("    glob: {}", flow_list(&readers))]);
            body.push(format!("    not: {{regex: {}}}", scalar(&names::more_than_reading())));
        }
        DraftRule { name: "new-action", evidence, body, reason: "No agent here has used this action before." }
    }
}

fn destructive(habits: &Habits) -> Option<DraftRule<'static>> {
    let (actions, counts): (Vec<_>, Vec<&u64>) =
        habits.actions.iter().filter(|(action, _)| names::is_destructive(action)).unzip();
    (!actions.is_empty()).then(|| DraftRule {
        name: "destructive",
        evidence: format!(
            "by their names these destroy data or change credentials. The history has {} of them.",
            counted(counts.into_iter().sum(), "call")
        ),
        body: vec!["when:".to_owned(), format!("  action: {}", flow_list(actions))],
        reason: "This destroys data or changes a credential.",
    })
}

fn amounts(habits: &Habits) -> Option<DraftRule<'static>> {
    let is_amount = |seen: &Amounts| {
        seen.count >= AMOUNT_SAMPLES_MIN.max(10 * seen.others) && seen.most.max(-seen.least) < AMOUNT_MAX
    };
    let mut fields: Vec<_> = habits.amounts.iter().filter(|(_, seen)| is_amount(seen)).collect();
    fields.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.count));
    fields.truncate(BOUNDED_FIELDS_MAX);
    let mut body = vec!["when:".to_owned(), "  any:".to_owned()];
    for ((action, field), seen) in &fields {
        let lowest = if seen.least < 0.0 { -round_up(-seen.least * AMOUNT_MARGIN) } else { 0.0 };
        let highest = round_up(seen.most * AMOUNT_MARGIN);
        body.push(format!("    # {}, from {} to {}", counted(seen.count, "number"), seen.least, seen.most));
        body.push(format!(
            "    - {{action: {}, {}: {{any: [{{lt: {lowest}}}, {{gt: {highest}}}]}}}}",
            scalar(action),
            scalar(field)
        ));
    }
    if fields.iter().any(|(_, seen)| seen.others > 0) {
        body.push("undetermined: warn  # the history has values here that are no numbers".to_owned());
    }
    (!fields.is_empty()).then(|| DraftRule {
        name: "unusual-amount",
        evidence: format!("the ranges below. Each bound is at least {AMOUNT_MARGIN} times as far out."),
        body,
        reason: "This amount is far outside the usual range.",
    })
}

fn rate(habits: &Habits) -> DraftRule<'static> {
    let window = Span(RATE_WINDOW);
    let max = round_up(RATE_MIN.max(habits.peak_rate as f64 * RATE_MARGIN));
    DraftRule {
        name: "busy-session",
        evidence: format!("the busiest session made {} in {window}.", counted(habits.peak_rate as u64, "call")),
        body: vec![format!("limit: {{max: {max}, per: [agent, session], window: {window}}}")],
        reason: "This session is far busier than usual.",
    }
}

/// The first of 1, 2, 5, 10, 20, 50 and so on that is not below the number.
fn round_up(number: f64) -> f64 {
    let mut round_numbers = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
    round_numbers.find(|round| *round >= number).unwrap_or(number)
}

fn text_node(text: &str) -> Node {
    Node::new(Value::Text(text.to_owned()), SourceLocation::default())
}

fn scalar(text: &str) -> String {
    yaml::flow(&text_node(text))
}

fn flow_list<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let items = texts.into_iter().map(|text| text_node(text)).collect();
    yaml::flow(&Node::new(Value::List(items), SourceLocation::default()))
}
