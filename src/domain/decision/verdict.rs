//! The verdict: combines the truths of the rules into an outcome, and writes that into an event.

use super::evaluate::reader_of_rule;
use crate::domain::{
    approval::Requirement,
    event::{Event, Kind, Row},
    policy::{
        Policy, Rule,
        engine::{ENGINE, FIRST_ENGINE},
        outcome::Outcome,
        risk,
        route::{self, Route},
        rule::DEFAULT_EXPIRY,
        score::Score,
        truth::Tri,
    },
    time::Span,
    view::{Details, Note},
};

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
        self.add(rule.approvers.iter().map(String::as_str), rule.quorum);
    }

    fn add(&mut self, approvers: impl IntoIterator<Item = &'a str>, quorum: i64) {
        self.quorum = self.quorum.max(quorum);
        for approver in approvers {
            if !self.approvers.contains(&approver) {
                self.approvers.push(approver);
            }
        }
    }

    fn requirement(&self) -> Requirement {
        Requirement { approvers: self.approvers.iter().map(ToString::to_string).collect(), quorum: self.quorum }
    }
}

impl Verdict {
    /// Chooses the outcome. `truths` gives the index and the truth of each rule, in file order.
    pub fn combine(policy: &Policy, truths: impl Iterator<Item = (u32, Tri)>) -> Self {
        let Some(baseline) = policy.baseline() else {
            return Self::of_part(policy, policy, policy.default_outcome(), truths);
        };
        let (baseline_truths, own_truths): (Vec<_>, Vec<_>) =
            truths.partition(|(rule, _)| policy.is_baseline_rule(*rule));
        let mut verdict = Self::of_part(policy, policy.own(), policy.default_outcome(), own_truths.into_iter());
        let by_baseline = Self::of_part(policy, baseline, Outcome::Allow, baseline_truths.into_iter());
        // Of two equal outcomes the baseline's counts, since no change to the tenant's policy would lift it.
        if by_baseline.outcome > Outcome::Allow && by_baseline.strictness(policy) >= verdict.strictness(policy) {
            verdict.outcome = by_baseline.outcome;
            verdict.rule = by_baseline.rule;
        }
        verdict.fired.extend(by_baseline.fired);
        verdict.undetermined.extend(by_baseline.undetermined);
        verdict
    }

    /// A block that no rule made, as by a stop.
    pub(crate) fn blocked() -> Self {
        Self { outcome: Outcome::Block, rule: None, fired: Vec::new(), undetermined: Vec::new() }
    }

    /// The rule that decided, if it did so by being undetermined.
    pub(crate) fn undetermined_rule(&self) -> Option<u32> {
        self.rule.filter(|rule| self.undetermined.contains(rule))
    }

    /// False if the policy that decided only observes.
    pub(crate) fn is_enforced(&self, policy: &Policy) -> bool {
        match self.rule {
            Some(rule) => policy.part_of_rule(rule).enforced,
            None => policy.enforced,
        }
    }

    /// Orders verdicts. One that stops the action is stricter than any that is only observed.
    pub(super) fn strictness(&self, policy: &Policy) -> (bool, Outcome) {
        let stops_action = !self.outcome.goes_ahead(self.is_enforced(policy));
        (stops_action, self.outcome)
    }

    /// The verdict of one part of `policy`, from the truths of that part's rules.
    fn of_part(policy: &Policy, part: &Policy, default: Outcome, truths: impl Iterator<Item = (u32, Tri)>) -> Self {
        let mut verdict = Self { outcome: default, rule: None, fired: Vec::new(), undetermined: Vec::new() };
        for (index, truth) in truths {
            let rule = policy.rule(index);
            if truth == Tri::True {
                verdict.fired.push(index);
            }
            let is_past_first_match = part.first_match && verdict.rule.is_some();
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
            let outcome = policy.outcome_in_doubt(index);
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
    ///
    /// If the baseline and the tenant's policy both hold the action, these are the approvers of both, the higher quorum
    /// and the sooner expiry.
    pub fn terms<'a>(&self, policy: &'a Policy) -> Terms<'a> {
        let mut terms = self.terms_of_deciding_part(policy);
        if let Some(own_terms) = self.terms_of_overruled_hold(policy) {
            terms.add(own_terms.approvers, own_terms.quorum);
            terms.expires = Span(terms.expires.0.min(own_terms.expires.0));
        }
        terms
    }

    /// What the baseline and the tenant's policy each need, if both hold the action. Otherwise the list is empty.
    pub(crate) fn requirements(&self, policy: &Policy) -> Vec<Requirement> {
        let Some(own_terms) = self.terms_of_overruled_hold(policy) else { return Vec::new() };
        vec![self.terms_of_deciding_part(policy).requirement(), own_terms.requirement()]
    }

    /// What the baseline needs, if it holds the action and is enforced.
    pub(crate) fn baseline_requirement(&self, policy: &Policy) -> Option<Requirement> {
        let is_required = self.is_held_by_baseline(policy) && self.is_enforced(policy);
        is_required.then(|| self.terms_of_deciding_part(policy).requirement())
    }

