//! Combining rules into an outcome, and routing what needs a person.

use super::{ENGINE, Outcome, Score, Tri};
use crate::domain::{
    event::{Event, Kind, Row},
    named_enum,
    policy::{Policy, risk},
    time::{DAY, Span},
    view::Details,
};

pub const DEFAULT_EXPIRY: Span = Span(DAY);

/// No policy can send these to the digest.
const PROTECTED: [&str; 3] = ["security", "license", "cla"];

named_enum! { Route, "route" { Immediate = "email-immediate", Digest = "digest" } }

/// Rules are given by their index in the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// `None` if the default decided.
    pub rule: Option<u32>,
    /// Advisory rules too.
    pub fired: Vec<u32>,
    pub undetermined: Vec<u32>,
}

/// What a held action needs.
#[derive(Debug, PartialEq)]
pub struct Terms<'a> {
    pub approvers: Vec<&'a str>,
    pub quorum: i64,
    pub expires: Span,
    pub category: Option<&'a str>,
}

impl Verdict {
    /// `truths` is in file order.
    pub fn combine(policy: &Policy, truths: impl Iterator<Item = (u32, Tri)>) -> Self {
        let mut verdict =
            Self { outcome: policy.default_outcome(), rule: None, fired: Vec::new(), undetermined: Vec::new() };
        for (index, truth) in truths {
            let rule = policy.rule(index);
            if truth == Tri::True {
                verdict.fired.push(index);
            }
            match truth {
                _ if rule.observe || (policy.first_match && verdict.rule.is_some()) => {}
                Tri::True if verdict.rule.is_none() || rule.outcome > verdict.outcome => {
                    (verdict.outcome, verdict.rule) = (rule.outcome, Some(index));
                }
                Tri::Undetermined => verdict.undetermined.push(index),
                _ => {}
            }
        }
        for &index in &verdict.undetermined {
            let outcome = policy.rule(index).outcome;
            // A default hold can be approved by anyone, which is looser than a rule's own terms.
            let has_terms = outcome == Outcome::RequireApproval && outcome == verdict.outcome && verdict.rule.is_none();
            if outcome > verdict.outcome || has_terms {
                (verdict.outcome, verdict.rule) = (outcome, Some(index));
            }
        }
        verdict
    }

    pub fn terms<'a>(&self, policy: &'a Policy) -> Terms<'a> {
        let deciding = self.rule.map(|index| policy.rule(index));
        let others = self.fired.iter().chain(&self.undetermined).map(|index| policy.rule(*index));
        let others =
            others.filter(|rule| policy.merge_approvers && !rule.observe && rule.outcome == Outcome::RequireApproval);
        let mut terms = Terms {
            approvers: Vec::new(),
            quorum: 1,
            expires: deciding.map_or(DEFAULT_EXPIRY, |rule| rule.expires),
            category: deciding.and_then(|rule| rule.category.as_deref()),
        };
        for rule in deciding.into_iter().chain(others) {
            terms.quorum = terms.quorum.max(rule.quorum);
            for approver in &rule.approvers {
                if !terms.approvers.contains(&&**approver) {
                    terms.approvers.push(approver);
                }
            }
        }
        terms
    }

    /// Writes the decision into a draft whose `at` is set.
    pub fn record(&self, policy: &Policy, score: Score, event: &mut Event) {
        let id = |index: &u32| policy.rule(*index).id.clone();
        let fired =
            |observe: bool| self.fired.iter().filter(|index| policy.rule(**index).observe == observe).map(id).collect();
        (event.matched, event.signals) = (Some(fired(false)), Some(fired(true)));
        event.undetermined = Some(self.undetermined.iter().map(id).collect());
        (event.risk_score, event.risk_level) = (Some(score.least.into()), Some(risk::level(score.least).to_owned()));
        (event.policy_hash, event.engine) = (Some(policy.hash.clone()), Some(ENGINE));
        let urgent = event.is_urgent();
        if Row::kind(event) == Some(Kind::Escalation) {
            let (route, why) = routing(policy, event.category.as_deref(), urgent);
            (event.outcome, event.enforced) = (Some(Outcome::Allow), Some(true));
            (event.route, event.reason) = (Some(route.to_string()), Some(why.to_owned()));
            return;
        }
        (event.outcome, event.enforced) = (Some(self.outcome), Some(policy.enforced));
        event.rule = self.rule.as_ref().map(id);
        event.reason =
            self.rule.map_or_else(|| Some("no_rule_fired".to_owned()), |index| policy.rule(index).reason.clone());
        if self.outcome == Outcome::RequireApproval {
            let terms = self.terms(policy);
            event.route = Some(routing(policy, terms.category, urgent).0.to_string());
            event.category = terms.category.map(str::to_owned);
            event.approvers = Some(terms.approvers.into_iter().map(str::to_owned).collect());
            (event.quorum, event.expires_at) = (Some(terms.quorum), Some(event.at.plus(terms.expires.0)));
        }
    }
}

/// The route, and a word for why.
pub fn routing(policy: &Policy, category: Option<&str>, urgent: bool) -> (Route, &'static str) {
    let is = |listed: &str| category.is_some_and(|category| category.eq_ignore_ascii_case(listed));
    if PROTECTED.into_iter().any(is) {
        (Route::Immediate, "protected_category")
    } else if urgent {
        (Route::Immediate, "agent_requested")
    } else if policy.escalate_always.iter().any(|listed| is(listed)) {
        (Route::Immediate, "always_escalate")
    } else {
        (Route::Digest, "routine")
    }
}
