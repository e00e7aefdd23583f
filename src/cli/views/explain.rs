//! The result of `explain` as text.

use crate::cli::output::{self, Rows, Style, paint, row};
use crate::domain::{
    approval::Person,
    decimal::Amount,
    event::{Event, Kind, Row},
    policy::TeamDecision,
    text::{clip, visible},
    view::{Details, EventView},
};
use crate::jobs::query::explain::{Earlier, Explanation, Reasoning, Risk, RuleTrace};
use serde_json::json;

const VALUE_CHARS_MAX: usize = 2000;
const MODEL_OUTPUT_LINES_MAX: usize = 60;

pub fn text(explanation: &Explanation) -> String {
    let event = &explanation.decision;
    let id = paint(visible(&event.id), Style::Strong);
    let mut out = format!("{id}  {}, #{} of {}\n", visible(&event.kind), event.seq, event.tenant);
    out += &output::table(2, &event_rows(event));
    out += &section("Decision", &decision_rows(explanation));
    out += &approximation_warning(explanation);
    if let Some(recorded) = &explanation.recorded {
        out += &rules_section("Rules", recorded);
    }
    if let Some(team_decision) = &explanation.team_decision {
        out += &section("Team decision", &team_decision_rows(team_decision));
    }
    out += &section("Model output", &model_output_rows(event));
    out += &section("Afterwards", &afterwards_rows(explanation));
    if let Some(candidate) = &explanation.candidate {
        out += &section("Under the other policy", &candidate_rows(event, candidate));
        out += &rules_section("Its rules", candidate);
    }
    out
}

/// A table under a title. With no rows, the title is left out too.
fn section(title: &str, rows: &Rows) -> String {
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}\n{}", paint(title, Style::Strong), output::table(2, rows))
}

/// A row for each label that has a value.
fn labelled_rows<'a>(values: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Rows {
    let mut rows = Rows::new();
    for (label, value) in values {
        if let Some(value) = value {
            rows.push(row![label, clip(&value, VALUE_CHARS_MAX)]);
        }
    }
    rows
}

/// Joins the items with commas. Returns `None` if there are none.
fn comma_list(items: Option<&[String]>) -> Option<String> {
    items.filter(|items| !items.is_empty()).map(|items| items.join(", "))
}

fn event_rows(event: &Event) -> Rows {
    let is_decision = event.outcome.is_some();
    let detail = if is_decision { None } else { event.detail.clone() };
    labelled_rows([
        ("Time", Some(event.at.to_string())),
        ("Agent", event.agent.clone()),
        ("For", event.on_behalf_of.clone()),
        ("By", event.actor.clone()),
        ("Session", event.session.clone()),
        ("Request", event.request_id.clone()),
        ("Action", event.action.clone()),
        ("Target", event.target.clone()),
        ("Arguments", event.args.clone()),
        ("Context", event.context.clone()),
        ("Payload hash", event.payload_hash.clone()),
        ("Entry hash", Some(event.hash.clone())),
        ("Imported from", event.imported_from.clone()),
        ("Detail", detail),
    ])
}

fn decision_rows(explanation: &Explanation) -> Rows {
    let event = &explanation.decision;
    let enforcement = if event.enforced() { "" } else { " (not enforced)" };
    let agreement = explanation
        .agrees
        .map(|agrees| if agrees { "agrees with the record" } else { "DOES NOT AGREE with the record" });
    labelled_rows([
        ("Outcome", event.outcome.map(|outcome| format!("{outcome}{enforcement}"))),
        ("Decided by", decider(event)),
        ("Rule", event.rule.clone()),
        ("Reason", event.reason.clone()),
        ("Signals", comma_list(event.signals.as_deref())),
        ("Route", event.route.clone()),
        ("Needs", needed_approval(event)),
        ("Policy version", event.policy_hash.clone()),
        ("Baseline version", event.baseline_hash().map(String::from)),
        ("Decided again", agreement.map(str::to_owned)),
    ])
}

/// Says what decided, if there was more than the tenant's policy that could.
fn decider(event: &Event) -> Option<String> {
    event.outcome?;
    if let Some(name) = event.stop_name() {
        return Some(format!("a stop, whatever the rules below say; `precedent explain {name}` shows who started it"));
    }
    event.baseline_hash()?;
    Some(if event.is_decided_by_baseline() { "the baseline" } else { "the tenant's policy" }.to_owned())
}

fn needed_approval(event: &Event) -> Option<String> {
    event.outcome?;
    let expiry = event.expires_at?;
    let describe = |quorum: i64, approvers: Option<&[String]>| {
        format!("{quorum} of {}", comma_list(approvers).unwrap_or("anyone".to_owned()))
    };
    let mut needs: Vec<_> =
        event.hold_requirements().iter().map(|needed| describe(needed.quorum, Some(&needed.approvers))).collect();
    if needs.is_empty() {
        needs.push(describe(event.quorum.unwrap_or(1), event.approvers.as_deref()));
    }
    Some(format!("{}, before {expiry}", needs.join(", and ")))
}

