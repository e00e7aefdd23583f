//! Sums up a row group from its tallies, if they prove that the candidate changes none of its decisions.

use super::{
    evaluate::BatchEvaluator,
    judge::Judgement,
    sums::{Sums, TimeRange},
};
use crate::domain::{
    decision::{Finding, MemoryCounterStore},
    event::{Column, Kind, LaterKind, Row},
    tally::AlikeEvents,
};

impl BatchEvaluator<'_> {
    /// Whether this comparison can ever do without a group's rows.
    pub fn can_use_tallies(&self) -> bool {
        let set = self.set;
        let needs_each_row = self.every_line || self.selection.is_narrow() || set.reads_origins();
        set.reuse.is_some() && set.reference.is_none() && !needs_each_row
    }

    /// What `evaluate` would sum up from the rows, which must all have their inputs. `None` if the rows are needed.
    pub fn sum_tallies(&self, tallies: &[AlikeEvents]) -> Option<Sums> {
        let mut sums = Sums::default();
        for tally in tallies {
            if !self.selection.in_range(tally.earliest) || !self.selection.in_range(tally.latest) {
                return None;
            }
            match tally.kind() {
                Some(Kind::Decided) => self.sum_decisions(tally, &mut sums)?,
                Some(Kind::Released) if !self.set.trackers.is_empty() => return None,
                Some(kind) if kind.is_decision() => return None,
                None if LaterKind::of(tally).is_none() => return None,
                _ => {}
            }
        }
        Some(sums)
    }

    fn sum_decisions(&self, tally: &AlikeEvents, sums: &mut Sums) -> Option<()> {
        let plan = self.plan(&self.set.policies[0], tally.text(Column::Action));
        if !plan.unseen_fields.is_empty() {
            return None;
        }
        let finding =
            if plan.is_idle { Finding::default() } else { self.set.reuse.as_ref()?.finding(self.trail, tally)? };
        let mut no_counters = MemoryCounterStore::default();
        let judgement = self.set.judge(tally, None, Some(0), &finding, &mut no_counters).ok()?;
        match judgement {
            Judgement::Compared(comparison) if comparison.change.is_none() && comparison.undecided.is_empty() => {
                sums.add_alike(tally, &comparison, tally.count);
                sums.add_times(TimeRange { first: tally.earliest, last: tally.latest });
                Some(())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{reuse, scan_query::JUDGED_COLUMNS};
    use crate::domain::{event::Column, tally::TALLIED};

    #[test]
    fn a_tally_has_every_column_that_judging_an_unchanged_decision_reads() {
        let untallied = JUDGED_COLUMNS.into_iter().chain(reuse::COLUMNS).filter(|column| !TALLIED.contains(column));
        // No rule that depends on the time is reused, and only a changed decision is counted by its agent.
        assert_eq!(untallied.collect::<Vec<_>>(), [Column::At, Column::Agent]);
    }
}
