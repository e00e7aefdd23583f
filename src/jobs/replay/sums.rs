//! Adds up judged decisions. The sums of any parts of a range, merged in any order, equal those of the whole.
//!
//! Shard results hold these types in postcard, so the order of their fields is part of that format.

use super::{
    groups::GroupSums,
    judge::{Comparison, Judgement},
    maps::{merge_into, update},
    report::Change,
};
use crate::domain::{
    Tenant,
    decision::{Cause, Outcome},
    event::{Column, Row},
    time::{HOUR, Time},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const OUTCOME_COUNT: usize = Outcome::ALL.len();

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    /// The compared decisions, indexed by the outcome before and then by the outcome after.
    pub outcomes: [[u64; OUTCOME_COUNT]; OUTCOME_COUNT],
    /// The times of the selected decisions.
    pub times: Option<TimeRange>,
    /// The kinds of selected events that replay does not know, and passes over.
    pub unsupported_kinds: BTreeSet<String>,
    /// For each policy's hash, the sums of its rules in file order.
    pub rules: BTreeMap<String, Vec<RuleSums>>,
    pub not_replayed: BTreeMap<NotReplayedKey, u64>,
    /// The rules that may have fired on some decision, where that cannot be told or is not counted.
    pub undecided_rules: BTreeSet<String>,
    /// The enforced holds, by their approvers' names, sorted and joined with commas.
    pub holds: BTreeMap<String, HoldSums>,
    pub changed_by_missing_default: u64,
    /// The changed decisions, by the start of their hour and the kind of change.
    pub timeline: BTreeMap<(Time, Change), u64>,
    pub groups: GroupSums,
}

/// A range of times, with both ends included.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct TimeRange {
    pub first: Time,
    pub last: Time,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct RuleSums {
    pub fired: u64,
    pub undetermined: u64,
    /// The changed decisions that the rule decides.
    pub changed: u64,
}

/// Why some decisions were not replayed.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct NotReplayedKey {
    pub cause: Cause,
    pub rule: Option<String>,
    pub field: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct HoldSums {
    pub before: u64,
    pub after: u64,
}

impl Sums {
    /// Adds one judged decision. The rows of one `Sums` must come in the trail's order, because a group keeps its
    /// first rows as examples.
    pub fn add(&mut self, tenant: &Tenant, row: &impl Row, judgement: &Judgement) {
        for rule in judgement.undecided() {
            insert_if_new(&mut self.undecided_rules, rule);
        }
        match judgement {
            Judgement::Compared(comparison) => self.add_compared(tenant, row, comparison),
            Judgement::NotReplayed { cause, rule, field, .. } => {
                let key =
                    NotReplayedKey { cause: *cause, rule: rule.map(str::to_owned), field: field.map(str::to_owned) };
                *self.not_replayed.entry(key).or_default() += 1;
            }
        }
    }

    /// Adds decisions that no rule applies to, and that keep their outcome.
    #[inline]
    pub fn add_unchanged(&mut self, outcome: Outcome, count: u64) {
        self.outcomes[outcome as usize][outcome as usize] += count;
    }

    /// How many decisions were added, whether or not they could be replayed.
    pub fn decision_count(&self) -> u64 {
        self.outcomes.as_flattened().iter().chain(self.not_replayed.values()).sum()
    }

    /// Widens `times` to cover this range.
    #[inline]
    pub fn add_times(&mut self, range: TimeRange) {
        let known = self.times.get_or_insert(range);
        known.first = known.first.min(range.first);
        known.last = known.last.max(range.last);
    }

    pub fn add_unsupported_kind(&mut self, row: &impl Row) {
        if let Some(kind) = row.text(Column::Kind) {
            insert_if_new(&mut self.unsupported_kinds, kind);
        }
    }

    #[inline]
    fn add_compared(&mut self, tenant: &Tenant, row: &impl Row, comparison: &Comparison) {
        self.add_alike(row, comparison, 1);
        if let Some(change) = comparison.change {
            self.add_change(tenant, row, comparison, change);
        }
    }

