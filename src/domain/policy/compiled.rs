//! The compiled form of a policy. `compile` builds it.

use super::{
    action_index::ActionIndex,
    field::Reader,
    outcome::Outcome,
    prefilter::Prefilter,
    record::Record,
    regexes::Regexes,
    risk::Risk,
    route::{self, Route},
    rule::{Rule, RuleExtras, TeamDecision},
    tracker::Tracker,
};
use crate::domain::{Error, Result, event::Event, text};
use std::{fmt::Display, sync::Arc};

/// The document that applies to a tenant with no policy. It blocks everything.
pub const EMPTY: &str = r#"{"version":1}"#;

/// A policy that has been checked and compiled, ready to decide proposals.
///
/// Make one with [`Policy::from_yaml`] or [`Policy::from_file`].
pub struct Policy {
    /// The policy as it is stored: JSON with sorted keys, and one spelling for each number.
    pub document: String,
    /// The SHA-256 of `document`, which names this version of the policy.
    pub hash: String,
    /// The policy's `default`, or `None` if it has none. See [`Policy::default_outcome`].
    pub default: Option<Outcome>,
    /// False under `mode: observe`, where outcomes are recorded but every action goes ahead.
    pub enforced: bool,
    /// True under `combine: first-match`, where the first rule that fires decides rather than the strictest.
    pub first_match: bool,
    /// True under `approvers: all-rules`, where a hold takes the approvers and the highest quorum of every
    /// `require_approval` rule that fired or is undetermined.
    pub merge_approvers: bool,
    /// The rules in file order, including those that `ask_before_acting` and `risk` add.
    #[doc(hidden)]
    pub rules: Vec<Rule>,
    #[doc(hidden)]
    pub trackers: Vec<Arc<Tracker>>,
    #[doc(hidden)]
    pub risk: Arc<Risk>,
    /// The categories in `escalate.always`, which people hear of at once rather than in a digest.
    pub escalate_always: Vec<String>,
    #[doc(hidden)]
    pub decisions: Vec<TeamDecision>,
    #[doc(hidden)]
    pub record: Record,
    /// Each rule's prefilter, at the rule's own index.
    pub(super) prefilters: Vec<Option<Prefilter>>,
    /// What each rule has besides its public fields, at the rule's own index.
    pub(super) extras: Vec<RuleExtras>,
    pub(super) rule_index: ActionIndex,
    pub(super) tracker_index: ActionIndex,
    pub(super) regexes: Regexes,
    /// Set if this policy joins a tenant's policy with the baseline. `hash` then names both.
    pub(super) parts: Option<Parts>,
}

/// The two policies behind a joined one.
pub(super) struct Parts {
    pub own: Arc<Policy>,
    pub baseline: Arc<Policy>,
}

/// The indexes of the rules and trackers that apply to one action name, in file order.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub rules: Vec<u32>,
    pub trackers: Vec<u32>,
}

impl Policy {
    /// The outcome of a proposal for which no rule fires. It is `block` unless the policy says otherwise.
    pub fn default_outcome(&self) -> Outcome {
        self.default.unwrap_or(Outcome::Block)
    }

    /// Removes from a draft event the values that the policy's `record` keeps out of the trail.
    #[doc(hidden)]
    pub fn withhold(&self, draft: &mut Event) {
        self.record.apply(draft);
        // An escalation's category is a copy of `args.category`, so masking that field must drop the copy too. A
        // category that is routed at once stays, because it is one of a fixed list of words. A hold, which has an
        // expiry, keeps its category because that comes from the rule.
        let is_masked = draft.withheld.as_ref().is_some_and(|paths| paths.contains_key("args.category"));
        let urgent = false;
        let (route, _reason) = route::choose(&self.escalate_always, draft.category.as_deref(), urgent);
        if is_masked && route == Route::Digest && draft.expires_at.is_none() {
            draft.category = None;
        }
    }

    #[doc(hidden)]
    pub fn plan(&self, action: &str) -> Plan {
        let action = text::fold(action);
        Plan { rules: self.rule_index.find(&action), trackers: self.tracker_index.find(&action) }
    }

    #[doc(hidden)]
    pub fn rule(&self, index: u32) -> &Rule {
        &self.rules[index as usize]
    }

    #[doc(hidden)]
    pub fn tracker(&self, index: u32) -> &Arc<Tracker> {
        &self.trackers[index as usize]
    }

    /// The outcome of a rule that cannot be decided.
    pub(crate) fn outcome_in_doubt(&self, rule: u32) -> Outcome {
        self.extras.get(rule as usize).and_then(|extras| extras.undetermined).unwrap_or(self.rule(rule).outcome)
    }

    #[inline]
    pub(crate) fn rule_reads_origins(&self, rule: u32) -> bool {
        self.extras.get(rule as usize).is_some_and(|extras| extras.reads_origins)
    }

