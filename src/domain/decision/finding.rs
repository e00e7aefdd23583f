//! The result of evaluating an action, which the evaluator hands to the chainer.

use crate::domain::{
    decimal::Amount,
    digest::Key,
    policy::{Policy, score::Score, tracker::Increment, truth::Truth},
};
use serde::{Deserialize, Serialize};

/// Everything that follows from a policy and one action, without the time or the tenant's counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub score: Score,
    /// The rules that may fire, in file order.
    pub hits: Vec<Hit>,
    /// What the action adds to each tracker, if its outcome is one that the tracker counts.
    pub counts: Vec<Count>,
    /// Set for an example that names no time, which makes `during` undetermined. The gate always knows the time.
    #[serde(skip)]
    pub untimed: bool,
}

/// A rule that may fire, and the counters that remain to be looked up for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    /// The rule's index in the policy.
    pub rule: u32,
    /// The truth of the conditions that need no state.
    pub truth: Truth,
    /// The session whose marks `after` must look up, or whose origins the rule needs.
    pub session: Option<Key>,
    /// The total that `limit` must look up. `None` if there is no limit, or if `truth` already accounts for it.
    pub probe: Option<Probe>,
}

/// The key of a limit's total, and the amount that this action would add to that total.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub key: Key,
    pub amount: Amount,
}

/// What the action adds to one tracker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// The tracker's index in the policy.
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

    /// Whether every index names a rule or a tracker of `policy`. A finding that came over the wire needs this check.
    pub fn fits(&self, policy: &Policy) -> bool {
        self.hits.iter().all(|hit| (hit.rule as usize) < policy.rules.len())
            && self.counts.iter().all(|count| (count.tracker as usize) < policy.trackers.len())
    }
}
