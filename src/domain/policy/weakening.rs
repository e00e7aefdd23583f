//! Finds the ways in which a new policy may stop less than an old one, from the two documents alone.
//!
//! A replay shows only the changes that some recorded action meets. This comparison also reports the rules that no
//! recorded action met. It errs towards reporting: a rewritten condition is reported unless its text shows that it is
//! at least as wide as before.

use super::{
    baseline::ID_PREFIX,
    compiled::{EMPTY, Policy},
    cover_index::{CoverIndex, Needs},
    diff::{self, Diff},
    glob_set,
    implication::{Operand, add_operands, expand_lists, implies, items_or_self, members_of},
    outcome::Outcome,
    rule::{RISK_RULE_ID, Rule},
};
use crate::domain::{json::Json, named_enum, text::fold};
use serde::Serialize;
use std::{
    cell::{Cell, OnceCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// How many pairs of rules one side's searches may compare. Past that they find nothing, so the rules that are left are
/// reported. The index leaves so many pairs only if over a thousand rules differ in nothing that it files them by.
const COMPARISONS_MAX: usize = 1_000_000;

named_enum! { WeakeningKind, "change" { Removed = "removed", Weakened = "weakened" } }

/// A rule or a setting that may stop less in the new policy.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Weakening {
    /// A rule's id, or a setting's name in parentheses.
    pub id: String,
    pub change: WeakeningKind,
    pub why: String,
}

impl Weakening {
    fn weakened(id: &str, why: impl Into<String>) -> Self {
        Self { id: id.to_owned(), change: WeakeningKind::Weakened, why: why.into() }
    }
}

/// As `between`, for two baselines. To have none is to allow everything.
pub(crate) fn between_baselines(old: Option<&Arc<Policy>>, new: Option<&Arc<Policy>>) -> Vec<Weakening> {
    let Some(old) = old else { return Vec::new() };
    let new_document = new.map_or(EMPTY, |new| &new.document);
    if old.document == new_document {
        return Vec::new();
    }
    let compiled = [&old.document, new_document].map(Policy::standalone_baseline);
    let [Ok(old), Ok(new)] = compiled else {
        return vec![Weakening::weakened("(baseline)", "the two versions cannot be compared")];
    };
    let prefixed = |weakening: Weakening| Weakening { id: format!("{ID_PREFIX}{}", weakening.id), ..weakening };
    between(&old, &new).into_iter().map(prefixed).collect()
}

/// The weakened settings, then the weakened and removed rules, then the rules that make new exceptions.
pub(crate) fn between(old: &Policy, new: &Policy) -> Vec<Weakening> {
    if old.hash == new.hash {
        return Vec::new();
    }
    let old_rules = ComparedRule::all_of(old);
    let new_rules = ComparedRule::all_of(new);
    let old_search = RuleSearch::of(&old_rules);
    let new_search = RuleSearch::of(&new_rules);
    let new_outcomes = possible_outcomes(new);
    let mut found = weakened_settings(old, new);
    for old_rule in &old_rules {
        if let Some(weakening) = weakening_of(old_rule, &new_outcomes, &new_search) {
            found.push(weakening);
        }
    }
    let reported: BTreeSet<_> = found.iter().map(|weakening| weakening.id.clone()).collect();
    // A rule is an exception if an action that it matches could otherwise get a stricter outcome.
    let outcome_otherwise = if new.first_match { Outcome::Block } else { old.default_outcome() };
    for new_rule in &new_rules {
        let rule = new_rule.rule;
        let is_exception = rule.outcome < outcome_otherwise && !rule.observe;
        if !is_exception {
            continue;
        }
        if !reported.contains(&rule.id) && !exception_existed(new_rule, &old_search) {
            let why = format!("it may give `{}` to actions that got a stricter outcome", rule.outcome);
            found.push(Weakening::weakened(&rule.id, why));
        }
    }
    found
}

/// How the new policy weakens or removes one rule of the old policy, if it does.
fn weakening_of<'a>(
    old_rule: &'a ComparedRule,
    new_outcomes: &BTreeSet<Outcome>,
    new_rules: &RuleSearch<'a>,
) -> Option<Weakening> {
    let rule = old_rule.rule;
    let has_no_effect = rule.outcome == Outcome::Allow || rule.observe;
    let is_always_stricter = new_outcomes.iter().all(|&other| other == Outcome::Block || other > rule.outcome);
    if has_no_effect || is_always_stricter {
        return None;
    }
    let weakening = match new_rules.by_id(&rule.id) {
        Some(new_rule) => {
            let reasons = new_rule.weaker_than(old_rule);
            if reasons.is_empty() {
                return None;
            }
            Weakening::weakened(&rule.id, reasons.join("; "))
        }
        None => {
            let why = format!("it gave `{}`", rule.outcome);
            Weakening { id: rule.id.clone(), change: WeakeningKind::Removed, why }
        }
    };
    // Nothing is lost if the rule was only renamed, or if another rule does its work.
    let is_replaced = new_rules.any_as_wide_as(old_rule, |new_rule| new_rule.weaker_than(old_rule).is_empty());
    if is_replaced { None } else { Some(weakening) }
}

