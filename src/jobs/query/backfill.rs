//! Counts a chain's recorded actions for limits that have no counters yet.

use crate::domain::{
    Result, Tenant,
    decision::{MemoryCounterStore, count_recorded},
    digest::Key,
    event::Seq,
    policy::{columns::columns_of, tracker::Tracker},
    time::Time,
};
use crate::storage::{
    log::Tail,
    trail::{Query, Trail},
};
use std::sync::Arc;

/// Trackers that must start from what a chain has recorded.
pub struct Backfill {
    pub tenant: Tenant,
    pub trackers: Vec<Arc<Tracker>>,
    /// Nothing will be decided at an earlier time.
    pub clock: Time,
    pub last: Seq,
}

/// All that the result of a seeding depends on: the chain, its end, and the trackers.
pub(crate) type Basis = (Tenant, Seq, Vec<Key>);

impl Backfill {
    pub(crate) fn basis(&self) -> Basis {
        (self.tenant.clone(), self.last, self.tracker_ids())
    }

    pub(crate) fn tracker_ids(&self) -> Vec<Key> {
        self.trackers.iter().map(|tracker| tracker.id).collect()
    }

    pub fn query(&self) -> Query {
        let window = self.trackers.iter().map(|tracker| tracker.window.0).max().unwrap_or(0);
        Query { since: self.clock.minus(window), ..Query::of(&columns_of(&self.trackers)).seqs(1, self.last) }
    }

    pub fn run(&self, trail: &Trail) -> Result<MemoryCounterStore> {
        self.run_after(0, trail)
    }

    /// `run_after` from the log alone. Gives `None` if the log no longer holds those events.
    pub(crate) fn run_on_tail(&self, counted: Seq, tail: &Tail) -> Result<Option<MemoryCounterStore>> {
        let mut counters = MemoryCounterStore::default();
        let mut next = counted + 1;
        tail.read(&self.tenant, next, &mut |mut event| {
            if event.seq != next || next > self.last {
                return Ok(false);
            }
            if tail.erased.get(&self.tenant).is_some_and(|erased| erased.contains(next)) {
                event.drop_inputs();
            }
            count_recorded(&self.trackers, &event, &mut counters)?;
            next += 1;
            Ok(true)
        })?;
        Ok((next > self.last).then_some(counters))
    }

    /// Counts only the events after `counted`.
    pub(crate) fn run_after(&self, counted: Seq, trail: &Trail) -> Result<MemoryCounterStore> {
        let mut counters = MemoryCounterStore::default();
        if !self.trackers.is_empty() && counted < self.last {
            trail.rows(&self.tenant, &self.query().seqs(counted + 1, self.last), |row| {
                count_recorded(&self.trackers, row, &mut counters).map(|()| true)
            })?;
        }
        Ok(counters)
    }
}
