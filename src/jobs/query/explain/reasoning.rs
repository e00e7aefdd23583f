//! Decides a recorded action again under one policy, and traces each rule.

use super::{
    conditions::stateless_checks,
    explanation::{Reasoning, Risk, RuleTrace},
    history::History,
    limits::stateful_checks,
    origins::Sources,
};
use crate::domain::{
    Result,
    decision::{self, Alternatives, Cause, Score, Tri, Truth, Verdict},
    event::{Event, Kind, Row},
    policy::{Policy, Rule},
};
use crate::storage::trail::Trail;

/// The index and the truth of each rule that may match. Every other rule does not match.
type RuleTruths = [(u32, Truth)];

pub(super) fn decide_again(trail: &Trail, policy: &Policy, decision: &Event, engine: i64) -> Result<Reasoning> {
    let is_candidate = !policy.is_named_in(decision);
    let plan = policy.plan(decision.action.as_deref().unwrap_or_default());
    let mut finding = decision::evaluate_as(engine, policy, &plan, decision, is_candidate);
    let sources = Sources::find(trail, policy, decision, is_candidate, &mut finding)?;
    let mut history = History::before(decision, trail, policy, &finding)?;
    let truths = decision::resolve(policy, &finding, decision.at, &mut history.counters)?;

    let mut approximation = None;
    let verdict = match Alternatives::of(policy, &truths, decision.rule.as_deref()) {
        Alternatives::Agree(verdict) => verdict,
        Alternatives::Differ { rule, cause, field } => {
            approximation = Some(describe_lack(policy.rule(rule), field, cause));
            Verdict::combine(policy, truths.iter().map(|(rule, truth)| (*rule, truth.live())))
        }
    };
    // Recording the verdict on a copy of the event gives the rule, the reason and the route in the gate's words.
    let mut decided = Event { rule: None, route: None, ..decision.clone() };
    verdict.record_as(engine, policy, finding.score, &mut decided);

    // No rule applies to an escalation, so only a decided action has traces.
    let mut rules = Vec::new();
    if Row::kind(decision) == Some(Kind::Decided) {
        rules = trace_rules(policy, &truths, decision, engine, &sources, &mut history)?;
    }

    Ok(Reasoning {
        policy_hash: policy.own().hash.clone(),
        outcome: decided.outcome.unwrap_or(verdict.outcome),
        rule: decided.rule,
        reason: decided.reason,
        route: decided.route,
        signals: decided.signals.unwrap_or_default(),
        approximation,
        risk: risk_of(policy, decision),
        rules,
    })
}

/// Says what a rule needs and the record lacks. `field` is an index into the rule's fields; an index past them means
/// that an earlier action is what cannot be read.
fn describe_lack(rule: &Rule, field: u32, cause: Cause) -> String {
    let needed = rule.field_name(field).unwrap_or("an earlier action");
    format!("the rule {} needs {needed}, which is {cause}", rule.id)
}

fn trace_rules(
    policy: &Policy,
    truths: &RuleTruths,
    decision: &Event,
    engine: i64,
    sources: &Sources,
    history: &mut History,
) -> Result<Vec<RuleTrace>> {
    let (mut own_reader, mut baseline_reader) =
        decision::readers(policy, decision, !policy.is_named_in(decision), engine);
    for reader in [&mut own_reader].into_iter().chain(&mut baseline_reader) {
        reader.origins.clone_from(&sources.provenances);
    }
    let mut traces = Vec::new();
    for (rule, index) in policy.rules.iter().zip(0..) {
        let truth = truth_of_rule(truths, index);
        let reader = match &baseline_reader {
            Some(reader) if policy.is_baseline_rule(index) => reader,
            _ => &own_reader,
        };
        let mut checks = stateless_checks(rule, reader, decision.at);
        // A rule that already fails has not had its counters looked up.
        if checks.iter().all(|check| check.holds != Tri::False) {
            checks.extend(stateful_checks(policy, rule, reader, decision.at, history)?);
        }
        checks.retain(|check| check.holds == truth);
        checks.extend(sources.checks(index, truth));
        let status = match truth {
            Tri::False => "not_matched",
            Tri::Undetermined => "undetermined",
            Tri::True => "matched",
        };
        traces.push(RuleTrace { id: rule.id.clone(), outcome: rule.outcome, advisory: rule.observe, status, checks });
    }
    Ok(traces)
}

fn truth_of_rule(truths: &RuleTruths, index: u32) -> Tri {
    match truths.iter().find(|(rule, _)| *rule == index) {
        Some((_, truth)) => truth.live(),
        None => Tri::False,
    }
}

/// The risk by the part of the policy that gives the higher score, which is the one that is recorded.
fn risk_of(policy: &Policy, decision: &Event) -> Risk {
    let is_higher = |part: &&Policy| part.risk.score(decision).least > policy.risk.score(decision).least;
    let policy = policy.each_part().find(is_higher).unwrap_or(policy);
    let is_escalation = Row::kind(decision) == Some(Kind::Escalation);
    let score = if is_escalation { Score::default() } else { policy.risk.score(decision) };
    let (found, _) = policy.risk.find(decision);
    let keywords = found.into_iter().map(|index| policy.risk.keywords[index].clone()).collect();
    Risk { score: score.least, keywords, threshold: policy.risk.threshold }
}
