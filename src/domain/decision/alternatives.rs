//! Tells whether the values that a record lacks could change its outcome.

use super::verdict::Verdict;
use crate::domain::policy::{
    Policy,
    truth::{Cause, Truth},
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
        let mut chosen = verdict_with_raised(policy, truths, &[]);
        // The outcome is a maximum over the rules. If no single rule can change it, several together cannot either.
        for &(rule, truth) in truths {
            let Some(cause) = truth.cause else { continue };
            let other = verdict_with_raised(policy, truths, &[rule]);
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
            for &&(baseline_rule, _) in &of_baseline {
                let other = verdict_with_raised(policy, truths, &[rule, baseline_rule]);
                if other.strictness(policy) != chosen.strictness(policy) {
                    return Some(Self::Differ { rule, cause: truth.cause?, field: truth.field });
                }
            }
        }
        None
    }
}

/// The verdict if the rules in `raised` have their highest possible truth, and every other rule its lowest.
fn verdict_with_raised(policy: &Policy, truths: &[(u32, Truth)], raised: &[u32]) -> Verdict {
    let assumed = truths.iter().map(|&(rule, truth)| {
        let value = if raised.contains(&rule) { truth.most } else { truth.least };
        (rule, value)
    });
    Verdict::combine(policy, assumed)
}
