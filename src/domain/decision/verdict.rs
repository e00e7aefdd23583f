//! The verdict: combines the truths of the rules into an outcome, and writes that into an event.

use crate::domain::{
    event::{Event, Kind, Row},
    policy::{
        Policy, Rule,
        outcome::Outcome,
        risk,
        route::{self, Route},
        rule::DEFAULT_EXPIRY,
        score::Score,
        truth::Tri,
    },
    time::Span,
    view::Details,
};

/// The version of the semantics, which each decision records. Raise it whenever an existing policy could decide an
/// action differently than before.
pub const ENGINE: i64 = 1;

/// An outcome and the rules behind it. Each rule is given by its index in the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The rule that decided, or `None` if the policy's default did.
    pub rule: Option<u32>,
    /// The rules that fired, including those that only observe.
    pub fired: Vec<u32>,
    /// The undetermined rules that were able to affect the outcome.
    pub undetermined: Vec<u32>,
}

/// What a held action needs in order to be granted.
#[derive(Debug, PartialEq)]
pub struct Terms<'a> {
    pub approvers: Vec<&'a str>,
    pub quorum: i64,
    pub expires: Span,
    pub category: Option<&'a str>,
}

impl<'a> Terms<'a> {
    /// Adds the rule's approvers, and raises the quorum to the rule's.
    fn merge(&mut self, rule: &'a Rule) {
        self.quorum = self.quorum.max(rule.quorum);
        for approver in &rule.approvers {
            if !self.approvers.contains(&approver.as_str()) {
                self.approvers.push(approver);
            }
        }
    }
}

impl Verdict {
    /// Chooses the outcome. `truths` gives the index and the truth of each rule, in file order.
    pub fn combine(policy: &Policy, truths: impl Iterator<Item = (u32, Tri)>) -> Self {
        let mut verdict =
            Self { outcome: policy.default_outcome(), rule: None, fired: Vec::new(), undetermined: Vec::new() };
        for (index, truth) in truths {
            let rule = policy.rule(index);
            if truth == Tri::True {
                verdict.fired.push(index);
            }
            let is_past_first_match = policy.first_match && verdict.rule.is_some();
            if rule.observe || is_past_first_match {
                continue;
            }
            if truth == Tri::Undetermined {
                verdict.undetermined.push(index);
            } else if truth == Tri::True && (verdict.rule.is_none() || rule.outcome > verdict.outcome) {
                verdict.outcome = rule.outcome;
                verdict.rule = Some(index);
            }
        }
        verdict.tighten_by_undetermined(policy);
        verdict
    }

    /// Lets an undetermined rule decide if it is stricter. Such a rule never makes the verdict more permissive.
    #[inline]
    fn tighten_by_undetermined(&mut self, policy: &Policy) {
        for &index in &self.undetermined {
            let outcome = policy.rule(index).outcome;
            // Anyone may approve a hold that comes from the default, so a rule's own hold is the stricter of the two.
            let replaces_default_hold =
                outcome == Outcome::RequireApproval && outcome == self.outcome && self.rule.is_none();
            if outcome > self.outcome || replaces_default_hold {
                self.outcome = outcome;
                self.rule = Some(index);
            }
        }
    }

    /// The terms of the hold, for a verdict whose outcome is `require_approval`.
    pub fn terms<'a>(&self, policy: &'a Policy) -> Terms<'a> {
        let mut terms = Terms { approvers: Vec::new(), quorum: 1, expires: DEFAULT_EXPIRY, category: None };
        if let Some(index) = self.rule {
            let deciding = policy.rule(index);
            terms.expires = deciding.expires;
            terms.category = deciding.category.as_deref();
            terms.merge(deciding);
        }
        if policy.merge_approvers {
            for &index in self.fired.iter().chain(&self.undetermined) {
                let rule = policy.rule(index);
                if !rule.observe && rule.outcome == Outcome::RequireApproval {
                    terms.merge(rule);
                }
            }
        }
        terms
    }

    /// Writes the decision into a draft event. The draft's `at` must be set, because a hold's expiry counts from it.
    pub fn record(&self, policy: &Policy, score: Score, event: &mut Event) {
        self.record_rule_ids(policy, event);
        event.risk_score = Some(score.least.into());
        event.risk_level = Some(risk::level(score.least).to_owned());
        event.policy_hash = Some(policy.hash.clone());
        event.engine = Some(ENGINE);
        let urgent = event.is_urgent();
        if Row::kind(event) == Some(Kind::Escalation) {
            let (route, reason) = routing(policy, event.category.as_deref(), urgent);
            event.outcome = Some(Outcome::Allow);
            event.enforced = Some(true);
            event.route = Some(route.to_string());
            event.reason = Some(reason.to_owned());
            return;
        }
        self.record_outcome(policy, event);
        if self.outcome == Outcome::RequireApproval {
            let terms = self.terms(policy);
            let (route, _reason) = routing(policy, terms.category, urgent);
            event.route = Some(route.to_string());
            event.category = terms.category.map(str::to_owned);
            event.approvers = Some(terms.approvers.into_iter().map(str::to_owned).collect());
            event.quorum = Some(terms.quorum);
            event.expires_at = Some(event.at.plus(terms.expires.0));
        }
    }

    fn record_rule_ids(&self, policy: &Policy, event: &mut Event) {
        let mut matched = Vec::new();
        let mut signals = Vec::new();
        for &index in &self.fired {
            let rule = policy.rule(index);
            if rule.observe {
                signals.push(rule.id.clone());
            } else {
                matched.push(rule.id.clone());
            }
        }
        event.matched = Some(matched);
        event.signals = Some(signals);
        event.undetermined = Some(self.undetermined.iter().map(|&index| policy.rule(index).id.clone()).collect());
    }

    fn record_outcome(&self, policy: &Policy, event: &mut Event) {
        event.outcome = Some(self.outcome);
        event.enforced = Some(policy.enforced);
        match self.rule {
            Some(index) => {
                let rule = policy.rule(index);
                event.rule = Some(rule.id.clone());
                event.reason = rule.reason.clone();
            }
            None => {
                event.rule = None;
                event.reason = Some("no_rule_fired".to_owned());
            }
        }
    }
}

/// The route of a hold or an escalation under `policy`, and a word that names the reason for it.
pub fn routing(policy: &Policy, category: Option<&str>, urgent: bool) -> (Route, &'static str) {
    route::choose(&policy.escalate_always, category, urgent)
}