/// Whether some old rule already fired wherever `exception` does, with an outcome that was at least as loose.
fn exception_existed<'a>(exception: &'a ComparedRule, old_rules: &RuleSearch<'a>) -> bool {
    let made_exception = |old_rule: &ComparedRule| {
        !old_rule.rule.observe
            && old_rule.rule.outcome <= exception.rule.outcome
            && old_rule.narrower_than(exception).is_empty()
    };
    // The rule with the same id is the likeliest, so trying it first usually saves comparing all the others.
    old_rules.by_id(&exception.rule.id).is_some_and(made_exception)
        || old_rules.any_as_wide_as(exception, made_exception)
}

/// The outcomes that an action can get under `policy`.
fn possible_outcomes(policy: &Policy) -> BTreeSet<Outcome> {
    let enforcing_rules = policy.rules.iter().filter(|rule| !rule.observe);
    enforcing_rules.map(|rule| rule.outcome).chain([policy.default_outcome()]).collect()
}

/// Searches the rules of one policy.
struct RuleSearch<'a> {
    rules: &'a [ComparedRule<'a>],
    by_id: BTreeMap<&'a str, &'a ComparedRule<'a>>,
    /// The index is built on first use, since a change that weakens nothing does not need it.
    index: OnceCell<CoverIndex<'a, Operand<'a>>>,
    comparisons: Cell<usize>,
}

impl<'a> RuleSearch<'a> {
    fn of(rules: &'a [ComparedRule<'a>]) -> Self {
        let by_id = rules.iter().map(|compared| (compared.rule.id.as_str(), compared)).collect();
        Self { rules, by_id, index: OnceCell::new(), comparisons: Cell::new(0) }
    }

    fn by_id(&self, id: &str) -> Option<&ComparedRule<'a>> {
        self.by_id.get(id).copied()
    }

    /// Whether some rule passes `test`, which must fail for a rule that is narrower than `narrow`.
    fn any_as_wide_as(&self, narrow: &'a ComparedRule, test: impl Fn(&ComparedRule) -> bool) -> bool {
        let index = self.index.get_or_init(|| CoverIndex::of(self.rules.iter().map(ComparedRule::needs)));
        let Needs { actions, keys: places } = narrow.needs();
        // A covering rule has all the operands of a place, so the first will do. An empty list rules nothing out.
        let operands: Option<BTreeSet<_>> = places.iter().map(|operands| operands.first().copied()).collect();
        let comparisons_left = COMPARISONS_MAX - self.comparisons.get();
        index.find(actions, operands.as_ref()).take(comparisons_left).any(|position| {
            self.comparisons.set(self.comparisons.get() + 1);
            test(&self.rules[position])
        })
    }
}

fn weakened_settings(old: &Policy, new: &Policy) -> Vec<Weakening> {
    let mut found = Vec::new();
    if old.enforced && !new.enforced {
        found.push(Weakening::weakened("(mode)", "the policy only observes, and stops nothing"));
    }
    if new.default_outcome() < old.default_outcome() {
        let why = format!("it goes from `{}` to `{}`", old.default_outcome(), new.default_outcome());
        found.push(Weakening::weakened("(default)", why));
    }
    if new.first_match && !old.first_match {
        let why = "the first rule that fires decides, where the strictest did";
        found.push(Weakening::weakened("(combine)", why));
    } else if new.first_match && Diff::between(&old.document, &new.document).reordered {
        let why = "the rules stand in another order, and the first that fires decides";
        found.push(Weakening::weakened("(combine)", why));
    }
    if old.merge_approvers && !new.merge_approvers {
        let why = "a hold no longer takes the highest quorum of the rules that fired";
        found.push(Weakening::weakened("(approvers)", why));
    }
    if let Some(word) = first_lowered_keyword(old, new) {
        found.push(Weakening::weakened("(risk)", format!("the keyword `{word}` weighs less, or is gone")));
    }
    found
}

