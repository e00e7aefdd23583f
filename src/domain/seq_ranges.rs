//! Sets of a chain's events, held as ranges of `seq`.

use super::{
    event::{Row, Seq},
    view::Details,
};
use serde::{Deserialize, Serialize};

/// A set of events, such as those whose inputs are erased.
///
/// Each pair is an inclusive range, `(first, last)`. The ranges are sorted, and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeqRanges(pub Vec<(Seq, Seq)>);

impl SeqRanges {
    /// The events that a `payload.erased` event names.
    pub fn erased_by(event: &impl Row) -> Self {
        let mut ranges = Self(event.erased_ranges());
        ranges.normalize();
        ranges
    }

    /// Adds a `seq`, which must be above all those in the set.
    pub fn push(&mut self, seq: Seq) {
        match self.0.last_mut() {
            Some((_, last)) if *last + 1 == seq => *last = seq,
            _ => self.0.push((seq, seq)),
        }
    }

    /// Adds all the events of `other`.
    pub fn join(&mut self, other: &Self) {
        self.0.extend(&other.0);
        self.normalize();
    }

    /// Sorts the ranges, and merges those that overlap or touch.
    fn normalize(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|(next_first, next_last), (_, kept_last)| {
            let touches = *next_first <= kept_last.saturating_add(1);
            if touches {
                *kept_last = Seq::max(*kept_last, *next_last);
            }
            touches
        });
    }

    /// The ranges that end at or after `seq`.
    fn ranges_from(&self, seq: Seq) -> &[(Seq, Seq)] {
        let start = self.0.partition_point(|&(_, last)| last < seq);
        &self.0[start..]
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.overlaps(seq, seq)
    }

    /// Whether the set has any event from `first` to `last`, inclusive.
    pub fn overlaps(&self, first: Seq, last: Seq) -> bool {
        self.ranges_from(first).first().is_some_and(|&(start, _)| start <= last)
    }

    /// The lowest `seq` in this set that `other` lacks.
    pub fn first_outside(&self, other: &Self) -> Option<Seq> {
        for &(first, last) in &self.0 {
            let Some(&(other_first, other_last)) = other.ranges_from(first).first() else {
                return Some(first);
            };
            if other_first > first {
                return Some(first);
            }
            if other_last < last {
                return Some(other_last + 1);
            }
        }
        None
    }

    /// The events that are in this set and not in `other`.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for &(mut first, last) in &self.0 {
            for &(removed_first, removed_last) in other.ranges_from(first) {
                if removed_first > last {
                    break;
                }
                if first < removed_first {
                    kept.push((first, removed_first - 1));
                }
                first = removed_last.saturating_add(1);
            }
            if first <= last {
                kept.push((first, last));
            }
        }
        Self(kept)
    }

    /// The number of events in the set.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|(first, last)| (last - first + 1) as u64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Ranges = &'static [(Seq, Seq)];

    fn set_of(ranges: Ranges) -> SeqRanges {
        SeqRanges(ranges.to_vec())
    }

    #[test]
    fn join_merges_ranges_that_overlap_or_touch() {
        let cases: &[(Ranges, Ranges, Ranges)] = &[
            (&[], &[], &[]),
            (&[(1, 3)], &[], &[(1, 3)]),
            (&[(1, 3)], &[(1, 3)], &[(1, 3)]),
            (&[(1, 3)], &[(5, 6)], &[(1, 3), (5, 6)]),
            (&[(1, 3)], &[(4, 6)], &[(1, 6)]),
            (&[(1, 4)], &[(3, 6)], &[(1, 6)]),
            (&[(1, 9)], &[(3, 4)], &[(1, 9)]),
            (&[(1, 2), (6, 7), (11, 12)], &[(3, 5)], &[(1, 7), (11, 12)]),
            (&[(1, Seq::MAX)], &[(5, 6)], &[(1, Seq::MAX)]),
        ];
        for &(left, right, want) in cases {
            for (start, added) in [(left, right), (right, left)] {
                let mut joined = set_of(start);
                joined.join(&set_of(added));
                assert_eq!(joined, set_of(want), "{start:?} joined with {added:?}");
            }
        }
    }

    #[test]
    fn without_keeps_what_the_other_set_lacks() {
        let cases: &[(Ranges, Ranges, Ranges)] = &[
            (&[], &[(1, 9)], &[]),
            (&[(3, 7)], &[], &[(3, 7)]),
            (&[(3, 7)], &[(1, 2), (8, 9)], &[(3, 7)]),
            (&[(3, 7)], &[(3, 7)], &[]),
            (&[(3, 7)], &[(1, Seq::MAX)], &[]),
            (&[(3, 7)], &[(1, 3)], &[(4, 7)]),
            (&[(3, 7)], &[(7, 9)], &[(3, 6)]),
            (&[(1, 9)], &[(2, 3), (6, 6)], &[(1, 1), (4, 5), (7, 9)]),
            (&[(1, 3), (5, 5), (7, 9)], &[(3, 7)], &[(1, 2), (8, 9)]),
        ];
        for &(start, removed, want) in cases {
            assert_eq!(set_of(start).without(&set_of(removed)), set_of(want), "{start:?} without {removed:?}");
        }
    }

    #[test]
    fn contains_includes_both_ends_of_a_range() {
        let set = set_of(&[(2, 4), (7, 7)]);
        for (seq, want) in [(1, false), (2, true), (3, true), (4, true), (5, false), (6, false), (7, true), (8, false)]
        {
            assert_eq!(set.contains(seq), want, "seq {seq}");
        }
        assert!(!SeqRanges::default().contains(1));
    }

    #[test]
    fn first_outside_is_the_lowest_seq_that_the_other_set_lacks() {
        let cases: &[(Ranges, Option<Seq>)] = &[
            (&[], Some(2)),
            (&[(3, 9)], Some(2)),
            (&[(1, 3)], Some(4)),
            (&[(2, 4)], Some(7)),
            (&[(2, 4), (7, 8)], None),
            (&[(1, 9)], None),
        ];
        for &(other, want) in cases {
            assert_eq!(set_of(&[(2, 4), (7, 8)]).first_outside(&set_of(other)), want, "outside {other:?}");
        }
    }
}
