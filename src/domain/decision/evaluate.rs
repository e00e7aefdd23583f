//! The first step of a decision: tests one action against the conditions that need no state.

use super::finding::{Count, Finding, Hit, Probe};
use crate::domain::{
    event::{Column, Kind, Row},
    policy::{
        Plan, Policy,
        field::Reader,
        tracker::Addend,
        truth::{Tri, Truth},
    },
    proposal::ESCALATE,
};

/// Evaluates an action under the policy that its caller was subject to.
pub fn evaluate(policy: &Policy, action: &dyn Row) -> Finding {
    let action_name = action.text(Column::Action).unwrap_or_default();
    let plan = policy.plan(action_name);
    let candidate = false;
    evaluate_planned(policy, &plan, action, candidate)
}

/// Like [`evaluate`], for a caller that keeps the plan of each action name. For `candidate`, see [`Reader::candidate`].
pub fn evaluate_planned(policy: &Policy, plan: &Plan, action: &dyn Row, candidate: bool) -> Finding {
    // An escalation runs no tool, so no rule applies to it.
    if action.text(Column::Action) == Some(ESCALATE) && action.kind() == Some(Kind::Escalation) {
        return Finding::default();
    }
    let score = policy.risk.score(action);
    let reader = Reader::new(action, score, candidate);
    let mut finding = Finding { score, ..Finding::default() };
    for &rule in &plan.rules {
        if policy.can_skip(rule, &reader) {
            continue;
        }
        if let Some(hit) = evaluate_rule(policy, rule, &reader) {
            push_compact(&mut finding.hits, hit);
        }
    }
    for &tracker in &plan.trackers {
        if let Some(share) = policy.tracker(tracker).share_of(&reader) {
            push_compact(&mut finding.counts, Count { tracker, share });
        }
    }
    finding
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
