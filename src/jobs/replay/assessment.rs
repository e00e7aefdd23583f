//! A report, with what it was compared with and what it cannot show.

use super::{Change, Report};
use crate::domain::{decision::Cause, policy::weakening::Weakening};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Assessment {
    #[serde(flatten)]
    pub report: Report,
    /// The rules that fired on no decision, and could have fired on none that was left undecided.
    pub never_fired: Vec<String>,
    /// The rules that fired on no compared decision, but may have on one whose inputs are lacking.
    pub undecided_rules: Vec<String>,
    /// The hash of the policy whose outcomes are "before", or `current` if tenants differ in it. `None` for the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    /// `None` if the candidate was compared with no policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weakened_rules: Option<Vec<WeakenedRule>>,
    /// The same candidate against the policy in force, beside a comparison with the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against_current: Option<Box<Assessment>>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct WeakenedRule {
    #[serde(flatten)]
    pub weakening: Weakening,
    /// The loosened decisions that this rule decided before, or decides now.
    pub loosened: u64,
}

impl std::ops::Deref for Assessment {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.report
    }
}

impl Assessment {
    pub(super) fn new(
        report: Report,
        undecided: &BTreeSet<String>,
        against: BTreeSet<String>,
        weakenings: Vec<Weakening>,
    ) -> Self {
        let idle = report.rules.iter().filter(|rule| rule.fired == 0).map(|rule| rule.id.clone());
        let (undecided_rules, never_fired) = idle.partition(|id| undecided.contains(id));
        let with_count = |weakening: Weakening| {
            let is_named = |rule: &Option<String>| rule.as_deref().unwrap_or("(default)") == weakening.id;
            let loosened = report.groups.iter().filter(|group| group.change == Change::Loosened);
            let loosened = loosened.filter(|group| is_named(&group.original_rule) || is_named(&group.rule));
            WeakenedRule { loosened: loosened.map(|group| group.count).sum(), weakening }
        };
        let weakened_rules = (!against.is_empty()).then(|| weakenings.into_iter().map(with_count).collect());
        let against = if against.len() > 1 { Some("current".to_owned()) } else { against.into_iter().next() };
        Self { report, never_fired, undecided_rules, against, weakened_rules, against_current: None }
    }

    /// For a bare report, which does not say which rules its undecided decisions reached. Any idle one may be among them.
    pub(crate) fn of_report(report: &Report) -> Self {
        let lacks_inputs = report.not_replayed.reasons.keys().any(|cause| *cause != Cause::Imported);
        let undecided =
            if lacks_inputs { report.rules.iter().map(|rule| rule.id.clone()).collect() } else { BTreeSet::new() };
        Self::new(report.clone(), &undecided, BTreeSet::new(), Vec::new())
    }

    /// Adds the comparison with the policy in force to one with the record.
    pub(super) fn and_against_current(mut self, other: Self) -> Self {
        self.against = None;
        self.weakened_rules = other.weakened_rules.clone();
        self.against_current = Some(Box::new(other));
        self
    }

    /// This assessment, and the one against the policy in force.
    pub(crate) fn comparisons(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.against_current.as_deref())
    }

    pub(crate) fn weakened(&self) -> &[WeakenedRule] {
        self.weakened_rules.as_deref().unwrap_or_default()
    }
}
