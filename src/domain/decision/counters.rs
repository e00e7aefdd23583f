//! A tenant's counters and session marks: sums over exact sliding windows.

use super::{Cause, Finding, Outcome};
use crate::domain::{
    Result,
    decimal::Amount,
    digest::Key,
    policy::{Policy, tracker::Tracker},
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, VecDeque},
    ops,
};

/// What one action adds under one key: an amount, or doubt if that can no longer be read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Share")]
pub struct Increment {
    pub key: Key,
    pub amount: Amount,
    pub doubt: Option<Cause>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub amount: Amount,
    /// How many actions were unreadable, for each of the first four causes.
    doubts: [u32; 4],
}

impl Sum {
    pub const BYTES: usize = 48;

    pub fn doubt(&self) -> Option<Cause> {
        self.doubts.iter().position(|count| *count > 0).map(|index| Cause::ALL[index])
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let amount = [self.amount.whole, self.amount.fraction].into_iter().flat_map(u128::to_be_bytes);
        amount.chain(self.doubts.into_iter().flat_map(u32::to_be_bytes)).collect()
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let number =
            |at: usize, width: usize| bytes[at..at + width].iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte));
        let amount = Amount { whole: number(0, 16), fraction: number(16, 16) };
        Self { amount, doubts: [32, 36, 40, 44].map(|at| number(at, 4) as u32) }
    }
}

impl From<Increment> for Sum {
    fn from(share: Increment) -> Self {
        Self {
            amount: share.amount,
            doubts: std::array::from_fn(|index| u32::from(share.doubt == Some(Cause::ALL[index]))),
        }
    }
}

impl ops::Add for Sum {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            amount: self.amount + other.amount,
            doubts: std::array::from_fn(|at| self.doubts[at].wrapping_add(other.doubts[at])),
        }
    }
}

impl ops::Sub for Sum {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self {
            amount: self.amount - other.amount,
            doubts: std::array::from_fn(|at| self.doubts[at].wrapping_sub(other.doubts[at])),
        }
    }
}

pub trait CounterStore {
    /// The sum under one key over `(at − window, at]`.
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum>;

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()>;

    /// `sum`, with the doubt of actions whose key is unreadable.
    fn total(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let keys_can_hide = tracker.per.iter().any(|field| field.is_input() || field.column.is_none());
        Ok(self.sum(tracker, key, at)? + if keys_can_hide { self.sum(tracker, Key::ANY, at)? } else { Sum::default() })
    }
}

/// A tally less one held action's own attempt, which must not count against it again at its release.
pub struct Without<'a> {
    pub tally: &'a mut dyn CounterStore,
    pub policy: &'a Policy,
    pub finding: &'a Finding,
    pub held_at: Time,
}

impl CounterStore for Without<'_> {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let was_counted =
            tracker.counts(Some(Outcome::RequireApproval), false) && self.held_at > at.minus(tracker.window.0);
        let own = self
            .finding
            .counts
            .iter()
            .find(|count| self.policy.tracker(count.tracker).id == tracker.id && count.share.key == key);
        let sum = self.tally.sum(tracker, key, at)?;
        Ok(own
            .filter(|own| was_counted && sum.doubt().is_none() && own.share.amount <= sum.amount)
            .map_or(sum, |own| sum - own.share.into()))
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.tally.add(tracker, key, at, sum)
    }
}

#[derive(Default)]
pub struct MemoryCounterStore {
    trackers: BTreeMap<Key, Counters>,
    /// Keep everything, for input whose times may go back.
    keep_all: bool,
}

#[derive(Default)]
struct Counters {
    by_key: BTreeMap<u128, Series>,
    /// When what has left the window is next dropped.
    next_sweep: Time,
}

/// Running totals in order of time, so that any window's sum is one subtraction.
#[derive(Default)]
struct Series {
    dropped: Sum,
    totals: VecDeque<(Time, Sum)>,
}

impl Series {
    fn count_through(&self, at: Time) -> usize {
        match self.totals.back() {
            Some((last, _)) if *last <= at => self.totals.len(),
            _ => self.totals.partition_point(|(time, _)| *time <= at),
        }
    }

    fn total_of(&self, count: usize) -> Sum {
        count.checked_sub(1).map_or(self.dropped, |last| self.totals[last].1)
    }
}

impl MemoryCounterStore {
    pub fn unordered() -> Self {
        Self { keep_all: true, ..Self::default() }
    }

    /// Every addition that is still held: tracker, key, time and sum, each key's in order of time.
    pub fn entries(&self) -> impl Iterator<Item = (Key, Key, Time, Sum)> {
        self.trackers.iter().flat_map(|(tracker, counters)| {
            counters.by_key.iter().flat_map(|(key, series)| {
                let entries = series.totals.iter().enumerate();
                entries.map(|(index, (at, total))| {
                    (*tracker, Key(key.to_be_bytes()), *at, *total - series.total_of(index))
                })
            })
        })
    }

    pub fn insert(&mut self, tracker: Key, key: Key, at: Time, sum: Sum) {
        let counters = self.trackers.entry(tracker).or_default();
        // Most keys, such as sessions, get one entry.
        let fresh = || Series { dropped: Sum::default(), totals: VecDeque::with_capacity(1) };
        let series = counters.by_key.entry(u128::from_be_bytes(key.0)).or_insert_with(fresh);
        let place = series.count_through(at);
        series.totals.insert(place, (at, series.total_of(place)));
        series.totals.range_mut(place..).for_each(|(_, total)| *total = *total + sum);
    }

    pub fn keep_only(&mut self, trackers: &[Key]) {
        self.trackers.retain(|id, _| trackers.contains(id));
    }
}

impl CounterStore for MemoryCounterStore {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let series =
            self.trackers.get(&tracker.id).and_then(|counters| counters.by_key.get(&u128::from_be_bytes(key.0)));
        Ok(series.map_or_else(Sum::default, |series| {
            series.total_of(series.count_through(at))
                - series.total_of(series.count_through(at.minus(tracker.window.0)))
        }))
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.insert(tracker.id, key, at, sum);
        // Four sweeps a window: each entry is visited a few times, and a quarter too much is held at most.
        if let Some(counters) =
            self.trackers.get_mut(&tracker.id).filter(|counters| !self.keep_all && at >= counters.next_sweep)
        {
            counters.next_sweep = at.plus(tracker.window.0 / 4 + 1);
            counters.by_key.retain(|_, series| {
                let old = series.count_through(at.minus(tracker.window.0));
                series.dropped = series.total_of(old);
                series.totals.drain(..old);
                !series.totals.is_empty()
            });
        }
        Ok(())
    }
}
