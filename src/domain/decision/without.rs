//! A view of the counters that leaves out one held action, for checking that action again at its release.

use super::{
    counters::{CounterStore, Sum},
    finding::Finding,
};
use crate::domain::{
    Result,
    digest::Key,
    policy::{
        Policy,
        outcome::Outcome,
        tracker::{Increment, Tracker},
    },
    time::Time,
};

/// A limit with `outcomes: [require_approval]` counts an action when it is held. That attempt must not count against
/// the same action a second time when it is released, so this store subtracts it from each sum.
pub struct Without<'a> {
    /// The tenant's real counters.
    pub tally: &'a mut dyn CounterStore,
    pub policy: &'a Policy,
    /// The finding of the held action under `policy`.
    pub finding: &'a Finding,
    pub held_at: Time,
}

impl Without<'_> {
    /// What the held action contributes to the sum under `key` in the window that ends at `at`.
    fn own_increment(&self, tracker: &Tracker, key: Key, at: Time) -> Option<Increment> {
        let goes_ahead = false;
        let counts_holds = tracker.counts(Some(Outcome::RequireApproval), goes_ahead);
        if !counts_holds || self.held_at <= tracker.before_window(at) {
            return None;
        }
        let mut counts = self.finding.counts.iter();
        let own = counts.find(|count| self.policy.tracker(count.tracker).id == tracker.id && count.share.key == key)?;
        Some(own.share)
    }
}

impl CounterStore for Without<'_> {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let own = self.own_increment(tracker, key, at);
        let sum = self.tally.sum(tracker, key, at)?;
        // A sum that is partly unreadable, or smaller than the increment, may not include the increment.
        if let Some(own) = own
            && sum.doubt().is_none()
            && own.amount <= sum.amount
        {
            return Ok(sum - Sum::from(own));
        }
        Ok(sum)
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.tally.add(tracker, key, at, sum)
    }
}