/// The first risk keyword of the old policy that adds less to the score in the new one.
fn first_lowered_keyword<'a>(old: &'a Policy, new: &Policy) -> Option<&'a str> {
    let new_weights: BTreeMap<_, _> = new.risk.keywords.iter().map(|(word, weight)| (fold(word), *weight)).collect();
    for (word, old_weight) in &old.risk.keywords {
        let new_weight = new_weights.get(&fold(word)).copied().unwrap_or(0);
        if new_weight < *old_weight {
            return Some(word);
        }
    }
    None
}

/// A rule in both of the forms that the comparison reads: compiled, and as JSON.
struct ComparedRule<'a> {
    /// The rule's outcome when it is undetermined.
    in_doubt: Outcome,
    policy: &'a Policy,
    rule: &'a Rule,
    /// The rule with its named lists expanded. It is `{}` for the rules that `risk` and `ask_before_acting` add.
    json: String,
}

impl<'a> ComparedRule<'a> {
    fn all_of(policy: &'a Policy) -> Vec<Self> {
        let document = Json(&policy.document);
        let lists = members_of(document.get("lists"));
        let written: BTreeMap<_, _> = diff::rules_of(document).into_iter().map(|rule| (rule.id, rule.json)).collect();
        let mut rules = Vec::new();
        for (rule, index) in policy.rules.iter().zip(0..) {
            let json = match written.get(&rule.id) {
                Some(json) => expand_lists(*json, &lists),
                None => "{}".to_owned(),
            };
            rules.push(Self { policy, rule, json, in_doubt: policy.outcome_in_doubt(index) });
        }
        rules
    }

    fn can_hold(&self) -> bool {
        [self.rule.outcome, self.in_doubt].contains(&Outcome::RequireApproval)
    }

    fn get(&self, key: &str) -> Option<Json<'_>> {
        Json(&self.json).get(key)
    }

    /// What this rule needs of any rule that it is as wide as.
    fn needs(&self) -> Needs<'_, Operand<'_>> {
        let mut places = Vec::new();
        for (field, globs) in self.get("match").into_iter().flat_map(Json::entries) {
            if field != "action" {
                add_operands(&format!("match/{field}"), globs, &mut places);
            }
        }
        if let Some(when) = self.get("when") {
            add_operands("when", when, &mut places);
        }
        Needs { actions: self.rule.scope.actions.as_deref(), keys: places }
    }

    /// The ways in which this rule may stop less than `other`.
    fn weaker_than(&self, other: &ComparedRule) -> Vec<String> {
        let new = self.rule;
        let old = other.rule;
        let mut reasons = Vec::new();
        if new.observe {
            reasons.push("it only observes".to_owned());
        }
        if new.outcome < old.outcome {
            reasons.push(format!("its outcome goes from `{}` to `{}`", old.outcome, new.outcome));
        }
        if self.in_doubt < other.in_doubt && (self.in_doubt, other.in_doubt) != (new.outcome, old.outcome) {
            reasons.push(format!(
                "when it is undetermined, its outcome goes from `{}` to `{}`",
                other.in_doubt, self.in_doubt
            ));
        }
        if self.can_hold() && other.can_hold() {
            if new.quorum < old.quorum {
                reasons.push(format!("its quorum goes from {} to {}", old.quorum, new.quorum));
            }
            if admits_other_approvers(new, old) {
                reasons.push("others may approve".to_owned());
            }
        }
        reasons.extend(self.narrower_than(other));
        reasons
    }

    /// The ways in which this rule may fail to fire where `other` fires.
    fn narrower_than(&self, other: &ComparedRule) -> Vec<String> {
        let mut reasons = Vec::new();
        if !glob_set::list_covers(self.rule.scope.actions.as_deref(), other.rule.scope.actions.as_deref()) {
            reasons.push("it matches fewer actions".to_owned());
        }
        for key in ["match", "when", "unless", "during", "after"] {
            if let Some(condition) = self.get(key)
                && !is_as_wide(key, condition, other.get(key))
            {
                reasons.push(format!("its `{key}` has changed, so it may fire less often"));
            }
        }
        if let Some(reason) = self.looser_limit(other) {
            reasons.push(reason);
        }
        if let Some(reason) = self.higher_threshold(other) {
            reasons.push(reason);
        }
        reasons
    }

    /// The first way in which this rule's limit is harder to exceed than that of `other`.
    fn looser_limit(&self, other: &ComparedRule) -> Option<String> {
        let limit = self.rule.limit?;
        let Some(old_limit) = other.rule.limit else { return Some("it fires only above a limit".to_owned()) };
        if limit.max > old_limit.max {
            return Some(format!("its limit goes from {} to {}", old_limit.max, limit.max));
        }
        let tracker = self.policy.tracker(limit.tracker);
        let old_tracker = other.policy.tracker(old_limit.tracker);
        // A calendar period has just begun at some time, and a sliding window can be as long as a period.
        let is_shorter = match &tracker.period {
            Some(_) => tracker.period != old_tracker.period,
            None => tracker.window < old_tracker.window,
        };
        if is_shorter {
            return Some(format!(
                "its window goes from {} to {}",
                old_tracker.describe_window(),
                tracker.describe_window()
            ));
        }
        for key in ["per", "sum", "outcomes"] {
            if self.limit_setting(key) != other.limit_setting(key) {
                return Some(format!("its limit has another `{key}`"));
            }
        }
        None
    }

    fn limit_setting(&self, key: &str) -> Option<Json<'_>> {
        self.get("limit")?.get(key)
    }

    /// The reason why this rule needs a higher risk score to fire than `other`, if it does.
    fn higher_threshold(&self, other: &ComparedRule) -> Option<String> {
        let threshold = self.risk_threshold()?;
        match other.risk_threshold() {
            Some(old) if threshold <= old => None,
            Some(old) => Some(format!("its threshold goes from {old} to {threshold}")),
            None => Some("it fires only from a risk score on".to_owned()),
        }
    }

    /// The threshold, if this is the rule that `risk` adds.
    fn risk_threshold(&self) -> Option<u32> {
        if self.rule.id == RISK_RULE_ID { self.policy.risk.threshold } else { None }
    }
}