    /// Whether some rule has an `origin`.
    pub(crate) fn reads_origins(&self) -> bool {
        self.trackers.iter().any(|tracker| tracker.keeps_origins())
    }

    /// Fails if a deferred regex has been needed, and did not compile.
    pub(crate) fn check_regexes(&self) -> Result<()> {
        if let Some(Parts { own, baseline }) = &self.parts {
            own.check_regexes()?;
            return baseline.check_regexes();
        }
        match self.regexes.failure() {
            Some(message) => Err(invalid_stored_policy(&self.hash, message)),
            None => Ok(()),
        }
    }

    /// Compiles the regexes that were deferred.
    pub(crate) fn compile_regexes(&self) -> Result<()> {
        if let Some(Parts { own, baseline }) = &self.parts {
            own.compile_regexes()?;
            return baseline.compile_regexes();
        }
        self.regexes.compile_deferred();
        self.check_regexes()
    }

    /// Whether the rule's prefilter shows that the rule cannot fire for this action.
    pub(crate) fn can_skip(&self, rule: u32, reader: &Reader) -> bool {
        if let Some(Parts { own, baseline }) = &self.parts {
            return match rule.checked_sub(own.rules.len() as u32) {
                Some(baseline_rule) => baseline.can_skip(baseline_rule, reader),
                None => own.can_skip(rule, reader),
            };
        }
        match self.prefilters.get(rule as usize) {
            Some(Some(prefilter)) => prefilter.rejects(reader),
            _ => false,
        }
    }
}

pub(super) fn invalid_stored_policy(hash: impl Display, message: &str) -> Error {
    Error::damaged(format!("the stored policy {hash} is invalid: {message}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        decision::{MemoryCounterStore, evaluate, settle},
        json::Json,
        policy::samples::document,
        time::Time,
    };

    fn action(name: &str, args: &str) -> Event {
        Event { action: Some(name.to_owned()), args: Some(args.to_owned()), ..Event::default() }
    }

    fn outcome(policy: &Policy, action: &Event) -> Result<Outcome> {
        let verdict = settle(policy, &evaluate(policy, action), Time(0), &mut MemoryCounterStore::default())?;
        Ok(verdict.outcome)
    }

    fn rule(action: &str, outcome: &str, test: &str) -> String {
        format!("{{'id':'{action}','outcome':'{outcome}','match':{{'action':'{action}'}},'when':{{'args.x':{test}}}}}")
    }

    fn with_rules(rules: &[String]) -> String {
        let mut sorted = String::new();
        Json(&document(&format!("'default':'allow','rules':[{}]", rules.join(",")))).write_sorted(&mut sorted);
        sorted
    }

    #[test]
    fn a_deferred_regex_is_compiled_when_needed_and_gives_the_same_result() {
        let document = with_rules(&[
            rule("a", "block", "{'regex':['^Ab+$','c$']}"),
            rule("b", "block", "{'not':{'some':{'regex':'^A'}}}"),
            rule("c", "block", "{'regex':[]}"),
        ]);
        let compiled = Policy::from_document(&document).unwrap();
        let deferred = Policy::from_document_deferring_regexes(&document).unwrap();
        for (name, tried) in [("other", 0), ("c", 0), ("a", 2), ("b", 3)] {
            for value in [r#""Abb""#, r#""abb""#, r#""xc""#, r#"["b","A"]"#, "5", "null"] {
                let action = action(name, &format!(r#"{{"x":{value}}}"#));
                assert_eq!(evaluate(&deferred, &action), evaluate(&compiled, &action), "{name} with {value}");
            }
            assert_eq!(deferred.regexes.deferred_and_tried(), tried, "{name}");
        }
    }

    #[test]
    fn no_verdict_is_given_once_a_deferred_regex_fails_to_compile() {
        for rule_outcome in ["allow", "warn", "block"] {
            let document = with_rules(&[rule("a", rule_outcome, "{'regex':'('}")]);
            let wanted = Policy::from_document(&document).err();
            let deferred = Policy::from_document_deferring_regexes(&document).unwrap();
            assert_eq!(outcome(&deferred, &action("a", r#"{"x":"y"}"#)).err(), wanted);
            assert_eq!(outcome(&deferred, &action("other", "{}")).err(), wanted);
            assert_eq!(Policy::from_document_deferring_regexes(&document).unwrap().compile_regexes().err(), wanted);
        }
    }

    #[test]
    fn deferred_regexes_have_the_same_limits() {
        let too_many = format!("{{'regex':[{}]}}", ["'a'"; 1001].join(","));
        let too_long = format!("{{'regex':'{}'}}", "a".repeat(1025));
        for test in [too_many, too_long] {
            assert!(Policy::from_document_deferring_regexes(&with_rules(&[rule("a", "block", &test)])).is_err());
        }
    }
}
