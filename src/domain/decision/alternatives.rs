//! Tells whether the values that a record lacks could change its outcome.

use super::verdict::Verdict;
use crate::domain::policy::{
    Policy,
    truth::{Cause, Tri, Truth},
};

/// The verdicts that an incomplete record allows.
pub enum Alternatives {
    /// Every possible verdict has the same outcome as this one.
    Agree(Verdict),
    /// The outcome depends on `rule`, which needs `field`, which cannot be read because of `cause`.
    Differ { rule: u32, cause: Cause, field: u32 },
}

impl Alternatives {
    /// `truths` comes from `resolve`, and `recorded` is the id of the rule that decided at the time.
    ///
    /// If the verdicts agree and one of them is decided by the recorded rule, that one is chosen. Replay then reports
    /// no change of rule or route that the record does not prove.
    pub fn of(policy: &Policy, truths: &[(u32, Truth)], recorded: Option<&str>) -> Self {
        let mut chosen = verdict_with(policy, truths, &[]);
        // The outcome is a maximum over the rules. If no single rule can change it, several together cannot either.
        let possibilities = truths
            .iter()
            .flat_map(|&(rule, truth)| other_values(policy, rule, truth).map(move |value| (rule, truth, value)));
        for (rule, truth, value) in possibilities {
            let Some(cause) = truth.cause else { continue };
            let other = verdict_with(policy, truths, &[(rule, value)]);
            if other.strictness(policy) != chosen.strictness(policy) {
                return Self::Differ { rule, cause, field: truth.field };
            }
            if let Some(recorded) = recorded
                && let Some(deciding) = other.rule
                && policy.rule(deciding).id == recorded
            {
                chosen = other;
            }
        }
        Self::by_pair_of_exceptions(policy, truths, &chosen).unwrap_or(Self::Agree(chosen))
    }

    /// Under first-match, a rule that fires can lower its part's outcome. If both parts of a policy work so, two such
    /// rules can lower the outcome together, though neither can alone.
    fn by_pair_of_exceptions(policy: &Policy, truths: &[(u32, Truth)], chosen: &Verdict) -> Option<Self> {
        if !policy.first_match || !policy.baseline()?.first_match {
            return None;
        }
        let unknown = truths.iter().filter(|(_, truth)| truth.cause.is_some());
        let (of_baseline, of_tenant): (Vec<&(u32, Truth)>, Vec<_>) =
            unknown.partition(|(rule, _)| policy.is_baseline_rule(*rule));
        for &&(rule, truth) in &of_tenant {
            for &&(baseline_rule, baseline_truth) in &of_baseline {
                let other = verdict_with(policy, truths, &[(rule, truth.most), (baseline_rule, baseline_truth.most)]);
                if other.strictness(policy) != chosen.strictness(policy) {
                    return Some(Self::Differ { rule, cause: truth.cause?, field: truth.field });
                }
            }
        }
        None
    }
}

/// The value of a rule that gives the loosest outcome. A rule's `undetermined` may be stricter than its `outcome`.
fn loosest_value(policy: &Policy, rule: u32, truth: Truth) -> Tri {
    let doubt_is_stricter =
        truth.least == Tri::Undetermined && policy.outcome_in_doubt(rule) > policy.rule(rule).outcome;
    if doubt_is_stricter { truth.most } else { truth.least }
}

/// The other values that a rule may have. Undetermined lies between false and true unless it has its own outcome.
fn other_values(policy: &Policy, rule: u32, truth: Truth) -> impl Iterator<Item = Tri> {
    let loosest = loosest_value(policy, rule, truth);
    let has_own_outcome = policy.outcome_in_doubt(rule) != policy.rule(rule).outcome;
    let is_possible =
        move |value: &Tri| *value == truth.most || (has_own_outcome && (truth.least..=truth.most).contains(value));
    [Tri::Undetermined, Tri::True].into_iter().filter(is_possible).filter(move |value| *value != loosest)
}

/// The verdict if the rules in `assumed` have those values, and every other rule its loosest.
fn verdict_with(policy: &Policy, truths: &[(u32, Truth)], assumed: &[(u32, Tri)]) -> Verdict {
    let values = truths.iter().map(|&(rule, truth)| {
        let value = assumed.iter().find(|(assumed_rule, _)| *assumed_rule == rule);
        value.copied().unwrap_or_else(|| (rule, loosest_value(policy, rule, truth)))
    });
    Verdict::combine(policy, values)
}
