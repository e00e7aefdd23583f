//! The example cases of `policy test`: running a file of them, and writing one from a recorded decision.

pub use super::sandbox::Sandbox;

use super::diagnostic::Diagnostic;
use crate::domain::{
    Result,
    decision::{Outcome, evaluate},
    event::{Column, Event, Row},
    json::{self, Json},
    policy::{
        Policy,
        node::{Checked, Node, Value},
    },
    proposal::{ParseOptions, Proposal},
    time::{SECOND, Time},
};
use crate::encoding::yaml;
use serde::Serialize;
use std::slice;

const CALL_KEYS: &[&str] = &["name", "call", "proposal", "expect", "rule"];

/// The result of one call of a case.
#[derive(Serialize)]
pub struct Checkmark {
    pub name: String,
    pub line: usize,
    pub expected: String,
    pub got: String,
    pub passed: bool,
}

/// Runs a file of cases, each from empty state. Gives one result for each call. `name` is the file's, for messages.
pub fn run(policy: &Policy, name: &str, text: &str, now: Time) -> Result<Vec<Checkmark>> {
    run_cases(policy, text, now).map_err(|problem| Diagnostic::in_text(problem, name, text).into())
}

fn run_cases(policy: &Policy, text: &str, now: Time) -> Checked<Vec<Checkmark>> {
    let root = yaml::parse(text, 0)?;
    let cases = root.get("cases").unwrap_or(&root);
    if !matches!(&cases.value, Value::List(items) if !items.is_empty()) {
        return Err(cases.expected("a list of cases, as in `- {call: {action: mail.send}, expect: allow}`"));
    }
    let mut results = Vec::new();
    for (index, case) in cases.items().iter().enumerate() {
        let case_name = case.text_at("name")?.unwrap_or_else(|| format!("case {}", index + 1));
        let mut sandbox = Sandbox::new(policy, now);
        for call in calls_of(case)? {
            call.keys("a call", CALL_KEYS)?;
            results.extend(run_call(&mut sandbox, call, &case_name)?);
        }
    }
    Ok(results)
}

/// A case has a list of `calls`, or is itself one call.
fn calls_of(case: &Node) -> Checked<&[Node]> {
    if case.get("calls").is_none() {
        return Ok(slice::from_ref(case));
    }
    case.keys("a case", &["name", "calls"])?;
    Ok(case.each("calls"))
}

/// A prompt or a receipt only sets the scene, and gives no result.
fn run_call(sandbox: &mut Sandbox, call: &Node, case_name: &str) -> Checked<Option<Checkmark>> {
    let proposal = proposal_of(call)?;
    // A call with no time of its own comes a second after the one before.
    sandbox.advance_clock(SECOND);
    let event = decide(sandbox, &proposal).map_err(|error| proposal.spot.problem(error.to_string()))?;

    if event.outcome.is_none() && call.get("expect").is_none() {
        return Ok(None);
    }
    let expected_outcome: Outcome = call.need("expect", "allow")?.parse()?;
    let expected_rule = call.text_at("rule")?;
    let name = call.text_at("name")?.unwrap_or_else(|| case_name.to_owned());
    let has_expected_rule = expected_rule.is_none() || expected_rule == event.rule;
    Ok(Some(Checkmark {
        name,
        line: call.spot.line,
        expected: describe(expected_outcome.name(), expected_rule.as_deref()),
        got: describe(event.text(Column::Outcome).unwrap_or_default(), event.rule.as_deref()),
        passed: event.outcome == Some(expected_outcome) && has_expected_rule,
    }))
}

/// A call's proposal. One that names no agent is by `agent`, and one that names no session is in `session`.
fn proposal_of(call: &Node) -> Checked<Node> {
    let mut proposal = match call.get("proposal") {
        Some(proposal) => proposal.clone(),
        None => call.need("call", "{action: mail.send}")?.clone(),
    };
    for key in ["agent", "session"] {
        if proposal.get(key).is_none() {
            set(&mut proposal, key, Value::Text(key.to_owned()));
        }
    }
    Ok(proposal)
}

fn decide(sandbox: &mut Sandbox, proposal: &Node) -> Result<Event> {
    let proposal = Proposal::parse_message(proposal.json().as_bytes(), &ParseOptions::default())?;
    sandbox.decide(proposal)
}

fn describe(outcome: &str, rule: Option<&str>) -> String {
    match rule {
        Some(rule) => format!("{outcome} by {rule}"),
        None => outcome.to_owned(),
    }
}

/// Sets a key of a map. A node that is no map is left as it is, to be refused when it is parsed as a proposal.
fn set(map: &mut Node, key: &str, value: Value) {
    if let Some(slot) = map.slot(key) {
        slot.value = value;
    }
}

/// A case that expects a recorded decision, as an item of a YAML list.
///
/// It gives `None` if the decision cannot be made again on its own, because inputs are missing or because it depended
/// on earlier actions.
pub fn write(policy: &Policy, decision: &Event) -> Result<Option<String>> {
    if !is_repeatable_alone(policy, decision)? {
        return Ok(None);
    }
    let action = decision.action.as_deref().unwrap_or_default();
    let name = json::quoted(&format!("{action} ({})", decision.id));
    let call = call_that_repeats(decision).json();
    let outcome = decision.text(Column::Outcome).unwrap_or_default();
    let rule_entry = match &decision.rule {
        Some(rule) => format!(",\"rule\":{}", json::quoted(rule)),
        None => String::new(),
    };
    let case = format!("{{\"name\":{name},\"call\":{call},\"expect\":\"{outcome}\"{rule_entry}}}");
    let case_yaml = yaml::write(&Node::from_json(Json(&case)));
    let indented = case_yaml.trim_end().replace('\n', "\n  ");
    Ok(Some(format!("- {indented}\n")))
}

fn is_repeatable_alone(policy: &Policy, decision: &Event) -> Result<bool> {
    let proposal = Proposal(Event { proposed_at: Some(decision.at), ..decision.clone() });
    let repeated = Sandbox::new(policy, decision.at).decide(proposal)?;
    let lacks_inputs = evaluate(policy, decision).is_partial();
    Ok(!lacks_inputs && repeated.outcome == decision.outcome && repeated.rule == decision.rule)
}

/// The decision's proposal without the model's output, at the time at which it was decided.
fn call_that_repeats(decision: &Event) -> Node {
    let mut call = Node::from_json(Json(&Proposal::text_of(decision)));
    call.remove("model_output");
    set(&mut call, "time", Value::Text(decision.at.to_string()));
    // A missing session is written as null, so that the case does not get the default session.
    let session = decision.session.clone().map_or(Value::Null, Value::Text);
    set(&mut call, "session", session);
    call
}