    /// Adds the outcomes, rules and holds of `count` decisions like this one.
    #[inline]
    pub fn add_alike(&mut self, row: &impl Row, comparison: &Comparison, count: u64) {
        self.outcomes[comparison.before as usize][comparison.verdict.outcome as usize] += count;
        self.add_rules(comparison, count);
        if comparison.before == Outcome::RequireApproval && row.enforced() {
            self.add_holds(&row.list(Column::Approvers), HoldSums { before: count, after: 0 });
        }
        if let Some(terms) = &comparison.terms
            && comparison.enforced
        {
            self.add_holds(&terms.approvers, HoldSums { before: 0, after: count });
        }
    }

    #[inline]
    fn add_rules(&mut self, comparison: &Comparison, count: u64) {
        let Comparison { policy, verdict, change, .. } = comparison;
        let changed_by = if change.is_some() { verdict.rule } else { None };
        if verdict.fired.is_empty() && verdict.undetermined.is_empty() && changed_by.is_none() {
            return;
        }
        let zeroes = || vec![RuleSums::default(); policy.rules.len()];
        update(&mut self.rules, &policy.hash, zeroes, |rules| {
            for rule in &verdict.fired {
                rules[*rule as usize].fired += count;
            }
            for rule in &verdict.undetermined {
                rules[*rule as usize].undetermined += count;
            }
            if let Some(rule) = changed_by {
                rules[rule as usize].changed += count;
            }
        });
    }

    fn add_holds(&mut self, approvers: &[&str], holds: HoldSums) {
        let mut sorted = approvers.to_vec();
        sorted.sort_unstable();
        update(&mut self.holds, &sorted.join(", "), HoldSums::default, |known| known.merge(holds));
    }

    fn add_change(&mut self, tenant: &Tenant, row: &impl Row, comparison: &Comparison, change: Change) {
        let Comparison { policy, before, verdict, .. } = comparison;
        let is_by_missing_default = verdict.rule.is_none() && policy.default.is_none();
        let is_newly_blocked = verdict.outcome == Outcome::Block && *before != Outcome::Block;
        if is_by_missing_default && is_newly_blocked {
            self.changed_by_missing_default += 1;
        }
        let Time(at) = row.at();
        let hour = Time(at - at.rem_euclid(HOUR));
        *self.timeline.entry((hour, change)).or_default() += 1;
        self.groups.add(tenant, row, comparison, change);
    }

    pub fn merge(&mut self, other: Self) {
        for (sum, more) in self.outcomes.as_flattened_mut().iter_mut().zip(other.outcomes.as_flattened()) {
            *sum += more;
        }
        if let Some(times) = other.times {
            self.add_times(times);
        }
        self.unsupported_kinds.extend(other.unsupported_kinds);
        self.undecided_rules.extend(other.undecided_rules);
        merge_into(&mut self.rules, other.rules, |rules, more| {
            for (sums, more) in rules.iter_mut().zip(more) {
                sums.merge(more);
            }
        });
        merge_into(&mut self.not_replayed, other.not_replayed, |sum, more| *sum += more);
        merge_into(&mut self.holds, other.holds, HoldSums::merge);
        self.changed_by_missing_default += other.changed_by_missing_default;
        merge_into(&mut self.timeline, other.timeline, |sum, more| *sum += more);
        self.groups.merge(other.groups);
    }
}

impl RuleSums {
    fn merge(&mut self, other: Self) {
        self.fired += other.fired;
        self.undetermined += other.undetermined;
        self.changed += other.changed;
    }
}

impl HoldSums {
    fn merge(&mut self, other: Self) {
        self.before += other.before;
        self.after += other.after;
    }
}

/// Looks first, so that a name which is in the set already is not allocated again.
fn insert_if_new(names: &mut BTreeSet<String>, name: &str) {
    if !names.contains(name) {
        names.insert(name.to_owned());
    }
}
