//! Warnings about a valid policy. A rule is reported only if the policy's text shows that it cannot do its job.

use super::{
    compiled::Policy,
    condition::{Comparison, Test, TextTest, UNLESS, WHEN},
    cover_index::{CoverIndex, Needs},
    glob::Glob,
    glob_set,
    node::Problem,
    outcome::Outcome,
    rule::{RISK_RULE_ID, Rule},
};
use crate::domain::{
    decimal::Decimal,
    proposal::ESCALATE,
    text::{is_invisible, quote},
};
use std::collections::BTreeSet;

/// A rule and its position in the policy.
#[derive(Clone, Copy)]
struct IndexedRule<'a> {
    index: usize,
    rule: &'a Rule,
}

/// The rules that can cover another: they depend on their scope only, and it is a list of requirements.
struct WideRules<'a> {
    rules: Vec<(IndexedRule<'a>, BTreeSet<Requirement<'a>>)>,
    index: CoverIndex<'a, Requirement<'a>>,
}

impl<'a> WideRules<'a> {
    fn among(all_rules: impl Iterator<Item = IndexedRule<'a>>) -> Self {
        let mut rules = Vec::new();
        let mut seen = BTreeSet::new();
        for indexed in all_rules.filter(|indexed| depends_on_scope_only(indexed.rule)) {
            let Some(required) = requirements(indexed.rule).map(BTreeSet::from_iter) else { continue };
            let actions = indexed.rule.scope.actions.as_ref();
            let patterns: Option<Vec<_>> = actions.map(|globs| globs.iter().map(Glob::to_string).collect());
            // Wherever a repeat of a rule would win, the first one wins too, and is the one that is named.
            if seen.insert((patterns, required.clone(), indexed.rule.outcome)) {
                rules.push((indexed, required));
            }
        }
        let index = CoverIndex::of(rules.iter().map(|(indexed, required)| Needs {
            actions: indexed.rule.scope.actions.as_deref(),
            keys: required.iter().map(|requirement| vec![*requirement]).collect(),
        }));
        Self { rules, index }
    }

    /// The other rules whose scope holds whenever that of `narrow` does, in no particular order.
    fn covering(&self, narrow: IndexedRule<'a>) -> impl Iterator<Item = IndexedRule<'a>> {
        let actions = narrow.rule.scope.actions.as_deref();
        let met = BTreeSet::from_iter(requirements(narrow.rule).unwrap_or_default());
        self.index.find(actions, Some(&met)).filter_map(move |position| {
            let (wide, required) = &self.rules[position];
            let covers = wide.index != narrow.index
                && required.is_subset(&met)
                && glob_set::list_covers(wide.rule.scope.actions.as_deref(), actions);
            covers.then_some(*wide)
        })
    }
}

/// The warnings for all the rules, in file order.
pub fn warnings(policy: &Policy) -> Vec<Problem> {
    let rules = policy.rules.iter().enumerate().map(|(index, rule)| IndexedRule { index, rule });
    let wide_rules = WideRules::among(rules.clone());
    let mut problems = Vec::new();
    for indexed in rules {
        let rule = indexed.rule;
        for warning in rule_warnings(policy, indexed, &wide_rules) {
            problems.push(rule.spot.problem(format!("the rule {} {warning}", quote(&rule.id))));
        }
    }
    problems
}

/// Whether the rule takes part in the outcome whenever its scope holds, whatever the time and the counters are.
fn depends_on_scope_only(rule: &Rule) -> bool {
    !rule.observe && rule.during.is_empty() && rule.after.is_none() && rule.limit.is_none()
}

/// The warnings for one rule. Each continues a sentence that starts with "the rule ID".
fn rule_warnings<'a>(policy: &Policy, indexed: IndexedRule<'a>, wide_rules: &WideRules<'a>) -> Vec<String> {
    let rule = indexed.rule;
    let mut warnings = Vec::new();
    if let Some(reason) = why_never_fires(policy, rule) {
        warnings.push(format!("can never fire: {reason}"));
    } else if matches_only_escalate(rule) {
        let warning = "may never fire: rules apply to `escalate` only if a tool has that name; \
                       route a request for attention with `escalate.always`";
        warnings.push(warning.to_owned());
    } else if rule.observe || policy.outcome_in_doubt(indexed.index as u32) > rule.outcome {
        return warnings;
    } else if let Some(warning) = overridden_warning(policy, indexed, wide_rules) {
        warnings.push(warning);
    } else if let Some(warning) = loosening_limit_warning(policy, indexed, wide_rules) {
        warnings.push(warning);
    }
    if let Some(name) = name_with_hidden_character(rule) {
        let name = quote(&name);
        warnings.push(format!("may never fire: {name} holds a no-break space or an invisible character; retype it"));
    }
    let has_approval_terms = !rule.approvers.is_empty() || rule.quorum > 1;
    let can_hold = [rule.outcome, policy.outcome_in_doubt(indexed.index as u32)].contains(&Outcome::RequireApproval);
    if has_approval_terms && !can_hold {
        let outcome = rule.outcome;
        warnings.push(format!("names approvers, but its outcome is `{outcome}`; only `require_approval` asks them"));
    }
    warnings
}

