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
        let mut chosen = verdict_with_raised(policy, truths, None);
        // The outcome is a maximum over the rules. If no single rule can change it, several together cannot either.
        for &(rule, truth) in truths {
            let Some(cause) = truth.cause else { continue };
            let other = verdict_with_raised(policy, truths, Some(rule));
            if other.outcome != chosen.outcome {
                return Self::Differ { rule, cause, field: truth.field };
            }
            if let Some(recorded) = recorded
                && let Some(deciding) = other.rule
                && policy.rule(deciding).id == recorded
            {
                chosen = other;
            }
        }
        Self::Agree(chosen)
    }
}

/// The verdict if the rule `raised` has its highest possible truth, and every other rule its lowest.
fn verdict_with_raised(policy: &Policy, truths: &[(u32, Truth)], raised: Option<u32>) -> Verdict {
    let assumed = truths.iter().map(|&(rule, truth)| {
        let value = if raised == Some(rule) { truth.most } else { truth.least };
        (rule, value)
    });
    Verdict::combine(policy, assumed)
}