/// Names the inputs that the explanation lacks, and says what that does to it. It is empty for an exact explanation.
fn approximation_warning(explanation: &Explanation) -> String {
    let approximation = explanation.recorded.as_ref().and_then(|recorded| recorded.approximation.as_deref());
    if explanation.lacking.is_empty() && approximation.is_none() {
        return String::new();
    }
    let effect = match approximation {
        Some(approximation) => approximation,
        None if explanation.recorded.is_some() => "the outcome does not depend on it",
        None => "no version of ours decided it",
    };
    let mut clauses: Vec<_> = explanation.lacking.iter().map(|(path, cause)| format!("{path} is {cause}")).collect();
    clauses.push(effect.to_owned());
    format!("\n{} {}.\n", paint("This is an approximation:", Style::Warning), clip(&clauses.join("; "), 1000))
}

fn team_decision_rows(decision: &TeamDecision) -> Rows {
    let source = |key: &str| decision.source.get(key).cloned();
    labelled_rows([
        ("Id", Some(decision.id.clone())),
        ("Statement", decision.statement.clone()),
        ("Approver", decision.approver.clone()),
        ("Source", source("kind")),
        ("Permalink", source("url")),
        ("Agreed at", source("at")),
    ])
}

fn model_output_rows(event: &Event) -> Rows {
    let lines = event.model_output.as_deref().unwrap_or_default().lines();
    lines.take(MODEL_OUTPUT_LINES_MAX).map(|line| row![clip(line, VALUE_CHARS_MAX)]).collect()
}

fn afterwards_rows(explanation: &Explanation) -> Rows {
    let event = &explanation.decision;
    let mut rows: Rows = explanation.later.iter().map(later_event_row).collect();
    // An ingested hold opens no approval request, so it has no status to show.
    if !event.is_history()
        && let Some(status) = explanation.approval
    {
        rows.push(row!["now", format!("the approval is {status}")]);
    }
    let has_receipt = explanation.later.iter().any(|later| Row::kind(later) == Some(Kind::Receipt));
    if event.outcome.is_some() && !has_receipt {
        rows.push(row!["now", "no receipt is recorded"]);
    }
    rows
}

/// A row for an event that refers to the explained one, such as a grant or a receipt.
fn later_event_row(event: &Event) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(user) = &event.actor {
        let person = Person::who_signed(event);
        let groups = if person.groups.is_empty() { String::new() } else { format!(" in {}", person.groups.join(", ")) };
        parts.push(format!("by {user}{groups} ({})", person.identified_by));
    }
    match event.view() {
        Ok(EventView::StandingGrant(grant)) => parts.push(format!("standing, for {}", json!(grant.scope))),
        Ok(EventView::Release(release)) if !release.standing_grants.is_empty() => {
            parts.push(format!("under the standing grant {}", json!(release.standing_grants)));
        }
        Ok(EventView::Receipt(receipt)) => parts.push(receipt.status.into_owned()),
        _ => {}
    }
    if Row::kind(event) != Some(Kind::Released) {
        if let Some(args) = &event.args {
            parts.push(args.clone());
        } else if let Some(hash) = &event.payload_hash {
            parts.push(format!("sha256:{hash}"));
        }
    }
    let description = format!("{} {} [{}]", event.kind, parts.join(", "), event.id);
    row![event.at, clip(&description, 600)]
}

fn candidate_rows(event: &Event, candidate: &Reasoning) -> Rows {
    let change = if Some(candidate.outcome) == event.outcome { "unchanged" } else { "CHANGED" };
    labelled_rows([
        ("Outcome", Some(format!("{} ({change})", candidate.outcome))),
        ("Rule", candidate.rule.clone()),
        ("Reason", candidate.reason.clone()),
        ("Route", candidate.route.clone()),
        ("Policy version", Some(candidate.policy_hash.clone())),
        ("Approximation", candidate.approximation.clone()),
    ])
}

fn rules_section(title: &str, reasoning: &Reasoning) -> String {
    let mut out = format!("\n{}\n  {}\n", paint(title, Style::Strong), risk_line(&reasoning.risk));
    out.extend(reasoning.rules.iter().map(rule_trace));
    out
}

fn risk_line(risk: &Risk) -> String {
    let matched: Vec<_> = risk.keywords.iter().map(|(word, weight)| format!("{word} ({weight})")).collect();
    let keywords = if matched.is_empty() {
        "no keyword matched".to_owned()
    } else {
        format!("keywords {}", clip(&matched.join(", "), 400))
    };
    let threshold = risk.threshold.map_or("no threshold".to_owned(), |threshold| format!("threshold {threshold}"));
    format!("Risk score {}/100, {keywords}; {threshold}", risk.score)
}

/// A rule's status, each condition that settled it, and under a condition the earlier events that it counted.
fn rule_trace(rule: &RuleTrace) -> String {
    let style = match rule.status {
        "matched" => Style::Strong,
        "undetermined" => Style::Warning,
        _ => Style::Faint,
    };
    let status = paint(format!("{:<12}", rule.status.replace('_', " ")), style);
    let advisory = if rule.advisory { ", advisory" } else { "" };
    let mut out = format!("  {status}  {} ({}{advisory})\n", visible(&rule.id), rule.outcome);
    for check in &rule.checks {
        out += &format!("{:18}{}  ←  {}\n", "", check.condition, check.value);
        let rows: Rows = check.earlier.iter().map(earlier_event_row).collect();
        out += &output::table(20, &rows);
    }
    out
}

fn earlier_event_row(earlier: &Earlier) -> Vec<String> {
    let amount = match earlier.unreadable {
        Some(cause) => format!("({cause})"),
        None if earlier.amount == Amount::ZERO => String::new(),
        None => format!("+{}", earlier.amount),
    };
    row![earlier.at, visible(&earlier.id), clip(&earlier.action, 40), amount]
}
