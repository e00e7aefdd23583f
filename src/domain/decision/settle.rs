//! The second step of a decision: turns a finding into a verdict, given the time and the tenant's counters.

use super::{
    counters::{CounterStore, Sum},
    counting::count,
    finding::Finding,
    verdict::Verdict,
};
use crate::domain::{
    Result,
    decimal::Amount,
    policy::{
        Policy,
        truth::{Tri, Truth},
    },
    time::Time,
};

/// Decides the action, and then adds it to the counters that count its outcome.
pub fn settle(policy: &Policy, finding: &Finding, at: Time, counters: &mut dyn CounterStore) -> Result<Verdict> {
    let truths = resolve(policy, finding, at, counters)?;
    let live_truths = truths.iter().map(|(rule, truth)| (*rule, truth.live()));
    let verdict = Verdict::combine(policy, live_truths);
    let goes_ahead = verdict.outcome.goes_ahead(verdict.is_enforced(policy));
    count(&policy.trackers, &finding.counts, at, Some(verdict.outcome), goes_ahead, counters)?;
    Ok(verdict)
}

/// Tests `during`, `after` and `limit`, and returns the index and the truth of each rule that may still fire. The
/// counters are only read.
pub fn resolve(
    policy: &Policy,
    finding: &Finding,
    at: Time,
    counters: &mut dyn CounterStore,
) -> Result<Vec<(u32, Truth)>> {
    // A finding for which a regex did not compile may lack the very rule that would have stopped the action.
    policy.check_regexes()?;
    let mut truths = Vec::new();
    for hit in &finding.hits {
        let rule = policy.rule(hit.rule);
        let mut truth = hit.truth;
        if !rule.during.is_empty() {
            if finding.untimed {
                truth = truth.and(Truth::UNDETERMINED);
            } else if !rule.during.iter().any(|window| window.holds(at)) {
                continue;
            }
        }
        if let Some(marks) = rule.after
            && let Some(session) = hit.session
        {
            // `after` holds if the session has at least one mark.
            let earlier = counters.total(policy.tracker(marks), session, at)?;
            truth = truth.and(exceeds(earlier, Amount::ZERO));
        }
        if let Some(limit) = rule.limit
            && let Some(probe) = hit.probe
        {
            let mut total = counters.total(policy.tracker(limit.tracker), probe.key, at)?;
            total.amount = total.amount + probe.amount;
            truth = truth.and(exceeds(total, limit.max));
        }
        if truth.most != Tri::False {
            truths.push((hit.rule, truth));
        }
    }
    Ok(truths)
}

/// Whether a total is above `max`. Earlier actions that can no longer be read could only add to the total, so they
/// matter only while the known part is within `max`.
fn exceeds(total: Sum, max: Amount) -> Truth {
    if total.amount > max {
        return Truth::TRUE;
    }
    match total.doubt() {
        Some(cause) => Truth::unknown(cause, Truth::EARLIER),
        None => Truth::FALSE,
    }
}
