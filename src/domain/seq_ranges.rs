//! Sets of a chain's events, held as ranges.

use super::{
    event::{Row, Seq},
    view::Details,
};
use serde::{Deserialize, Serialize};

/// The events whose inputs are erased: sorted, inclusive runs of `seq`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeqRanges(pub Vec<(Seq, Seq)>);

impl SeqRanges {
    /// The runs that a `payload.erased` event names.
    pub fn erased_by(event: &impl Row) -> Self {
        let mut ranges = Self::default();
        ranges.join(&Self(event.erased_ranges()));
        ranges
    }

    /// Adds a `seq` above all those so far.
    pub fn push(&mut self, seq: Seq) {
        match self.0.last_mut() {
            Some((_, last)) if *last + 1 == seq => *last = seq,
            _ => self.0.push((seq, seq)),
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.0.extend(&other.0);
        self.0.sort_unstable();
        self.0.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.overlaps(seq, seq)
    }

    pub fn overlaps(&self, first: Seq, last: Seq) -> bool {
        self.0.get(self.0.partition_point(|run| run.1 < first)).is_some_and(|run| run.0 <= last)
    }

    /// The first `seq` here that `other` lacks.
    pub fn first_outside(&self, other: &Self) -> Option<Seq> {
        self.0.iter().find_map(|&(first, last)| match other.0.get(other.0.partition_point(|run| run.1 < first)) {
            Some(run) if run.0 <= first => (run.1 < last).then_some(run.1 + 1),
            _ => Some(first),
        })
    }

    /// These events, less those of `other`.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = Vec::new();
        for &(mut first, last) in &self.0 {
            let overlapping = &other.0[other.0.partition_point(|run| run.1 < first)..];
            for &(start, end) in overlapping.iter().take_while(|run| run.0 <= last) {
                if first < start {
                    rest.push((first, start - 1));
                }
                first = end.saturating_add(1);
            }
            if first <= last {
                rest.push((first, last));
            }
        }
        Self(rest)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(first, last)| (last - first + 1) as u64).sum()
    }
}