/// Whether someone may grant the new rule's holds who could not grant the old rule's. An empty list admits anyone.
fn admits_other_approvers(new: &Rule, old: &Rule) -> bool {
    if old.approvers.is_empty() {
        return false;
    }
    let old_approvers: BTreeSet<_> = old.approvers.iter().map(|name| fold(name)).collect();
    new.approvers.is_empty() || !new.approvers.iter().all(|name| old_approvers.contains(&fold(name)))
}

/// Whether one rule's `condition` under `key` lets it fire wherever another rule's does. `other` is `None` if the other
/// rule lacks the key.
fn is_as_wide(key: &str, condition: Json, other: Option<Json>) -> bool {
    if key == "match" {
        return match_is_as_wide(condition, other);
    }
    let Some(other) = other else { return false };
    match key {
        "when" => implies(other, condition),
        "unless" => implies(condition, other),
        "during" => {
            let windows = items_or_self(condition);
            items_or_self(other).iter().all(|window| windows.contains(window))
        }
        _ => condition == other,
    }
}

/// Compares every key of `match` but `action`, whose globs are compared in their compiled form.
fn match_is_as_wide(condition: Json, other: Option<Json>) -> bool {
    let mut entries = condition.entries().filter(|(field, _globs)| field != "action");
    entries.all(|(field, globs)| {
        let other_globs = other.and_then(|other| other.get(&field));
        other_globs.is_some_and(|other_globs| implies(other_globs, globs))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::samples::{self, Rng};

    fn policy(members: &str) -> Policy {
        Policy::from_document(&format!(r#"{{"version":1,{}}}"#, members.replace('\'', "\""))).unwrap()
    }

    fn with_rule(members: &str) -> Policy {
        policy(&format!("'default':'allow','rules':[{{'id':'r',{members}}}]"))
    }

    #[test]
    fn a_rule_is_named_if_it_may_stop_less() {
        let block = |rest: &str| format!("'outcome':'block',{rest}");
        let hold = |rest: &str| format!("'outcome':'require_approval',{rest}");
        // The second of each pair is the weaker, so the change back must not be reported.
        for (strong, weak) in [
            (block("'reason':'a'"), "'outcome':'warn'".to_owned()),
            (block("'reason':'a'"), block("'mode':'observe'")),
            (block("'match':{'action':'db.*'}"), block("'match':{'action':'db.drop'}")),
            (block("'match':{'agent':['a','b']}"), block("'match':{'agent':'a'}")),
            (block("'when':{'args.n':{'gt':5}}"), block("'when':{'args.n':{'gt':50}}")),
            (block("'when':{'args.n':{'lte':50}}"), block("'when':{'args.n':{'lte':5}}")),
            (block("'when':{'args.n':1}"), block("'when':{'args.n':1,'args.m':2}")),
            (block("'when':{'args.n':{'not':[1]}}"), block("'when':{'args.n':{'not':[1,2]}}")),
            (block("'unless':{'agent':'a'}"), block("'unless':{'agent':['a','b']}")),
            (block("'reason':'a'"), block("'during':{'days':'monday'}")),
            (block("'limit':{'max':5,'window':'1h'}"), block("'limit':{'max':6,'window':'1h'}")),
            (block("'limit':{'max':5,'window':'2h'}"), block("'limit':{'max':5,'window':'1h'}")),
            (hold("'quorum':2"), hold("'quorum':1")),
            (hold("'approvers':['a']"), hold("'approvers':['a','b']")),
        ] {
            assert_eq!(between(&with_rule(&strong), &with_rule(&weak)).len(), 1, "{strong} to {weak}");
            assert_eq!(between(&with_rule(&weak), &with_rule(&strong)), [], "{weak} to {strong}");
        }
    }

    #[test]
    fn the_index_misses_no_rule_that_is_as_wide() {
        for seed in 0..100 {
            let policy = samples::random_policy(&mut Rng::with_seed(seed));
            let rules = ComparedRule::all_of(&policy);
            let search = RuleSearch::of(&rules);
            for narrow in &rules {
                for wide in rules.iter().filter(|wide| wide.narrower_than(narrow).is_empty()) {
                    let is_found = search.any_as_wide_as(narrow, |found| found.rule.id == wide.rule.id);
                    assert!(is_found, "seed {seed}: {} for {}", wide.json, narrow.json);
                }
            }
        }
    }

    #[test]
    fn a_rule_is_compared_with_few_others() {
        for policy in samples::long_policies("warn") {
            let rules = ComparedRule::all_of(&policy);
            let search = RuleSearch::of(&rules);
            assert!(!rules.iter().any(|narrow| search.any_as_wide_as(narrow, |_| false)));
            assert_eq!(search.comparisons.get(), rules.len(), "{}", rules[0].json);
        }
    }

    #[test]
    fn a_rule_is_named_once_the_comparisons_are_used_up() {
        let old = policy("'rules':[{'id':'a','outcome':'warn'}]");
        let new = policy("'rules':[{'id':'b','outcome':'warn'}]");
        let old_rules = ComparedRule::all_of(&old);
        let new_rules = ComparedRule::all_of(&new);
        let search = RuleSearch::of(&new_rules);
        search.comparisons.set(COMPARISONS_MAX - 1);
        assert_eq!(weakening_of(&old_rules[0], &possible_outcomes(&new), &search), None);
        assert!(weakening_of(&old_rules[0], &possible_outcomes(&new), &search).is_some());
    }

    #[test]
    fn settings_lists_and_exceptions_count_too() {
        let listed = "'default':'allow','rules':[{'id':'r','outcome':'block','when':{'target':{'list':'l'}}}]";
        let allowing =
            |action: &str| format!("'rules':[{{'id':'r','outcome':'allow','match':{{'action':'{action}'}}}}]");
        for (old, new, named) in [
            (format!("'lists':{{'l':['a','b']}},{listed}"), format!("'lists':{{'l':['a']}},{listed}"), vec!["r"]),
            (format!("'lists':{{'l':['a']}},{listed}"), format!("'lists':{{'l':['a','b']}},{listed}"), vec![]),
            (allowing("db.read"), allowing("db.*"), vec!["r"]),
            (allowing("db.*"), allowing("db.read"), vec![]),
            ("'rules':[{'id':'a','outcome':'warn'}]".into(), "'rules':[{'id':'b','outcome':'warn'}]".into(), vec![]),
            ("'default':'block'".into(), "'default':'allow','mode':'observe'".into(), vec!["(mode)", "(default)"]),
            ("'ask_before_acting':['a','b']".into(), "'ask_before_acting':['a']".into(), vec!["ask_before_acting"]),
            ("'default':'allow','ask_before_acting':['a']".into(), "'default':'block'".into(), vec![]),
            (
                "'risk':{'keywords':{'drop':50},'threshold':40}".into(),
                "'risk':{'keywords':{'drop':45},'threshold':41}".into(),
                vec!["(risk)", "risk"],
            ),
        ] {
            let found: Vec<_> = between(&policy(&old), &policy(&new)).into_iter().map(|found| found.id).collect();
            assert_eq!(found, named, "{old} to {new}");
        }
    }
}
