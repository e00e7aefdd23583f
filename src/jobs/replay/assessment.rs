//! A report, extended with what the candidate was compared with and which rules it weakens or never fires.

use super::report::{Change, Report};
use crate::domain::{decision::Cause, policy::weakening::Weakening};
use serde::Serialize;
use std::{collections::BTreeSet, iter, ops::Deref};

/// The id by which a `Weakening` names the policy's default outcome.
const DEFAULT_ID: &str = "(default)";

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Assessment {
    #[serde(flatten)]
    pub report: Report,
    /// The baseline that the candidate was tried under. `None` if there was none, or several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_hash: Option<String>,
    /// The rules that fired on no decision, and could have fired on none that was left undecided.
    pub never_fired: Vec<String>,
    /// The rules that fired on no compared decision, but may have on a decision whose inputs are lacking.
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

impl Deref for Assessment {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.report
    }
}

impl Assessment {
    /// `undecided` holds the rules that may have fired uncounted. `against_hashes` holds the hash of each policy that
    /// the candidate was compared with.
    pub(super) fn new(
        report: Report,
        undecided: &BTreeSet<String>,
        mut against_hashes: BTreeSet<String>,
        weakenings: Vec<Weakening>,
    ) -> Self {
        let unfired = report.rules.iter().filter(|rule| rule.fired == 0).map(|rule| rule.id.clone());
        let (undecided_rules, never_fired) = unfired.partition(|id| undecided.contains(id));
        let weakened_rules = if against_hashes.is_empty() {
            None
        } else {
            Some(weakenings.into_iter().map(|weakening| WeakenedRule::new(weakening, &report)).collect())
        };
        let against = if against_hashes.len() > 1 { Some("current".to_owned()) } else { against_hashes.pop_first() };
        Self {
            report,
            baseline_hash: None,
            never_fired,
            undecided_rules,
            against,
            weakened_rules,
            against_current: None,
        }
    }

    /// Assesses a bare report. A report does not say which rules its not replayed decisions reached, so if any of
    /// those lacked inputs, every rule that did not fire is taken to be undecided.
    pub(crate) fn of_report(report: &Report) -> Self {
        let lacks_inputs = report.not_replayed.reasons.keys().any(|cause| *cause != Cause::Imported);
        let undecided =
            if lacks_inputs { report.rules.iter().map(|rule| rule.id.clone()).collect() } else { BTreeSet::new() };
        Self::new(report.clone(), &undecided, BTreeSet::new(), Vec::new())
    }

    /// Attaches the comparison with the policy in force to this comparison with the record.
    pub(super) fn set_against_current(&mut self, against_current: Self) {
        self.against = None;
        self.weakened_rules = against_current.weakened_rules.clone();
        self.against_current = Some(Box::new(against_current));
    }

    /// This assessment, and then the one against the policy in force if there is one.
    pub(crate) fn comparisons(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.against_current.as_deref())
    }

    pub(crate) fn weakened(&self) -> &[WeakenedRule] {
        self.weakened_rules.as_deref().unwrap_or_default()
    }
}

impl WeakenedRule {
    fn new(weakening: Weakening, report: &Report) -> Self {
        let is_this_rule = |rule: &Option<String>| rule.as_deref().unwrap_or(DEFAULT_ID) == weakening.id;
        let mut loosened = 0;
        for group in &report.groups {
            if group.change == Change::Loosened && (is_this_rule(&group.original_rule) || is_this_rule(&group.rule)) {
                loosened += group.count;
            }
        }
        Self { weakening, loosened }
    }
}
