//! `evaluate`: all that can be told from the policy and one action, with no state.

use super::{Cause, Increment, Tri, Truth};
use crate::domain::{
    decimal::Amount,
    digest::Key,
    event::{Column, Kind, Row},
    policy::{Plan, Policy, Rule, field::Reader, tracker::Addend},
    proposal::ESCALATE,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub score: Score,
    /// The rules that may fire, in file order.
    pub hits: Vec<Hit>,
    /// What the action adds to each tracker, should it count.
    pub counts: Vec<Count>,
    /// The action is an example that names no time, so `during` is undetermined. The gate always knows the time.
    #[serde(skip)]
    pub untimed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub least: u32,
    /// Why the score may be higher.
    pub doubt: Option<Cause>,
}

impl Score {
    pub fn exactly(least: u32) -> Self {
        Self { least, doubt: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub rule: u32,
    pub truth: Truth,
    /// The session whose marks `after` must look at.
    pub session: Option<Key>,
    /// What `limit` must look up. `None` if it is part of `truth` already.
    pub probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub key: Key,
    pub amount: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub tracker: u32,
    pub share: Increment,
}

impl Finding {
    /// Whether something that the policy reads was withheld from the action.
    pub fn is_partial(&self) -> bool {
        self.score.doubt.is_some()
            || self.hits.iter().any(|hit| hit.truth.cause.is_some())
            || self.counts.iter().any(|count| count.share.doubt.is_some())
    }

    /// Whether every index is one of this policy's, for a finding that came over the wire.
    pub fn fits(&self, policy: &Policy) -> bool {
        self.hits.iter().all(|hit| (hit.rule as usize) < policy.rules.len())
            && self.counts.iter().all(|count| (count.tracker as usize) < policy.trackers.len())
    }
}

pub fn evaluate(policy: &Policy, action: &dyn Row) -> Finding {
    evaluate_planned(policy, &policy.plan(action.text(Column::Action).unwrap_or_default()), action, false)
}

/// `evaluate` with the plan for the action's name at hand. `candidate` is as in `Reader`.
pub fn evaluate_planned(policy: &Policy, plan: &Plan, action: &dyn Row, candidate: bool) -> Finding {
    if action.text(Column::Action) == Some(ESCALATE) && action.kind() == Some(Kind::Escalation) {
        return Finding::default();
    }
    let reader = Reader::new(action, policy.risk.score(action), candidate);
    let mut finding = Finding { score: reader.score, ..Finding::default() };
    for &index in plan.rules.iter().filter(|index| !policy.rules_out(**index, &reader)) {
        add(&mut finding.hits, hit(policy, index, policy.rule(index), &reader));
    }
    for &tracker in &plan.trackers {
        add(&mut finding.counts, policy.tracker(tracker).share_of(&reader).map(|share| Count { tracker, share }));
    }
    finding
}

/// Most findings have one item or none, and a replay holds many, so the first gets no room to spare.
fn add<T>(items: &mut Vec<T>, item: Option<T>) {
    match item {
        Some(item) if items.is_empty() => *items = vec![item],
        item => items.extend(item),
    }
}

fn hit(policy: &Policy, index: u32, rule: &Rule, reader: &Reader) -> Option<Hit> {
    let truth = Some(rule.scope.test(reader)).filter(|truth| truth.most != Tri::False)?;
    let mut hit = Hit { rule: index, truth, session: None, probe: None };
    if let Some(marks) = rule.after {
        reader.row.text(Column::Session)?;
        hit.session = policy.tracker(marks).key(reader).ok();
    }
    if let Some(limit) = rule.limit {
        let tracker = policy.tracker(limit.tracker);
        match (tracker.addend(reader), tracker.key(reader)) {
            (Addend::Absent, _) => return None,
            (Addend::Invalid, _) => hit.truth = truth.and(Truth::UNDETERMINED),
            (Addend::Known(amount), Ok(key)) => hit.probe = Some(Probe { key, amount }),
            // Above `max` on its own, whatever went before.
            (Addend::Known(amount), Err(_)) if amount > limit.max => {}
            (Addend::Hidden(cause, field), _) | (_, Err((cause, field))) => {
                hit.truth = truth.and(Truth::unknown(cause, field))
            }
        }
    }
    Some(hit)
}
