//! Sums up, column by column, the decisions of a batch that keep the default outcome.

use super::{
    evaluate::BatchEvaluator,
    reuse::RecordedFindings,
    sums::{Sums, TimeRange},
};
use crate::domain::{
    decision::Outcome,
    event::{Column, Kind},
    policy::Policy,
    time::Time,
};
use crate::encoding::batch::Batch;

impl BatchEvaluator<'_> {
    /// A fast path. Most decisions stay as they were, because no rule names their action, or because the record shows
    /// that none fired. This counts them column by column, and gives a flag for each row that says whether it was
    /// counted. The list is empty if the fast path does not apply.
    pub fn sum_idle_decisions(
        &self,
        batch: &Batch,
        recorded: Option<&mut RecordedFindings>,
        sums: &mut Sums,
    ) -> Vec<bool> {
        let [policy] = &self.set.policies[..] else { return Vec::new() };
        let Some(times) = batch.times() else { return Vec::new() };
        let default = policy.default_outcome();
        if self.every_line || self.selection.is_narrow() || default > Outcome::Warn {
            return Vec::new();
        }

        let mut flags: Vec<_> = times.iter().map(|at| self.selection.in_range(Time(*at))).collect();
        batch.sift(&mut flags, Column::Kind, |kind| kind == Some(Kind::Decided.name()));
        batch.sift(&mut flags, Column::Outcome, |recorded| recorded == Some(default.name()));
        if self.set.is_recorded {
            batch.sift(&mut flags, Column::PolicyHash, |hash| hash == Some(&policy.own().hash));
        }
        let has_default_outcome = flags.clone();
        batch.sift(&mut flags, Column::Action, |action| self.is_idle(policy, action));
        if let Some(recorded) = recorded {
            let mut unfired: Vec<_> = has_default_outcome.iter().zip(&flags).map(|(kept, idle)| kept & !idle).collect();
            recorded.sift_unfired(&mut unfired);
            batch.sift(&mut unfired, Column::Action, |action| self.plan(policy, action).unseen_fields.is_empty());
            for (flag, is_unfired) in flags.iter_mut().zip(unfired) {
                *flag |= is_unfired;
            }
        }

        // Every row takes the same steps, whatever its flag, so that the compiler can vectorise the loop.
        let mut count = 0;
        let mut first = i64::MAX;
        let mut last = i64::MIN;
        for (flag, at) in flags.iter().zip(times) {
            count += u64::from(*flag);
            first = first.min(if *flag { *at } else { i64::MAX });
            last = last.max(if *flag { *at } else { i64::MIN });
        }
        if count > 0 {
            sums.add_unchanged(default, count);
            sums.add_times(TimeRange { first: Time(first), last: Time(last) });
        }
        flags
    }

    /// Whether no rule of the policy and no tracker of the set applies to an action of this name.
    fn is_idle(&self, policy: &Policy, action: Option<&str>) -> bool {
        let name = action.unwrap_or_default();
        // The plan of a recorded version lists no trackers, so those of the set are asked.
        if self.set.is_recorded && self.set.trackers.iter().any(|tracker| tracker.scope.takes(name)) {
            return false;
        }
        self.plan(policy, action).is_idle
    }
}
