//! The first step of a decision: tests one action against the conditions that need no state.

use super::finding::{Count, Finding, Hit, Probe};
use crate::domain::{
    digest::Key,
    event::{Column, Kind, Row},
    policy::{
        Plan, Policy,
        baseline::PlanPart,
        engine::ENGINE,
        field::Reader,
        tracker::Addend,
        truth::{Tri, Truth},
    },
    proposal::ESCALATE,
    view::Details,
};
use std::iter;

/// Evaluates an action under the policy that its caller was subject to.
pub fn evaluate(policy: &Policy, action: &dyn Row) -> Finding {
    let action_name = action.text(Column::Action).unwrap_or_default();
    let plan = policy.plan(action_name);
    let candidate = false;
    evaluate_planned(policy, &plan, action, candidate)
}

/// Like [`evaluate`], for a caller that keeps the plan of each action name. For `candidate`, see [`Reader::candidate`].
pub fn evaluate_planned(policy: &Policy, plan: &Plan, action: &dyn Row, candidate: bool) -> Finding {
    evaluate_as(ENGINE, policy, plan, action, candidate)
}

/// Like [`evaluate_planned`], by the semantics of this version of the engine.
#[inline]
pub(crate) fn evaluate_as(engine: i64, policy: &Policy, plan: &Plan, action: &dyn Row, candidate: bool) -> Finding {
    // An escalation runs no tool, so no rule applies to it.
    if action.text(Column::Action) == Some(ESCALATE) && action.kind() == Some(Kind::Escalation) {
        return Finding::default();
    }
    if policy.baseline().is_some() {
        return evaluate_joined(policy, plan, action, candidate, engine);
    }
    let whole = PlanPart { rules: &plan.rules, trackers: &plan.trackers };
    let reader = Reader::new(action, policy.risk.score(action), candidate).under_engine(engine);
    let mut finding = Finding { score: reader.score, ..Finding::default() };
    add_findings(policy, whole, &reader, &mut finding);
    finding
}

/// Evaluates both parts of a policy that has a baseline. The finding has the higher of their risk scores.
fn evaluate_joined(policy: &Policy, plan: &Plan, action: &dyn Row, candidate: bool, engine: i64) -> Finding {
    let (own_reader, baseline_reader) = readers(policy, action, candidate, engine);
    let readers = iter::once(own_reader).chain(baseline_reader);
    let mut finding = Finding::default();
    for (reader, part_of_plan) in readers.zip(policy.split_plan(plan)) {
        finding.score.least = finding.score.least.max(reader.score.least);
        finding.score.doubt = finding.score.doubt.or(reader.score.doubt);
        add_findings(policy, part_of_plan, &reader, &mut finding);
    }
    finding
}

/// The action as the tenant's policy sees it, and as the baseline does. Each has its own risk score, so that a tenant's
/// keywords cannot lower the baseline's. A part that the action was recorded under is no candidate, though the other
/// may be.
pub(crate) fn readers<'a>(
    policy: &Policy,
    action: &'a dyn Row,
    candidate: bool,
    engine: i64,
) -> (Reader<'a>, Option<Reader<'a>>) {
    let own = policy.own();
    let is_own_new = candidate && action.text(Column::PolicyHash) != Some(&own.hash);
    let baseline_reader = policy.baseline().map(|baseline| {
        let is_baseline_new = candidate && action.baseline_hash().as_deref() != Some(&baseline.hash);
        Reader::new(action, baseline.risk.score(action), is_baseline_new).under_engine(engine)
    });
    (Reader::new(action, own.risk.score(action), is_own_new).under_engine(engine), baseline_reader)
}

/// The action as the part of the policy that has this rule sees it.
pub(super) fn reader_of_rule<'a>(
    policy: &Policy,
    rule: u32,
    action: &'a dyn Row,
    candidate: bool,
    engine: i64,
) -> Reader<'a> {
    match readers(policy, action, candidate, engine) {
        (_, Some(baseline_reader)) if policy.is_baseline_rule(rule) => baseline_reader,
        (own_reader, _) => own_reader,
    }
}

#[inline]
fn add_findings(policy: &Policy, plan: PlanPart, reader: &Reader, finding: &mut Finding) {
    for &rule in plan.rules {
        if policy.can_skip(rule, reader) {
            continue;
        }
        if let Some(hit) = evaluate_rule(policy, rule, reader) {
            push_compact(&mut finding.hits, hit);
        }
    }
    for &tracker in plan.trackers {
        if let Some(share) = policy.tracker(tracker).share_of(reader) {
            push_compact(&mut finding.counts, Count { tracker, share });
        }
    }
}

/// Pushes an item, and allocates no spare capacity for the first. Most findings have one item or none, and a replay
/// holds many findings in memory.
fn push_compact<T>(items: &mut Vec<T>, item: T) {
    if items.is_empty() {
        *items = vec![item];
    } else {
        items.push(item);
    }
}

/// Returns `None` if the rule cannot fire, whatever the time and the counters are.
fn evaluate_rule(policy: &Policy, index: u32, reader: &Reader) -> Option<Hit> {
    let rule = policy.rule(index);
    let truth = rule.scope.test(reader);
    if truth.most == Tri::False {
        return None;
    }
    let mut hit = Hit { rule: index, truth, session: None, probe: None };
    // The rule stays undetermined until `origins` has answered for it. Naming the session says that it needs state.
    if policy.rule_reads_origins(index) && truth != Truth::TRUE {
        hit.session = reader.row.text(Column::Session).map(Key::of);
    }
    if let Some(marks) = rule.after {
        // `after` is false for an action that has no session.
        reader.row.text(Column::Session)?;
        hit.session = policy.tracker(marks).key(reader).ok();
    }
    if let Some(limit) = rule.limit {
        let tracker = policy.tracker(limit.tracker);
        let addend = tracker.addend(reader);
        let key = tracker.key(reader);
        match (addend, key) {
            // An action that lacks the `sum` field does not exceed the limit.
            (Addend::Absent, _) => return None,
            (Addend::Invalid, _) => hit.truth = truth.and(Truth::UNDETERMINED),
            (Addend::Known(amount), Ok(key)) => hit.probe = Some(Probe { key, amount }),
            // This action alone exceeds the limit, so it does not matter which total it belongs to.
            (Addend::Known(amount), Err(_)) if amount > limit.max => {}
            (Addend::Hidden(cause, field), _) | (_, Err((cause, field))) => {
                hit.truth = truth.and(Truth::unknown(cause, field));
            }
        }
    }
    Some(hit)
}
