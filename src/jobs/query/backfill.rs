//! Counts a chain's recorded actions for limits that have no counters yet.

use super::origins;
use crate::domain::{
    Result, Tenant,
    decision::{MemoryCounterStore, count_recorded, observe_recorded, origins::Digester, recorded_shares},
    digest::Key,
    event::{Row, Seq},
    policy::{columns::columns_of, tracker::Tracker},
    time::Time,
};
use crate::storage::{
    log::Tail,
    trail::{Query, Trail},
};
use std::{mem, sync::Arc};

/// A piece ends with the event that brings it to this many additions, so that one short transaction can store it.
const PIECE_ADDITIONS_MAX: usize = 2000;
/// One call of `next_pieces` reads at most this many events, which is all the reading that an interruption can lose.
const STEP_EVENTS_MAX: usize = 32_768;
/// It also stops at this many pieces, which bounds its memory under a policy with many new limits.
const STEP_PIECES_MAX: usize = 64;

/// The work of filling new trackers' counters from the events that a chain has recorded.
pub struct Backfill {
    pub tenant: Tenant,
    pub trackers: Vec<Arc<Tracker>>,
    /// Nothing will be decided at an earlier time, so only the trackers' windows before this time need counting.
    pub clock: Time,
    /// The `seq` of the last event to count.
    pub last: Seq,
}

/// All that the result of a backfill depends on. Counters from one backfill serve for another with an equal basis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Basis {
    tenant: Tenant,
    pub last: Seq,
    tracker_ids: Vec<Key>,
}

/// What a run of events adds to the counters.
pub(crate) struct CountedPiece {
    pub counters: MemoryCounterStore,
    /// The last event of the run.
    pub last: Seq,
}

impl Backfill {
    pub(crate) fn basis(&self) -> Basis {
        Basis { tenant: self.tenant.clone(), last: self.last, tracker_ids: self.tracker_ids() }
    }

    pub(crate) fn tracker_ids(&self) -> Vec<Key> {
        self.trackers.iter().map(|tracker| tracker.id).collect()
    }

    /// The columns and the events that the trackers need.
    pub fn query(&self) -> Query {
        let longest_window = self.trackers.iter().map(|tracker| tracker.window.0).max().unwrap_or(0);
        let mut query = Query::of(&columns_of(&self.trackers)).seqs(1, self.last);
        query.since = self.clock.minus(longest_window);
        query
    }

    /// The query for the events after the `seq` `counted`. A session's origins may reach back past any window.
    fn query_after(&self, counted: Seq, trail: &Trail) -> Result<Query> {
        let mut query = self.query().seqs(counted + 1, self.last);
        if self.trackers.iter().any(|tracker| tracker.keeps_origins()) {
            let start = if counted == 0 {
                origins::start_of_open_sessions(trail, &self.tenant, self.clock)?
            } else {
                Time(i64::MIN)
            };
            query.since = query.since.min(start);
            query.columns.extend(origins::COLUMNS);
        }
        Ok(query)
    }

    /// Counts the events up to `last`. It has no key, so the chainer takes the origins that it finds for unknown.
    pub fn run(&self, trail: &Trail) -> Result<MemoryCounterStore> {
        self.run_after(0, trail, Digester::PLAIN)
    }

    /// Counts only the events after the `seq` `counted`, up to `last`.
    pub(crate) fn run_after(&self, counted: Seq, trail: &Trail, digester: Digester) -> Result<MemoryCounterStore> {
        let mut counters = if counted == 0 { MemoryCounterStore::default() } else { MemoryCounterStore::continuing() };
        if self.trackers.is_empty() || counted >= self.last {
            return Ok(counters);
        }
        let query = self.query_after(counted, trail)?;
        trail.rows(&self.tenant, &query, |row| {
            count_recorded(&self.trackers, row, &mut counters)?;
            observe_recorded(&self.trackers, row, || digester, &mut counters)?;
            Ok(true)
        })?;
        Ok(counters)
    }

    /// Counts some of the events after the `seq` `counted`. The pieces follow each other, and there is at least one.
    pub(crate) fn next_pieces(&self, counted: Seq, trail: &Trail, digester: Digester) -> Result<Vec<CountedPiece>> {
        let mut pieces = Vec::new();
        let mut counters = MemoryCounterStore::continuing();
        let mut additions = 0;
        let mut events = 0;
        let query = self.query_after(counted, trail)?;
        let is_complete = trail.rows(&self.tenant, &query, |row| {
            for (tracker, increment) in recorded_shares(&self.trackers, row) {
                counters.insert(tracker.id, increment.key, row.at(), increment.into());
                additions += 1;
            }
            observe_recorded(&self.trackers, row, || digester, &mut counters)?;
            events += 1;
            if additions + counters.origins.journal().len() >= PIECE_ADDITIONS_MAX || events >= STEP_EVENTS_MAX {
                pieces.push(CountedPiece {
                    counters: mem::replace(&mut counters, MemoryCounterStore::continuing()),
                    last: row.seq(),
                });
                additions = 0;
            }
            Ok(events < STEP_EVENTS_MAX && pieces.len() < STEP_PIECES_MAX)
        })?;
        if is_complete {
            pieces.push(CountedPiece { counters, last: self.last });
        }
        Ok(pieces)
    }

    /// Like `run_after`, but reads only the log. Returns `None` if the log no longer holds all of those events.
    pub(crate) fn run_on_tail(
        &self,
        counted: Seq,
        tail: &Tail,
        digester: Digester,
    ) -> Result<Option<MemoryCounterStore>> {
        let erased = tail.erased.get(&self.tenant);
        let mut counters = MemoryCounterStore::continuing();
        let mut next = counted + 1;
        tail.read(&self.tenant, next, &mut |mut event| {
            if event.seq != next || next > self.last {
                return Ok(false);
            }
            // A scan of the trail hides erased inputs, and this count must come out the same.
            if erased.is_some_and(|erased| erased.contains(next)) {
                event.drop_inputs();
            }
            count_recorded(&self.trackers, &event, &mut counters)?;
            observe_recorded(&self.trackers, &event, || digester, &mut counters)?;
            next += 1;
            Ok(true)
        })?;
        if next <= self.last {
            return Ok(None);
        }
        Ok(Some(counters))
    }
}
