//! Deciding with no trail: `policy eval`, and the example cases of `policy test`.

use super::Diagnostic;
use crate::domain::{
    Result, Tenant,
    decision::{Finding, MemoryCounterStore, Outcome, evaluate, settle},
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
use std::collections::BTreeMap;

/// Decides proposals in order from empty state, each at its own `time`, and records nothing.
pub struct Sandbox<'a> {
    policy: &'a Policy,
    counters: BTreeMap<Tenant, MemoryCounterStore>,
    /// The time of a proposal that has none.
    clock: Time,
}

impl<'a> Sandbox<'a> {
    pub fn new(policy: &'a Policy, now: Time) -> Self {
        Self { policy, counters: BTreeMap::new(), clock: now }
    }

    /// The draft, with its decision and with what the policy withholds taken out.
    pub fn decide(&mut self, Proposal(mut draft): Proposal) -> Result<Event> {
        self.clock = draft.proposed_at.unwrap_or(self.clock);
        draft.at = self.clock;
        let finding = Finding { untimed: draft.proposed_at.is_none(), ..evaluate(self.policy, &draft) };
        let counters = self.counters.entry(draft.tenant.clone()).or_insert_with(MemoryCounterStore::unordered);
        settle(self.policy, &finding, draft.at, counters)?.record(self.policy, finding.score, &mut draft);
        self.policy.withhold(&mut draft);
        Ok(draft)
    }
}

#[derive(Serialize)]
pub struct Checkmark {
    pub name: String,
    pub line: usize,
    pub expected: String,
    pub got: String,
    pub passed: bool,
}

const CALL_KEYS: &[&str] = &["name", "call", "proposal", "expect", "rule"];

/// Runs a file of cases, each from empty state. Gives one result for each call.
pub fn run(policy: &Policy, name: &str, text: &str, now: Time) -> Result<Vec<Checkmark>> {
    let all = || -> Checked<_> {
        let root = yaml::parse(text, 0)?;
        let cases = root.get("cases").unwrap_or(&root);
        if !matches!(&cases.value, Value::List(items) if !items.is_empty()) {
            return Err(cases.expected("a list of cases, as in `- {call: {action: mail.send}, expect: allow}`"));
        }
        let mut marks = Vec::new();
        for (index, case) in cases.items().iter().enumerate() {
            let (name, mut sandbox) =
                (case.text_at("name")?.unwrap_or(format!("case {}", index + 1)), Sandbox::new(policy, now));
            let calls = if case.get("calls").is_some() {
                case.keys("a case", &["name", "calls"])?.each("calls")
            } else {
                std::slice::from_ref(case)
            };
            for call in calls {
                marks.push(check(&mut sandbox, call.keys("a call", CALL_KEYS)?, &name)?);
            }
        }
        Ok(marks)
    };
    all().map_err(|problem| Diagnostic::new(problem, &[(name.to_owned(), text.to_owned())]).into())
}

fn check(sandbox: &mut Sandbox, node: &Node, name: &str) -> Checked<Checkmark> {
    let mut call = node.get("proposal").map_or_else(|| node.need("call", "{action: mail.send}"), Ok)?.clone();
    for (key, default) in [("agent", "agent"), ("session", "session")] {
        if call.get(key).is_none()
            && let Some(slot) = call.slot(key)
        {
            slot.value = Value::Text(default.to_owned());
        }
    }
    sandbox.clock = sandbox.clock.plus(SECOND);
    let decided =
        Proposal::parse(call.json().as_bytes(), &ParseOptions::default()).and_then(|proposal| sandbox.decide(proposal));
    let event = decided.map_err(|error| call.spot.problem(error.to_string()))?;
    let (outcome, rule): (Outcome, _) = (node.need("expect", "allow")?.parse()?, node.text_at("rule")?);
    let by = |rule: &Option<String>| rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    Ok(Checkmark {
        name: node.text_at("name")?.unwrap_or_else(|| name.to_owned()),
        line: node.spot.line,
        expected: format!("{outcome}{}", by(&rule)),
        got: format!("{}{}", event.text(Column::Outcome).unwrap_or_default(), by(&event.rule)),
        passed: event.outcome == Some(outcome) && (rule.is_none() || rule == event.rule),
    })
}

/// A case that pins a recorded decision, as YAML. `None` if the decision cannot be made again on its own: it was
/// incomplete, or hung on earlier actions.
pub fn write(policy: &Policy, decision: &Event) -> Result<Option<String>> {
    let mut call = Node::from_json(Json(&Proposal::text_of(decision)));
    call.remove("model_output");
    for (key, value) in [
        ("time", Value::Text(decision.at.to_string())),
        ("session", decision.session.clone().map_or(Value::Null, Value::Text)),
    ] {
        call.slot(key).into_iter().for_each(|slot| slot.value = value.clone());
    }
    let alone = Sandbox::new(policy, decision.at)
        .decide(Proposal(Event { proposed_at: Some(decision.at), ..decision.clone() }))?;
    if evaluate(policy, decision).is_partial() || (alone.outcome, &alone.rule) != (decision.outcome, &decision.rule) {
        return Ok(None);
    }
    let (action, outcome) =
        (decision.action.as_deref().unwrap_or_default(), decision.text(Column::Outcome).unwrap_or_default());
    let rule = decision.rule.as_ref().map(|rule| format!(",\"rule\":{}", json::quoted(rule))).unwrap_or_default();
    let case = format!(
        "{{\"name\":{},\"call\":{},\"expect\":\"{outcome}\"{rule}}}",
        json::quoted(&format!("{action} ({})", decision.id)),
        call.json()
    );
    Ok(Some(format!("- {}", yaml::write(&Node::from_json(Json(&case))).trim_end().replace('\n', "\n  ")) + "\n"))
}