fn matches_only_escalate(rule: &Rule) -> bool {
    match rule.scope.actions.as_deref() {
        Some([only]) => only.literal() == Some(ESCALATE),
        _ => false,
    }
}

/// Warns if another rule fires whenever this one does, and takes precedence over it.
fn overridden_warning<'a>(policy: &Policy, indexed: IndexedRule<'a>, wide_rules: &WideRules<'a>) -> Option<String> {
    let overriding = wide_rules.covering(indexed).filter(|other| takes_precedence(policy, *other, indexed));
    let winner = overriding.min_by_key(|other| other.index)?.rule;
    let fix = if winner.outcome > indexed.rule.outcome && !policy.first_match {
        "put the exception in that rule's `unless`"
    } else {
        "move it up, or narrow the other"
    };
    let winner_id = quote(&winner.id);
    Some(format!("can never decide: {winner_id} ({}) fires whenever it does, and wins; {fix}", winner.outcome))
}

/// Whether `one` decides when both rules fire.
fn takes_precedence(policy: &Policy, one: IndexedRule, other: IndexedRule) -> bool {
    if policy.first_match || one.rule.outcome == other.rule.outcome {
        one.index < other.index
    } else {
        one.rule.outcome > other.rule.outcome
    }
}

/// Warns if an action that exceeds the rule's limit gets a looser outcome than one that stays within it.
fn loosening_limit_warning<'a>(
    policy: &Policy,
    indexed: IndexedRule<'a>,
    wide_rules: &WideRules<'a>,
) -> Option<String> {
    let outcome = indexed.rule.outcome;
    let default = policy.default_outcome();
    if indexed.rule.limit.is_none() || outcome >= default {
        return None;
    }
    // If another rule fires for these actions, the default never applies to them.
    if wide_rules.covering(indexed).next().is_some() {
        return None;
    }
    Some(format!(
        "has a limit that loosens the default: an action gets `{default}` under the limit but `{outcome}` over it; \
         add a rule that allows the action, and let this one tighten it"
    ))
}

/// The first of the rule's action globs and field names that has a character which its author probably cannot see.
fn name_with_hidden_character(rule: &Rule) -> Option<String> {
    let actions = rule.scope.actions.iter().flatten().map(Glob::to_string);
    let fields = rule.scope.fields.iter().map(|field| field.name.clone());
    actions.chain(fields).find(|name| name.contains(is_hidden_character))
}

fn is_hidden_character(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || is_invisible(c))
}

/// A test on one field that must pass for a rule to fire, or that must fail if its part is `unless`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Requirement<'a> {
    /// `match`, `when` or `unless`.
    part: &'a str,
    field: &'a str,
    /// The test as JSON.
    test: &'a str,
}

/// The rule's scope as a list of requirements that must all be met. Returns `None` if it cannot be put that way.
fn requirements(rule: &Rule) -> Option<Vec<Requirement<'_>>> {
    let mut found = Vec::new();
    for (part, condition) in &rule.scope.parts {
        let tests = conjuncts(condition);
        // An `unless` with several tests needs only one of them to fail, so none of them is a requirement.
        if *part == UNLESS && tests.len() > 1 {
            return None;
        }
        for test in tests {
            let Test::Field(field, _inner, written) = test else { return None };
            found.push(Requirement { part, field: &field.name, test: written });
        }
    }
    Some(found)
}

/// The tests that must all pass for `test` to pass, with nested `all`s flattened.
fn conjuncts(test: &Test) -> Vec<&Test> {
    match test {
        Test::All(tests) => tests.iter().flat_map(conjuncts).collect(),
        _ => vec![test],
    }
}

fn why_never_fires(policy: &Policy, rule: &Rule) -> Option<String> {
    if rule.scope.actions.as_ref().is_some_and(Vec::is_empty) {
        return Some("its list of actions is empty; add one".to_owned());
    }
    if !rule.during.is_empty() && rule.during.iter().all(|window| window.is_never()) {
        return Some("`during` holds no time; note that `until` is not included".to_owned());
    }
    if rule.id == RISK_RULE_ID
        && let Some(threshold) = policy.risk.threshold
    {
        let total = policy.risk.total_weight();
        if threshold > total {
            return Some(format!("all the keywords together weigh {total}; lower the threshold"));
        }
    }
    if let Some(field) = field_required_and_excluded(rule) {
        return Some(format!("`when` and `unless` make the same test of `{field}`; remove one"));
    }
    if let Some(field) = field_with_impossible_test(rule) {
        return Some(format!("no value of `{field}` passes its test; check the operands"));
    }
    None
}

