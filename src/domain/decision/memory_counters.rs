//! A `CounterStore` in memory.

use super::{
    counters::{CounterStore, Sum},
    origins::{Observation, OriginStore, SessionOrigins},
};
use crate::domain::{Result, digest::Key, policy::tracker::Tracker, time::Time};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// How often in one window a tracker's expired entries are dropped. With four sweeps, each entry is visited only a
/// few times, and the store holds at most a quarter of a window more than it needs.
const SWEEPS_PER_WINDOW: i64 = 4;

/// The memory of a key and of an entry, with the room that their containers leave unused on average.
const KEY_BYTES: usize = 120;
const ENTRY_BYTES: usize = 96;

#[derive(Default)]
pub struct MemoryCounterStore {
    /// The counters of each tracker, by the tracker's id.
    trackers: BTreeMap<Key, TrackerCounters>,
    /// Expired entries are never dropped, because a later call may ask about an earlier time.
    keep_all: bool,
    pub(crate) origins: OriginStore,
}

#[derive(Default)]
struct TrackerCounters {
    /// A `Key` is held as a number, which compares faster than its bytes and sorts in the same order.
    by_key: BTreeMap<u128, Series>,
    /// The entries of all the series together.
    entry_count: usize,
    next_sweep: Time,
}

/// The additions under one key. They are kept as running totals in order of time, so that the sum over any window is
/// one subtraction.
struct Series {
    /// The running total of the entries that have been dropped.
    dropped: Sum,
    entries: VecDeque<Entry>,
}

struct Entry {
    at: Time,
    /// The sum of this addition and all earlier ones.
    running_total: Sum,
}

impl MemoryCounterStore {
    /// A store for actions that do not come in order of time. It keeps every entry.
    pub fn unordered() -> Self {
        Self { keep_all: true, ..Self::default() }
    }

    /// A store for what a stretch of events adds to another store.
    pub(crate) fn continuing() -> Self {
        Self { origins: OriginStore::continuing(), ..Self::default() }
    }

    /// Takes over all that a backfill has found.
    pub(crate) fn adopt(&mut self, backfilled: &Self) {
        for (tracker, key, at, sum) in backfilled.entries() {
            self.insert(tracker, key, at, sum);
        }
        for (session, origins) in backfilled.origins.sessions() {
            self.origins.insert(session, origins.clone());
        }
        for observation in backfilled.origins.journal() {
            self.origins.observe(observation);
        }
    }

    /// The tracker id, key, time and sum of every addition that is still held. Each key's come in order of time.
    pub fn entries(&self) -> impl Iterator<Item = (Key, Key, Time, Sum)> {
        self.trackers.iter().flat_map(|(&tracker, counters)| {
            counters.by_key.iter().flat_map(move |(number, series)| {
                let key = Key(number.to_be_bytes());
                series.additions().map(move |(at, sum)| (tracker, key, at, sum))
            })
        })
    }

    /// Adds `sum` under a tracker's id, and drops no expired entries.
    pub fn insert(&mut self, tracker: Key, key: Key, at: Time, sum: Sum) {
        let counters = self.trackers.entry(tracker).or_default();
        let series = counters.by_key.entry(key_as_number(key)).or_insert_with(Series::new);
        series.insert(at, sum);
        counters.entry_count += 1;
    }

    /// About how much memory the counters take.
    pub(crate) fn estimated_bytes(&self) -> usize {
        let bytes = |counters: &TrackerCounters| counters.by_key.len() * KEY_BYTES + counters.entry_count * ENTRY_BYTES;
        self.trackers.values().map(bytes).sum::<usize>() + self.origins.estimated_bytes()
    }

    /// Drops the entries that have left a tracker's window by the time `at`. No later call may ask about an earlier time.
    pub(crate) fn drop_expired(&mut self, tracker: &Tracker, at: Time) {
        if tracker.keeps_origins() {
            self.origins.drop_idle(at);
        }
        if let Some(counters) = self.trackers.get_mut(&tracker.id) {
            counters.drop_through(at.minus(tracker.window.0));
        }
    }

    /// Drops the counters of every tracker whose id is not listed.
    pub fn keep_only(&mut self, trackers: &[Key]) {
        let kept: BTreeSet<_> = trackers.iter().collect();
        self.trackers.retain(|id, _| kept.contains(id));
        if !kept.contains(&Tracker::ORIGINS) {
            self.origins = OriginStore::default();
        }
    }
}

impl CounterStore for MemoryCounterStore {
    fn observe(&mut self, observation: &Observation) -> Result<()> {
        self.origins.observe(observation);
        if !self.keep_all {
            self.origins.sweep_if_due(observation);
        }
        Ok(())
    }

    fn origins(&mut self, session: Key) -> Result<Option<&SessionOrigins>> {
        Ok(self.origins.get(session.0))
    }

    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let Some(counters) = self.trackers.get(&tracker.id) else { return Ok(Sum::default()) };
        let Some(series) = counters.by_key.get(&key_as_number(key)) else { return Ok(Sum::default()) };
        let window_start = tracker.before_window(at);
        Ok(series.total_through(at) - series.total_through(window_start))
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.insert(tracker.id, key, at, sum);
        if !self.keep_all
            && let Some(counters) = self.trackers.get_mut(&tracker.id)
            && at >= counters.next_sweep
        {
            counters.next_sweep = at.plus(tracker.window.0 / SWEEPS_PER_WINDOW + 1);
            counters.drop_through(at.minus(tracker.window.0));
        }
        Ok(())
    }
}

fn key_as_number(key: Key) -> u128 {
    u128::from_be_bytes(key.0)
}

impl TrackerCounters {
    /// Drops the entries at or before `cutoff`, and the keys that have no entry left.
    fn drop_through(&mut self, cutoff: Time) {
        self.entry_count = 0;
        self.by_key.retain(|_, series| {
            series.drop_through(cutoff);
            self.entry_count += series.entries.len();
            !series.entries.is_empty()
        });
    }
}

impl Series {
    fn new() -> Self {
        // Most keys, such as sessions, only ever get one entry.
        Self { dropped: Sum::default(), entries: VecDeque::with_capacity(1) }
    }

    /// The number of entries at or before `at`.
    fn count_through(&self, at: Time) -> usize {
        match self.entries.back() {
            // Time mostly moves forward, so the search is seldom needed.
            Some(last) if last.at <= at => self.entries.len(),
            _ => self.entries.partition_point(|entry| entry.at <= at),
        }
    }

    /// The running total after the first `count` entries.
    fn total_of_first(&self, count: usize) -> Sum {
        if count == 0 { self.dropped } else { self.entries[count - 1].running_total }
    }

    fn total_through(&self, at: Time) -> Sum {
        self.total_of_first(self.count_through(at))
    }

    /// The time of each entry, and the sum that it added.
    fn additions(&self) -> impl Iterator<Item = (Time, Sum)> {
        let entries = self.entries.iter().enumerate();
        entries.map(|(index, entry)| (entry.at, entry.running_total - self.total_of_first(index)))
    }

    fn insert(&mut self, at: Time, sum: Sum) {
        let index = self.count_through(at);
        let running_total = self.total_of_first(index);
        self.entries.insert(index, Entry { at, running_total });
        for entry in self.entries.range_mut(index..) {
            entry.running_total = entry.running_total + sum;
        }
    }

    fn drop_through(&mut self, cutoff: Time) {
        let expired = self.count_through(cutoff);
        self.dropped = self.total_of_first(expired);
        self.entries.drain(..expired);
        self.entries.shrink_to(2 * self.entries.len());
    }
}
