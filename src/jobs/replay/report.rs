//! What a replay found, in sums that stay small however long the range.

use super::{
    Candidate,
    assessment::Assessment,
    chain_replay::Rules,
    field_coverage::{FieldCoverage, UnknownField},
    judge::Change,
    sums::Sums,
};
use crate::domain::{
    Tenant,
    decision::{Cause, Outcome},
    event::Seq,
    policy::{
        Policy,
        weakening::{self, Weakening},
    },
    time::{DAY, Time},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// `None` if several versions were used.
    pub policy_hash: Option<String>,
    pub total: u64,
    pub compared: u64,
    pub changed_count: u64,
    pub loosened: u64,
    pub tightened: u64,
    pub rerouted: u64,
    pub not_replayed: NotReplayed,
    pub before: BTreeMap<Outcome, u64>,
    pub after: BTreeMap<Outcome, u64>,
    pub transitions: Vec<Transition>,
    pub rules: Vec<RuleCount>,
    pub unsupported_kinds: BTreeSet<String>,
    pub first_at: Option<Time>,
    pub last_at: Option<Time>,
    /// Loosened first, then the largest first.
    pub groups: Vec<Group>,
    pub approvals: Vec<ApprovalLoad>,
    pub unknown_fields: Vec<UnknownField>,
    /// Changes that come from a `default` that the candidate leaves out.
    pub changed_by_missing_default: u64,
    /// The changes in each hour that had any.
    pub timeline: BTreeMap<Time, BTreeMap<Change, u64>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct NotReplayed {
    pub count: u64,
    pub reasons: BTreeMap<Cause, u64>,
    pub details: Vec<Unreplayed>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unreplayed {
    pub reason: Cause,
    pub rule: Option<String>,
    pub field: Option<String>,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Transition {
    pub from: Outcome,
    pub to: Outcome,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleCount {
    pub id: String,
    pub fired: u64,
    pub undetermined: u64,
    /// The changed decisions that it decides.
    pub changed: u64,
    /// A recorded action close to one that the rule names, if none matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_action: Option<String>,
}

/// Like changes of one action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub change: Change,
    pub from: String,
    pub to: String,
    pub original_rule: Option<String>,
    pub rule: Option<String>,
    pub nuance: Option<String>,
    pub action: String,
    pub count: u64,
    pub agents: BTreeMap<String, u64>,
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    pub tenant: Tenant,
    pub seq: Seq,
    pub at: Time,
    pub agent: String,
    /// The start of `args`, if the candidate reads them.
    pub args: Option<String>,
}

/// The holds that go to one set of approvers.
#[derive(Clone, Debug, Serialize)]
pub struct ApprovalLoad {
    pub approvers: String,
    pub before: u64,
    pub after: u64,
    pub before_per_day: f64,
    pub after_per_day: f64,
}

#[derive(Default)]
pub(super) struct Builder {
    pub field_coverage: Arc<FieldCoverage>,
    pub sums: Sums,
    is_recorded: bool,
    policies: Vec<Arc<Policy>>,
    /// The hashes of each candidate and of a policy that it was compared with.
    compared: BTreeSet<(String, String)>,
    weakenings: Vec<Weakening>,
}

impl Builder {
    pub fn new(candidate: &Candidate) -> Self {
        let mut builder = Self::default();
        if let Candidate::Policy(policy) = candidate {
            builder.begin(&Rules::candidate(policy.clone()));
        }
        builder
    }

    pub fn begin(&mut self, rules: &Rules) {
        self.is_recorded = rules.is_recorded;
        for policy in &rules.policies {
            if self.policies.iter().all(|known| known.hash != policy.hash) {
                self.policies.push(policy.clone());
            }
            if let Some(against) = &rules.against
                && self.compared.insert((policy.hash.clone(), against.hash.clone()))
            {
                let mut found = weakening::between(against, policy);
                found.retain(|weakening| !self.weakenings.contains(weakening));
                self.weakenings.extend(found);
            }
        }
    }

    pub fn assess(mut self) -> Assessment {
        let undecided = std::mem::take(&mut self.sums.undecided);
        let weakenings = std::mem::take(&mut self.weakenings);
        let against = self.compared.iter().map(|(_, against)| against.clone()).collect();
        Assessment::new(self.finish(), &undecided, against, weakenings)
    }

    fn finish(mut self) -> Report {
        let (groups, (first_at, last_at), sums) = (self.sums.take_groups(), self.sums.times.unzip(), self.sums);
        let mut report = Report {
            groups,
            first_at,
            last_at,
            unsupported_kinds: sums.unsupported,
            changed_by_missing_default: sums.changed_by_missing_default,
            ..Report::default()
        };
        for ((hour, change), count) in sums.timeline {
            report.timeline.entry(hour).or_default().insert(change, count);
        }
        for (from, to) in Outcome::ALL.iter().flat_map(|from| Outcome::ALL.iter().map(move |to| (*from, *to))) {
            let count = sums.outcomes[from as usize][to as usize];
            *report.before.entry(from).or_default() += count;
            *report.after.entry(to).or_default() += count;
            report.compared += count;
            report.transitions.extend((from != to && count > 0).then_some(Transition { from, to, count }));
        }
        for ((reason, rule, field), count) in sums.unreplayed {
            report.not_replayed.count += count;
            *report.not_replayed.reasons.entry(reason).or_default() += count;
            report.not_replayed.details.push(Unreplayed { reason, rule, field, count });
        }
        let changed =
            |change| report.groups.iter().filter(|group| group.change == change).map(|group| group.count).sum();
        [report.loosened, report.tightened, report.rerouted] =
            [Change::Loosened, Change::Tightened, Change::Rerouted].map(changed);
        report.changed_count = report.loosened + report.tightened + report.rerouted;
        report.total = report.compared + report.not_replayed.count;
        let mut places = BTreeMap::new();
        let counts =
            |policy: &Policy| sums.rules.get(&policy.hash).into_iter().flatten().chain(std::iter::repeat(&[0; 3]));
        for (rule, [fired, undetermined, changed]) in
            self.policies.iter().flat_map(|policy| policy.rules.iter().zip(counts(policy)))
        {
            let place = *places.entry(&rule.id).or_insert_with(|| {
                let nearest_action = if *fired == 0 { self.field_coverage.nearest_action(rule) } else { None };
                report.rules.push(RuleCount {
                    id: rule.id.clone(),
                    fired: 0,
                    undetermined: 0,
                    changed: 0,
                    nearest_action,
                });
                report.rules.len() - 1
            });
            let count = &mut report.rules[place];
            (count.fired, count.undetermined, count.changed) =
                (count.fired + fired, count.undetermined + undetermined, count.changed + changed);
        }
        let days = report
            .first_at
            .zip(report.last_at)
            .map_or(1.0, |(first, last)| ((last.0 - first.0) as f64 / DAY as f64).max(1.0));
        let per_day = |count: u64| (count as f64 / days * 10.0).round() / 10.0;
        let load = |(approvers, [before, after]): (String, [u64; 2])| {
            let approvers = if approvers.is_empty() { "anyone".to_owned() } else { approvers };
            ApprovalLoad { approvers, before, after, before_per_day: per_day(before), after_per_day: per_day(after) }
        };
        report.approvals = sums.approvals.into_iter().map(load).collect();
        report.unknown_fields = if self.is_recorded { Vec::new() } else { self.field_coverage.unknown_fields() };
        report.policy_hash = if let [only] = &self.policies[..] { Some(only.hash.clone()) } else { None };
        report
    }
}
