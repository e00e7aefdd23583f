//! Warnings about a valid policy. A rule is reported only if the policy's text shows that it cannot do its job.

use super::{
    compiled::Policy,
    condition::{Comparison, Test, TextTest, UNLESS, WHEN},
    glob::{self, Glob},
    node::Problem,
    outcome::Outcome,
    rule::{RISK_RULE_ID, Rule},
};
use crate::domain::{
    decimal::Decimal,
    proposal::ESCALATE,
    text::{is_invisible, quote},
};

/// A rule and its position in the policy.
#[derive(Clone, Copy)]
struct IndexedRule<'a> {
    index: usize,
    rule: &'a Rule,
}

/// The warnings for all the rules, in file order.
pub fn warnings(policy: &Policy) -> Vec<Problem> {
    let rules = policy.rules.iter().enumerate().map(|(index, rule)| IndexedRule { index, rule });
    let scope_only_rules: Vec<_> = rules.clone().filter(|indexed| depends_on_scope_only(indexed.rule)).collect();
    let mut problems = Vec::new();
    for indexed in rules {
        let rule = indexed.rule;
        for warning in rule_warnings(policy, indexed, &scope_only_rules) {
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
fn rule_warnings(policy: &Policy, indexed: IndexedRule, scope_only_rules: &[IndexedRule]) -> Vec<String> {
    let rule = indexed.rule;
    let mut warnings = Vec::new();
    if let Some(reason) = why_never_fires(policy, rule) {
        warnings.push(format!("can never fire: {reason}"));
    } else if matches_only_escalate(rule) {
        let warning = "may never fire: rules apply to `escalate` only if a tool has that name; \
                       route a request for attention with `escalate.always`";
        warnings.push(warning.to_owned());
    } else if rule.observe {
        return warnings;
    } else if let Some(warning) = overridden_warning(policy, indexed, scope_only_rules) {
        warnings.push(warning);
    } else if let Some(warning) = loosening_limit_warning(policy, indexed, scope_only_rules) {
        warnings.push(warning);
    }
    if let Some(name) = name_with_hidden_character(rule) {
        let name = quote(&name);
        warnings.push(format!("may never fire: {name} holds a no-break space or an invisible character; retype it"));
    }
    let has_approval_terms = !rule.approvers.is_empty() || rule.quorum > 1;
    if has_approval_terms && rule.outcome != Outcome::RequireApproval {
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
fn overridden_warning(policy: &Policy, indexed: IndexedRule, scope_only_rules: &[IndexedRule]) -> Option<String> {
    let overrides = |other: &&IndexedRule| takes_precedence(policy, **other, indexed) && covers(**other, indexed);
    let winner = scope_only_rules.iter().find(overrides)?.rule;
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
fn loosening_limit_warning(policy: &Policy, indexed: IndexedRule, scope_only_rules: &[IndexedRule]) -> Option<String> {
    let outcome = indexed.rule.outcome;
    let default = policy.default_outcome();
    if indexed.rule.limit.is_none() || outcome >= default {
        return None;
    }
    // If another rule fires for these actions, the default never applies to them.
    if scope_only_rules.iter().any(|other| covers(*other, indexed)) {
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

/// Whether `wide` is another rule than `narrow`, and its scope holds whenever that of `narrow` does.
fn covers(wide: IndexedRule, narrow: IndexedRule) -> bool {
    if wide.index == narrow.index {
        return false;
    }
    if !glob::list_covers(wide.rule.scope.actions.as_deref(), narrow.rule.scope.actions.as_deref()) {
        return false;
    }
    let Some(wide_requirements) = requirements(wide.rule) else { return false };
    let narrow_requirements = requirements(narrow.rule).unwrap_or_default();
    wide_requirements.iter().all(|requirement| narrow_requirements.contains(requirement))
}

/// A test on one field that must pass for a rule to fire, or that must fail if its part is `unless`.
#[derive(Clone, Copy, PartialEq)]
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
    for requirement in &requirements {
        if requirement.part == UNLESS && requirements.contains(&Requirement { part: WHEN, ..*requirement }) {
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
