//! What a replay found, in sums that stay small however long the range.

use super::{
    Candidate,
    judge::{Change, Comparison, Judgement},
    lane::Rules,
    survey::{Survey, UnknownField},
};
use crate::domain::{
    Tenant,
    decision::{Cause, Outcome},
    event::{Column, Row, Seq},
    policy::Policy,
    text,
    time::{DAY, HOUR, Time},
};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

const GROUPS_MAX: usize = 5000;
const AGENTS_MAX: usize = 200;
const EXAMPLES_MAX: usize = 3;
/// Stands for the actions or agents past those limits.
const OTHERS: &str = "(others)";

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
#[derive(Clone, Debug, Serialize)]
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

#[derive(Clone, Debug, Serialize)]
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
    pub survey: Arc<Survey>,
    report: Report,
    is_recorded: bool,
    /// For each policy, how often each rule fired, was undetermined, and decided a change.
    policies: Vec<(Arc<Policy>, Vec<[u64; 3]>)>,
    outcomes: [[u64; 4]; 4],
    groups: BTreeMap<String, Group>,
    unreplayed: BTreeMap<(Cause, Option<String>, Option<String>), u64>,
    approvals: BTreeMap<String, [u64; 2]>,
    key: String,
}

/// Adds to a count without making its key anew each time.
fn slot<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key).expect("it was just put there")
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
            if !self.policies.iter().any(|(known, _)| Arc::ptr_eq(known, policy)) {
                self.policies.push((policy.clone(), vec![[0; 3]; policy.rules.len()]));
            }
        }
    }

    pub fn add_quiet(&mut self, quiet: [u64; 4], times: Option<(Time, Time)>, unsupported: BTreeSet<String>) {
        quiet.iter().enumerate().for_each(|(outcome, count)| self.outcomes[outcome][outcome] += count);
        if let Some((first, last)) = times {
            self.report.first_at = Some(self.report.first_at.map_or(first, |known| known.min(first)));
            self.report.last_at = self.report.last_at.max(Some(last));
        }
        self.report.unsupported_kinds.extend(unsupported);
    }

    pub fn add(&mut self, tenant: &Tenant, row: &impl Row, judgement: &Judgement) {
        let comparison = match judgement {
            Judgement::Compared(comparison) => comparison,
            Judgement::NotReplayed { cause, rule, field } => {
                return *self
                    .unreplayed
                    .entry((*cause, rule.map(str::to_owned), field.map(str::to_owned)))
                    .or_default() += 1;
            }
        };
        let Comparison { policy, before, verdict, terms, change, .. } = comparison;
        self.outcomes[*before as usize][verdict.outcome as usize] += 1;
        if let Some((_, counts)) = self.policies.iter_mut().find(|(known, _)| std::ptr::eq(&**known, *policy)) {
            let changed = verdict.rule.filter(|_| change.is_some());
            for (column, rules) in
                [&verdict.fired[..], &verdict.undetermined, changed.as_slice()].into_iter().enumerate()
            {
                rules.iter().for_each(|rule| counts[*rule as usize][column] += 1);
            }
        }
        let recorded = (*before == Outcome::RequireApproval && row.enforced()).then(|| row.list(Column::Approvers));
        let replayed = terms.as_ref().filter(|_| comparison.enforced).map(|terms| terms.approvers.clone());
        for (side, mut approvers) in
            [recorded, replayed].into_iter().enumerate().filter_map(|(side, approvers)| Some((side, approvers?)))
        {
            approvers.sort_unstable();
            slot(&mut self.approvals, &approvers.join(", "))[side] += 1;
        }
        if let Some(change) = *change {
            self.report.changed_by_missing_default += u64::from(
                verdict.rule.is_none()
                    && policy.default.is_none()
                    && verdict.outcome == Outcome::Block
                    && *before != Outcome::Block,
            );
            *self
                .report
                .timeline
                .entry(Time(row.at().0 - row.at().0.rem_euclid(HOUR)))
                .or_default()
                .entry(change)
                .or_default() += 1;
            self.add_to_group(tenant, row, comparison, change);
        }
    }

    fn add_to_group(&mut self, tenant: &Tenant, row: &impl Row, comparison: &Comparison, change: Change) {
        let ((from, to), nuance, original_rule) =
            (comparison.sides(row), comparison.nuance(row), row.text(Column::Rule));
        let mut action = row.text(Column::Action).unwrap_or_default();
        self.key.clear();
        for part in [
            from,
            to,
            original_rule.unwrap_or_default(),
            comparison.rule().unwrap_or_default(),
            nuance.as_deref().unwrap_or_default(),
            change.name(),
            action,
        ] {
            self.key.extend([part, "\n"]);
        }
        if self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(&self.key) {
            self.key.truncate(self.key.len() - action.len() - 1);
            action = OTHERS;
        }
        if !self.groups.contains_key(&self.key) {
            let (from, to, action) = (from.to_owned(), to.to_owned(), action.to_owned());
            let (original_rule, rule) = (original_rule.map(str::to_owned), comparison.rule().map(str::to_owned));
            let group = Group {
                change,
                from,
                to,
                original_rule,
                rule,
                nuance,
                action,
                count: 0,
                agents: BTreeMap::new(),
                examples: Vec::new(),
            };
            self.groups.insert(self.key.clone(), group);
        }
        let (Some(group), agent) = (self.groups.get_mut(&self.key), row.text(Column::Agent).unwrap_or_default()) else {
            return;
        };
        group.count += 1;
        let name = if group.agents.len() < AGENTS_MAX || group.agents.contains_key(agent) { agent } else { OTHERS };
        *slot(&mut group.agents, name) += 1;
        if group.examples.len() < EXAMPLES_MAX {
            let args = row.text(Column::Args).map(|args| text::clip(args, 200));
            group.examples.push(Example {
                tenant: tenant.clone(),
                seq: row.seq(),
                at: row.at(),
                agent: agent.to_owned(),
                args,
            });
        }
    }

    pub fn finish(self) -> Report {
        let mut report = self.report;
        for (from, to) in Outcome::ALL.iter().flat_map(|from| Outcome::ALL.iter().map(move |to| (*from, *to))) {
            let count = self.outcomes[from as usize][to as usize];
            *report.before.entry(from).or_default() += count;
            *report.after.entry(to).or_default() += count;
            report.compared += count;
            report.transitions.extend((from != to && count > 0).then_some(Transition { from, to, count }));
        }
        for ((reason, rule, field), count) in self.unreplayed {
            report.not_replayed.count += count;
            *report.not_replayed.reasons.entry(reason).or_default() += count;
            report.not_replayed.details.push(Unreplayed { reason, rule, field, count });
        }
        report.groups = self.groups.into_values().collect();
        report.groups.sort_by_key(|group| (group.change, std::cmp::Reverse(group.count)));
        let changed =
            |change| report.groups.iter().filter(|group| group.change == change).map(|group| group.count).sum();
        [report.loosened, report.tightened, report.rerouted] =
            [Change::Loosened, Change::Tightened, Change::Rerouted].map(changed);
        report.changed_count = report.loosened + report.tightened + report.rerouted;
        report.total = report.compared + report.not_replayed.count;
        let mut places = BTreeMap::new();
        for (rule, [fired, undetermined, changed]) in
            self.policies.iter().flat_map(|(policy, counts)| policy.rules.iter().zip(counts))
        {
            let place = *places.entry(&rule.id).or_insert_with(|| {
                let nearest_action = if *fired == 0 { self.survey.nearest_action(rule) } else { None };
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
        report.approvals = self.approvals.into_iter().map(load).collect();
        report.unknown_fields = if self.is_recorded { Vec::new() } else { self.survey.unknown_fields() };
        report.policy_hash = if let [(only, _)] = &self.policies[..] { Some(only.hash.clone()) } else { None };
        report
    }
}
