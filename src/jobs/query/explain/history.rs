//! Counts again the earlier actions that a decision's `limit` and `after` conditions looked at.

use super::explanation::Earlier;
use crate::domain::{
    Result,
    decision::{CounterStore, Finding, Increment, MemoryCounterStore, recorded_shares},
    digest::Key,
    event::{Column, Event, Row},
    policy::{Policy, tracker::Tracker},
};
use crate::encoding::batch::BatchRow;
use crate::jobs::query::{audit, backfill::Backfill};
use crate::storage::trail::Trail;
use std::collections::{BTreeMap, VecDeque};

/// How many of the latest earlier actions are listed for one counter.
const EARLIER_MAX: usize = 20;

/// Names one counter: a tracker keeps a counter for each value of its `per` fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CounterId {
    /// The tracker's index in the policy.
    pub tracker: u32,
    pub key: Key,
}

/// The tenant's state just before a decision.
pub(super) struct History {
    pub counters: MemoryCounterStore,
    /// The latest actions in each counter that the decision looked at, oldest first.
    earlier: BTreeMap<CounterId, VecDeque<Earlier>>,
}

impl History {
    pub fn before(decision: &Event, trail: &Trail, policy: &Policy, finding: &Finding) -> Result<Self> {
        let earlier = counters_in(policy, finding).into_iter().map(|counter| (counter, VecDeque::new())).collect();
        let mut history = Self { counters: MemoryCounterStore::default(), earlier };
        if !history.earlier.is_empty() {
            history.count_chain(decision, trail, policy)?;
            history.check_listed_events(decision, trail)?;
        }
        Ok(history)
    }

    /// The latest actions in a counter, oldest first.
    pub fn earlier_in(&self, counter: &CounterId) -> Vec<Earlier> {
        match self.earlier.get(counter) {
            Some(actions) => actions.iter().cloned().collect(),
            None => Vec::new(),
        }
    }

    fn count_chain(&mut self, decision: &Event, trail: &Trail, policy: &Policy) -> Result<()> {
        let mut trackers: Vec<_> = self.earlier.keys().map(|counter| policy.tracker(counter.tracker).clone()).collect();
        trackers.dedup_by_key(|tracker| tracker.id);
        let backfill =
            Backfill { tenant: decision.tenant.clone(), trackers, clock: decision.at, last: decision.seq - 1 };
        let mut query = backfill.query();
        query.columns.push(Column::Id);

        trail.rows(&decision.tenant, &query, |row| {
            for (tracker, increment) in recorded_shares(&backfill.trackers, row) {
                self.counters.add(tracker, increment.key, row.at(), increment.into())?;
                let window_start = tracker.before_window(decision.at);
                if row.at() > window_start {
                    self.list_action(policy, tracker, row, increment);
                }
            }
            Ok(true)
        })?;
        Ok(())
    }

    /// Lists the action under each counter that it adds to.
    fn list_action(&mut self, policy: &Policy, tracker: &Tracker, row: &BatchRow, increment: Increment) {
        for (counter, actions) in &mut self.earlier {
            let is_same_tracker = policy.tracker(counter.tracker).id == tracker.id;
            // An action whose key is unreadable has the key `ANY`, since it may belong to any counter.
            let is_same_key = increment.key == counter.key || increment.key == Key::ANY;
            if !is_same_tracker || !is_same_key {
                continue;
            }
            actions.push_back(Earlier {
                id: row.text(Column::Id).unwrap_or_default().to_owned(),
                seq: row.seq(),
                at: row.at(),
                action: row.text(Column::Action).unwrap_or_default().to_owned(),
                amount: increment.amount,
                unreadable: increment.doubt,
            });
            if actions.len() > EARLIER_MAX {
                actions.pop_front();
            }
        }
    }

    /// The listed actions are shown as evidence too, so they are fetched, which checks their hashes.
    fn check_listed_events(&self, decision: &Event, trail: &Trail) -> Result<()> {
        let listed = self.earlier.values().flatten();
        audit::fetch(trail, listed.map(|action| (decision.tenant.clone(), action.seq)))?;
        Ok(())
    }
}

/// The counters that the rules in `finding` must look up.
fn counters_in(policy: &Policy, finding: &Finding) -> Vec<CounterId> {
    let mut counters = Vec::new();
    for hit in &finding.hits {
        let rule = policy.rule(hit.rule);
        if let Some(tracker) = rule.after
            && let Some(session) = hit.session
        {
            counters.push(CounterId { tracker, key: session });
        }
        if let Some(limit) = rule.limit
            && let Some(probe) = hit.probe
        {
            counters.push(CounterId { tracker: limit.tracker, key: probe.key });
        }
    }
    counters
}