    fn is_held_by_baseline(&self, policy: &Policy) -> bool {
        self.outcome == Outcome::RequireApproval && self.rule.is_some_and(|rule| policy.is_baseline_rule(rule))
    }

    /// The terms of the tenant's own enforced hold, if the baseline's hold decided.
    fn terms_of_overruled_hold<'a>(&self, policy: &'a Policy) -> Option<Terms<'a>> {
        if !self.is_held_by_baseline(policy) || !policy.enforced {
            return None;
        }
        let fired = self.fired.iter().map(|rule| (*rule, Tri::True));
        let undetermined = self.undetermined.iter().map(|rule| (*rule, Tri::Undetermined));
        let mut truths: Vec<_> =
            fired.chain(undetermined).filter(|(rule, _)| !policy.is_baseline_rule(*rule)).collect();
        truths.sort_by_key(|(rule, _)| *rule);
        let own = Self::of_part(policy, policy.own(), policy.default_outcome(), truths.into_iter());
        (own.outcome == Outcome::RequireApproval).then(|| own.terms_of_deciding_part(policy))
    }

    fn terms_of_deciding_part<'a>(&self, policy: &'a Policy) -> Terms<'a> {
        let part = self.rule.map_or(policy.own(), |rule| policy.part_of_rule(rule));
        let is_by_baseline = self.rule.is_some_and(|rule| policy.is_baseline_rule(rule));
        let mut terms = Terms { approvers: Vec::new(), quorum: 1, expires: DEFAULT_EXPIRY, category: None };
        if let Some(index) = self.rule {
            let deciding = policy.rule(index);
            terms.expires = deciding.expires;
            terms.category = deciding.category.as_deref();
            terms.merge(deciding);
        }
        if part.merge_approvers {
            for &index in self.fired.iter().chain(&self.undetermined) {
                let rule = policy.rule(index);
                let is_of_same_part = policy.is_baseline_rule(index) == is_by_baseline;
                let outcome =
                    if self.undetermined.contains(&index) { policy.outcome_in_doubt(index) } else { rule.outcome };
                if is_of_same_part && !rule.observe && outcome == Outcome::RequireApproval {
                    terms.merge(rule);
                }
            }
        }
        terms
    }

    /// Writes the decision into a draft event. The draft's `at` must be set, because a hold's expiry counts from it.
    pub fn record(&self, policy: &Policy, score: Score, event: &mut Event) {
        self.record_as(ENGINE, policy, score, event);
    }

    /// As `record`, in the words of this version of the engine.
    pub(crate) fn record_as(&self, engine: i64, policy: &Policy, score: Score, event: &mut Event) {
        self.record_rule_ids(policy, event);
        event.risk_score = Some(score.least.into());
        event.risk_level = Some(risk::level(score.least).to_owned());
        policy.name_in(event);
        event.engine = Some(engine);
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
        if engine != FIRST_ENGINE
            && let Some(rule) = self.undetermined_rule()
        {
            event.reason = Some(reason_for_doubt(policy, rule, event));
        }
        if self.outcome == Outcome::RequireApproval {
            let terms = self.terms(policy);
            let (route, _reason) = routing(policy, terms.category, urgent);
            event.route = Some(route.to_string());
            event.category = terms.category.map(str::to_owned);
            event.approvers = Some(terms.approvers.into_iter().map(str::to_owned).collect());
            event.quorum = Some(terms.quorum);
            event.expires_at = Some(event.at.plus(terms.expires.0));
            let requirements = self.requirements(policy);
            if !requirements.is_empty() {
                event.note(Note::HoldRequirements(&requirements));
            }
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
        event.enforced = Some(self.is_enforced(policy));
        match self.rule {
            Some(index) => {
                let rule = policy.rule(index);
                event.rule = Some(rule.id.clone());
                event.reason = rule.reason.clone();
                if policy.is_baseline_rule(index) {
                    event.note(Note::DecidedByBaseline);
                }
            }
            None => {
                event.rule = None;
                event.reason = Some("no_rule_fired".to_owned());
            }
        }
    }
}

/// Says what an undetermined rule could not read. The rule's own reason would accuse the action of something.
fn reason_for_doubt(policy: &Policy, index: u32, action: &Event) -> String {
    let rule = policy.rule(index);
    let candidate = false;
    let in_scope = rule.scope.describe_doubt(&reader_of_rule(policy, index, action, candidate, ENGINE));
    let summed = rule.limit.and_then(|limit| policy.tracker(limit.tracker).sum.as_ref());
    let cause = in_scope.unwrap_or_else(|| match summed {
        Some(field) => {
            format!("{} could not be read as a number from 0 up, in this action or an earlier one", field.name)
        }
        None if rule.limit.is_none() && rule.after.is_none() => "the time could not be read".to_owned(),
        None => "the time or an earlier action could not be read".to_owned(),
    });
    format!("The rule {} is undetermined: {cause}.", rule.id)
}

/// The route of a hold or an escalation under `policy`, and a word that names the reason for it.
pub fn routing(policy: &Policy, category: Option<&str>, urgent: bool) -> (Route, &'static str) {
    route::choose(&policy.escalate_always, category, urgent)
}
