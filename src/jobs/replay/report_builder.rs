//! Collects what one comparison finds over all chains, and turns it into a report.

use super::{
    assessment::Assessment,
    candidate::Candidate,
    field_coverage::FieldCoverage,
    policy_set::PolicySet,
    report::{ApprovalLoad, Change, Group, NotReplayed, Report, RuleCount, Transition, Unreplayed},
    sums::{HoldSums, NotReplayedKey, Sums, TimeRange},
};
use crate::domain::{
    decision::Outcome,
    policy::{
        Policy,
        weakening::{self, Weakening},
    },
    time::DAY,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

#[derive(Default)]
pub(super) struct ReportBuilder {
    pub field_coverage: Arc<FieldCoverage>,
    pub sums: Sums,
    /// Whether the candidate is the recorded versions.
    is_recorded: bool,
    /// Every policy that the candidate stood for, in any tenant.
    policies: Vec<Arc<Policy>>,
    /// The pairs of policies that `weakenings` covers.
    compared: BTreeSet<ComparedHashes>,
    weakenings: Vec<Weakening>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ComparedHashes {
    candidate: String,
    against: String,
    /// `against` without its baseline.
    against_own: String,
}

/// Gives one assessment for each candidate. The first `candidate_count` builders hold the candidates' first
/// comparisons. Any further builders compare the same candidates with the policy in force.
pub(super) fn assess_all(builders: Vec<ReportBuilder>, candidate_count: usize) -> Vec<Assessment> {
    let mut assessments: Vec<_> = builders.into_iter().map(ReportBuilder::assess).collect();
    let against_current = assessments.split_off(candidate_count);
    for (first, second) in assessments.iter_mut().zip(against_current) {
        first.set_against_current(second);
    }
    assessments
}

impl ReportBuilder {
    pub fn new(candidate: &Candidate) -> Self {
        let mut builder = Self::default();
        // A fixed policy's rules are listed in the report even if no chain is replayed.
        if let Candidate::Policy(policy) = candidate {
            builder.add_policies(&PolicySet::candidate(policy.clone()));
        }
        builder
    }

    /// Notes the policies that one chain is replayed under, and the rules that they weaken.
    pub fn add_policies(&mut self, set: &PolicySet) {
        self.is_recorded = set.is_recorded;
        for policy in &set.policies {
            if self.policies.iter().all(|known| known.hash != policy.hash) {
                self.policies.push(policy.clone());
            }
            if let Some(against) = &set.against {
                self.add_weakenings(policy, against);
            }
        }
    }

    fn add_weakenings(&mut self, candidate: &Policy, against: &Policy) {
        let hashes = ComparedHashes {
            candidate: candidate.hash.clone(),
            against: against.hash.clone(),
            against_own: against.own().hash.clone(),
        };
        if !self.compared.insert(hashes) {
            return;
        }
        let mut found = weakening::between(against.own(), candidate.own());
        found.extend(weakening::between_baselines(against.baseline(), candidate.baseline()));
        found.retain(|weakening| !self.weakenings.contains(weakening));
        self.weakenings.extend(found);
    }

    fn assess(mut self) -> Assessment {
        let undecided_rules = mem::take(&mut self.sums.undecided_rules);
        let weakenings = mem::take(&mut self.weakenings);
        let against = self.compared.iter().map(|hashes| hashes.against_own.clone()).collect();
        let baseline_hash = only_one(self.policies.iter().filter_map(|policy| Some(&policy.baseline()?.hash)));
        Assessment { baseline_hash, ..Assessment::new(self.into_report(), &undecided_rules, against, weakenings) }
    }

    fn into_report(self) -> Report {
        let mut report = Report { rules: self.rule_counts(), ..Report::default() };
        report.policy_hash = only_one(self.policies.iter().map(|policy| &policy.own().hash));
        if !self.is_recorded {
            report.unknown_fields = self.field_coverage.unknown_fields();
        }

        let sums = self.sums;
        add_outcomes(&mut report, &sums);
        report.not_replayed = not_replayed(sums.not_replayed);
        report.total = report.compared + report.not_replayed.count;
        report.unsupported_kinds = sums.unsupported_kinds;
        report.first_at = sums.times.map(|times| times.first);
        report.last_at = sums.times.map(|times| times.last);
        report.approvals = approval_loads(sums.holds, sums.times);

        report.groups = sums.groups.into_sorted();
        report.loosened = count_changes(&report.groups, Change::Loosened);
        report.tightened = count_changes(&report.groups, Change::Tightened);
        report.rerouted = count_changes(&report.groups, Change::Rerouted);
        report.changed_count = report.loosened + report.tightened + report.rerouted;
        report.changed_by_missing_default = sums.changed_by_missing_default;
        for ((hour, change), count) in sums.timeline {
            report.timeline.entry(hour).or_default().insert(change, count);
        }
        report
    }

    /// Gives one count for each rule id. Rules of different versions that share an id are added together.
    fn rule_counts(&self) -> Vec<RuleCount> {
        let mut counts = Vec::new();
        let mut index_by_id = BTreeMap::new();
        for policy in &self.policies {
            let policy_sums = self.sums.rules.get(&policy.hash).map_or(&[][..], Vec::as_slice);
            for (position, rule) in policy.rules.iter().enumerate() {
                let sums = policy_sums.get(position).copied().unwrap_or_default();
                let index = *index_by_id.entry(&rule.id).or_insert(counts.len());
                if index == counts.len() {
                    let nearest_action = if sums.fired == 0 { self.field_coverage.nearest_action(rule) } else { None };
                    let id = rule.id.clone();
                    counts.push(RuleCount { id, fired: 0, undetermined: 0, changed: 0, nearest_action });
                }
                let count = &mut counts[index];
                count.fired += sums.fired;
                count.undetermined += sums.undetermined;
                count.changed += sums.changed;
            }
        }
        counts
    }
}

/// The hash, if all of these are the same one.
fn only_one<'a>(hashes: impl Iterator<Item = &'a String>) -> Option<String> {
    let mut distinct: BTreeSet<_> = hashes.collect();
    if distinct.len() > 1 { None } else { distinct.pop_first().cloned() }
}

/// Fills in `before`, `after`, `compared` and `transitions`.
fn add_outcomes(report: &mut Report, sums: &Sums) {
    for &from in Outcome::ALL {
        for &to in Outcome::ALL {
            let count = sums.outcomes[from as usize][to as usize];
            *report.before.entry(from).or_default() += count;
            *report.after.entry(to).or_default() += count;
            report.compared += count;
            if from != to && count > 0 {
                report.transitions.push(Transition { from, to, count });
            }
        }
    }
}

fn not_replayed(counts: BTreeMap<NotReplayedKey, u64>) -> NotReplayed {
    let mut all = NotReplayed::default();
    for (NotReplayedKey { cause, rule, field }, count) in counts {
        all.count += count;
        *all.reasons.entry(cause).or_default() += count;
        all.details.push(Unreplayed { reason: cause, rule, field, count });
    }
    all
}

fn count_changes(groups: &[Group], change: Change) -> u64 {
    groups.iter().filter(|group| group.change == change).map(|group| group.count).sum()
}

fn approval_loads(holds: BTreeMap<String, HoldSums>, times: Option<TimeRange>) -> Vec<ApprovalLoad> {
    let span_millis = times.map_or(0, |times| times.last.0 - times.first.0);
    // A shorter range counts as one day, so that a burst of holds is not scaled up.
    let days = (span_millis as f64 / DAY as f64).max(1.0);
    let per_day = |count: u64| round_to_tenths(count as f64 / days);

    let mut loads = Vec::new();
    for (approvers, HoldSums { before, after }) in holds {
        loads.push(ApprovalLoad {
            approvers: if approvers.is_empty() { "anyone".to_owned() } else { approvers },
            before,
            after,
            before_per_day: per_day(before),
            after_per_day: per_day(after),
        });
    }
    loads
}

fn round_to_tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
