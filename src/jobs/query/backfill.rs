//! Counts a chain's recorded actions for limits that have no counters yet.

use crate::domain::{
    Result, Tenant,
    decision::{MemoryCounterStore, count_recorded},
    digest::Key,
    event::Seq,
    policy::{columns::columns_of, tracker::Tracker},
    time::Time,
};
use crate::storage::trail::{Query, Trail};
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