/// The first field that has the same test in `when` and in `unless`.
fn field_required_and_excluded(rule: &Rule) -> Option<&str> {
    let requirements = requirements(rule)?;
    let known: BTreeSet<_> = requirements.iter().collect();
    for requirement in &requirements {
        if requirement.part == UNLESS && known.contains(&Requirement { part: WHEN, ..*requirement }) {
            return Some(requirement.field);
        }
    }
    None
}

/// The first field that must pass a test which no value can pass.
fn field_with_impossible_test(rule: &Rule) -> Option<&str> {
    for (part, condition) in &rule.scope.parts {
        if *part == UNLESS {
            continue;
        }
        for test in conjuncts(condition) {
            if let Test::Field(field, inner, _written) = test
                && is_impossible(&conjuncts(inner))
            {
                return Some(&field.name);
            }
        }
    }
    None
}

/// Whether no value can pass all of these tests.
fn is_impossible(tests: &[&Test]) -> bool {
    let needs_value = tests.iter().any(|test| matches!(test, Test::In(_) | Test::Compare(..) | Test::Text(_)));
    let needs_absence = tests.iter().any(|test| matches!(test, Test::Exists(false)));
    (needs_value && needs_absence) || tests.iter().any(|test| has_no_alternatives(test)) || has_crossed_bounds(tests)
}

fn has_no_alternatives(test: &Test) -> bool {
    match test {
        Test::In(literals) => literals.is_empty(),
        Test::Text(TextTest::Glob(globs)) => globs.is_empty(),
        Test::Any(tests) => tests.is_empty(),
        _ => false,
    }
}

/// A comparison with a number, such as `gt: 5`.
struct Bound<'a> {
    comparison: Comparison,
    number: Decimal<'a>,
}

impl Bound<'_> {
    fn accepts(&self, value: &Decimal) -> bool {
        self.comparison.accepts(value.compare(&self.number))
    }
}

/// Whether some lower bound and some upper bound leave no number between them, as `gt: 5` and `lt: 3` do.
fn has_crossed_bounds(tests: &[&Test]) -> bool {
    let mut lower_bounds = Vec::new();
    let mut upper_bounds = Vec::new();
    for test in tests {
        let Test::Compare(comparison, digits) = test else { continue };
        let Some(number) = Decimal::parse(digits) else { continue };
        let bound = Bound { comparison: *comparison, number };
        match comparison {
            Comparison::Above | Comparison::AtLeast => lower_bounds.push(bound),
            Comparison::Below | Comparison::AtMost => upper_bounds.push(bound),
        }
    }
    let are_crossed = |lower: &Bound, upper: &Bound| !lower.accepts(&upper.number) || !upper.accepts(&lower.number);
    lower_bounds.iter().any(|lower| upper_bounds.iter().any(|upper| are_crossed(lower, upper)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::samples::{self, Rng};

    fn indexed_rules(policy: &Policy) -> impl Iterator<Item = IndexedRule<'_>> + Clone {
        policy.rules.iter().enumerate().map(|(index, rule)| IndexedRule { index, rule })
    }

    fn covers(wide: IndexedRule, narrow: IndexedRule) -> bool {
        let met = requirements(narrow.rule).unwrap_or_default();
        wide.index != narrow.index
            && depends_on_scope_only(wide.rule)
            && glob_set::list_covers(wide.rule.scope.actions.as_deref(), narrow.rule.scope.actions.as_deref())
            && requirements(wide.rule).is_some_and(|required| required.iter().all(|one| met.contains(one)))
    }

    #[test]
    fn the_index_finds_the_rule_that_comparing_every_pair_finds() {
        for seed in 0..100 {
            let policy = samples::random_policy(&mut Rng::with_seed(seed));
            let wide_rules = WideRules::among(indexed_rules(&policy));
            for narrow in indexed_rules(&policy) {
                let wins = |wide: &IndexedRule| takes_precedence(&policy, *wide, narrow);
                let all: Vec<_> = indexed_rules(&policy).filter(|wide| covers(*wide, narrow)).collect();
                let winner = wide_rules.covering(narrow).filter(wins).map(|wide| wide.index).min();
                assert_eq!(winner, all.iter().copied().find(wins).map(|wide| wide.index), "seed {seed}");
                if narrow.rule.limit.is_some() {
                    assert_eq!(wide_rules.covering(narrow).next().is_none(), all.is_empty(), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_rule_is_compared_with_few_others() {
        for policy in samples::long_policies("block") {
            let wide_rules = WideRules::among(indexed_rules(&policy));
            for rule in &policy.rules {
                let met = BTreeSet::from_iter(requirements(rule).unwrap());
                assert_eq!(wide_rules.index.find(rule.scope.actions.as_deref(), Some(&met)).count(), 1, "{}", rule.id);
            }
        }
    }
}
