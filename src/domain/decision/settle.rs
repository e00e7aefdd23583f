//! `settle`: from a finding, the time and the tenant's state to a verdict and the next state.

use super::{Cause, Count, CounterStore, Finding, Increment, Outcome, Tri, Truth, Verdict};
use crate::domain::{
    Result,
    decimal::Amount,
    event::{Column, Kind, Row},
    policy::{Policy, tracker::Tracker},
    time::Time,
};
use std::sync::Arc;

/// Decides, and counts the action by that verdict.
pub fn settle(policy: &Policy, finding: &Finding, at: Time, counters: &mut dyn CounterStore) -> Result<Verdict> {
    let truths = resolve(policy, finding, at, counters)?;
    let verdict = Verdict::combine(policy, truths.iter().map(|(rule, truth)| (*rule, truth.live())));
    count(
        &policy.trackers,
        &finding.counts,
        at,
        Some(verdict.outcome),
        verdict.outcome.goes_ahead(policy.enforced),
        counters,
    )?;
    Ok(verdict)
}

/// The truth of each rule that may fire, once `during`, `after` and `limit` are known. It counts nothing.
pub fn resolve(
    policy: &Policy,
    finding: &Finding,
    at: Time,
    counters: &mut dyn CounterStore,
) -> Result<Vec<(u32, Truth)>> {
    let mut truths = Vec::new();
    for hit in &finding.hits {
        let (rule, mut truth) = (policy.rule(hit.rule), hit.truth);
        if !rule.during.is_empty() && finding.untimed {
            truth = truth.and(Truth::UNDETERMINED);
        } else if !rule.during.is_empty() && !rule.during.iter().any(|window| window.holds(at)) {
            continue;
        }
        let mut above = |tracker: u32, key, amount: Amount, max: Amount| -> Result<Truth> {
            let earlier = counters.total(policy.tracker(tracker), key, at)?;
            Ok(match earlier.doubt() {
                Some(cause) if earlier.amount + amount <= max => Truth::unknown(cause, Truth::EARLIER),
                _ => (earlier.amount + amount > max).into(),
            })
        };
        if let (Some(marks), Some(session)) = (rule.after, hit.session) {
            truth = truth.and(above(marks, session, Amount::ZERO, Amount::ZERO)?);
        }
        if let (Some(limit), Some(probe)) = (rule.limit, hit.probe) {
            truth = truth.and(above(limit.tracker, probe.key, probe.amount, limit.max)?);
        }
        if truth.most != Tri::False {
            truths.push((hit.rule, truth));
        }
    }
    Ok(truths)
}

/// Adds an action's shares to the trackers that count it.
pub fn count(
    trackers: &[Arc<Tracker>],
    counts: &[Count],
    at: Time,
    outcome: Option<Outcome>,
    goes_ahead: bool,
    counters: &mut dyn CounterStore,
) -> Result<()> {
    for Count { tracker, share } in counts {
        let tracker = &trackers[*tracker as usize];
        if tracker.counts(outcome, goes_ahead) {
            counters.add(tracker, share.key, at, (*share).into())?;
        }
    }
    Ok(())
}

/// What an event added to each tracker, as it really happened.
pub fn recorded_shares<'a>(
    trackers: &'a [Arc<Tracker>],
    event: &'a dyn Row,
) -> impl Iterator<Item = (&'a Tracker, Increment)> {
    let (outcome, goes_ahead) = match (event.kind(), event.outcome()) {
        (Some(Kind::Decided), Some(outcome)) => (Some(outcome), outcome.goes_ahead(event.enforced())),
        (kind, _) => (None, kind == Some(Kind::Released)),
    };
    let action = event.text(Column::Action).unwrap_or_default();
    let counting =
        trackers.iter().filter(move |tracker| tracker.counts(outcome, goes_ahead) && tracker.scope.takes(action));
    counting.filter_map(move |tracker| Some((&**tracker, tracker.share(event, false)?)))
}

/// Counts an event as it really happened. State is this, folded over the trail.
pub fn count_recorded(trackers: &[Arc<Tracker>], event: &dyn Row, counters: &mut dyn CounterStore) -> Result<()> {
    recorded_shares(trackers, event)
        .try_for_each(|(tracker, share)| counters.add(tracker, share.key, event.at(), share.into()))
}

/// The verdicts that an incomplete record allows.
pub enum Alternatives {
    /// All have one outcome.
    Agree(Verdict),
    /// The outcome hangs on this rule, for want of this field.
    Differ { rule: u32, cause: Cause, field: u32 },
}

impl Alternatives {
    /// Of verdicts that agree, the one by the rule `recorded` is chosen, so that no rerouting is made up.
    pub fn of(policy: &Policy, truths: &[(u32, Truth)], recorded: Option<&str>) -> Self {
        let raising = |raised: Option<u32>| {
            Verdict::combine(
                policy,
                truths
                    .iter()
                    .map(|(rule, truth)| (*rule, if raised == Some(*rule) { truth.most } else { truth.least })),
            )
        };
        let mut chosen = raising(None);
        // If no single rule can change the outcome, neither can several: the outcome is a maximum.
        for (rule, truth) in truths {
            let Some(cause) = truth.cause else { continue };
            let other = raising(Some(*rule));
            if other.outcome != chosen.outcome {
                return Self::Differ { rule: *rule, cause, field: truth.field };
            }
            if recorded.is_some() && other.rule.map(|rule| &*policy.rule(rule).id) == recorded {
                chosen = other;
            }
        }
        Self::Agree(chosen)
    }
}
