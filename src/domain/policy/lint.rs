//! Warnings about a valid policy. Each is certain: a rule that is named here cannot do its job.

use super::{
    Policy, Rule,
    condition::{Comparison, Test, TextTest},
    node::Problem,
};
use crate::domain::{
    decimal::Decimal,
    decision::Outcome,
    proposal::ESCALATE,
    text::{is_invisible, quote},
};

pub fn warnings(policy: &Policy) -> Vec<Problem> {
    let certain: Vec<_> = policy.rules.iter().enumerate().filter(|(_, rule)| is_unconditional(rule)).collect();
    let mut found = Vec::new();
    for (index, rule) in policy.rules.iter().enumerate() {
        let mut warn = |what: String| found.push(rule.spot.problem(format!("the rule {} {what}", quote(&rule.id))));
        let mut covering = certain.iter().filter(|(other, wider)| *other != index && covers(wider, rule));
        let beats = |(other, wider): &&(usize, &Rule)| match policy.first_match {
            true => *other < index,
            false => wider.outcome > rule.outcome || (wider.outcome == rule.outcome && *other < index),
        };
        if let Some(why) = never_fires(policy, rule) {
            warn(format!("can never fire: {why}"));
        } else if matches!(rule.scope.actions.as_deref(), Some([only]) if only.literal() == Some(ESCALATE)) {
            warn(
                "may never fire: rules apply to `escalate` only if a tool has that name; route a request for attention with `escalate.always`"
                    .to_owned(),
            );
        } else if rule.observe {
            continue;
        } else if let Some((_, wider)) = covering.clone().find(beats) {
            let fix = if wider.outcome > rule.outcome && !policy.first_match {
                "put the exception in that rule's `unless`"
            } else {
                "move it up, or narrow the other"
            };
            warn(format!(
                "can never decide: {} ({}) fires whenever it does, and wins; {fix}",
                quote(&wider.id),
                wider.outcome
            ));
        } else if rule.limit.is_some() && rule.outcome < policy.default_outcome() && covering.next().is_none() {
            warn(format!(
                "has a limit that loosens the default: an action gets `{}` under the limit but `{}` over it; add a rule that allows the action, and let this one tighten it",
                policy.default_outcome(),
                rule.outcome
            ));
        }
        let texts = rule
            .scope
            .actions
            .iter()
            .flatten()
            .map(ToString::to_string)
            .chain(rule.scope.fields.iter().map(|field| field.name.clone()));
        if let Some(odd) =
            { texts }.find(|text| text.contains(|c: char| !c.is_ascii() && (c.is_whitespace() || is_invisible(c))))
        {
            warn(format!(
                "may never fire: {} holds a no-break space or an invisible character; retype it",
                quote(&odd)
            ));
        }
        if rule.outcome != Outcome::RequireApproval && (!rule.approvers.is_empty() || rule.quorum > 1) {
            warn(format!("names approvers, but its outcome is `{}`; only `require_approval` asks them", rule.outcome));
        }
    }
    found
}

fn is_unconditional(rule: &Rule) -> bool {
    !rule.observe && rule.during.is_empty() && rule.after.is_none() && rule.limit.is_none()
}

/// The tests that must all hold, and those that must not, each as its field and text.
fn demands(rule: &Rule) -> Option<Vec<(&str, &str, &str)>> {
    let mut found = Vec::new();
    for (part, test) in &rule.scope.parts {
        let tests = conjuncts(test);
        for test in &tests {
            let Test::Field(field, _, written) = test else { return None };
            // Failing one test of several is a wider condition than failing that test alone.
            if *part == "unless" && tests.len() > 1 {
                return None;
            }
            found.push((*part, &*field.name, &**written));
        }
    }
    Some(found)
}

fn conjuncts(test: &Test) -> Vec<&Test> {
    if let Test::All(tests) = test { tests.iter().flat_map(conjuncts).collect() } else { vec![test] }
}

/// Whether `wider` fires whenever `rule` does.
fn covers(wider: &Rule, rule: &Rule) -> bool {
    let actions = match (&wider.scope.actions, &rule.scope.actions) {
        (None, _) => true,
        (Some(wide), None) => wide.iter().any(|glob| glob.covers(&super::glob::Glob::new("*"))),
        (Some(wide), Some(narrow)) => narrow.iter().all(|glob| wide.iter().any(|other| other.covers(glob))),
    };
    actions
        && demands(wider).is_some_and(|wide| {
            let narrow = demands(rule).unwrap_or_default();
            wide.iter().all(|demand| narrow.contains(demand))
        })
}

fn never_fires(policy: &Policy, rule: &Rule) -> Option<String> {
    if rule.scope.actions.as_deref().is_some_and(<[_]>::is_empty) {
        return Some("its list of actions is empty; add one".to_owned());
    }
    if !rule.during.is_empty() && rule.during.iter().all(|window| window.is_never()) {
        return Some("`during` holds no time; note that `until` is not included".to_owned());
    }
    let most = policy.risk.keywords.iter().map(|(_, weight)| weight).sum::<u32>();
    if rule.id == "risk" && policy.risk.threshold.is_some_and(|threshold| threshold > most) {
        return Some(format!("all the keywords together weigh {most}; lower the threshold"));
    }
    let demanded = demands(rule).unwrap_or_default();
    if let Some((_, field, _)) =
        demanded.iter().find(|(part, field, test)| *part == "unless" && demanded.contains(&("when", field, test)))
    {
        return Some(format!("`when` and `unless` make the same test of `{field}`; remove one"));
    }
    let required = rule.scope.parts.iter().filter(|(part, _)| *part != "unless").flat_map(|(_, test)| conjuncts(test));
    required.into_iter().find_map(|test| match test {
        Test::Field(field, test, _) if is_impossible(&conjuncts(test)) => {
            Some(format!("no value of `{}` passes its test; check the operands", field.name))
        }
        _ => None,
    })
}

fn is_impossible(tests: &[&Test]) -> bool {
    let bounds: Vec<_> = tests
        .iter()
        .filter_map(
            |test| if let Test::Compare(how, limit) = test { Some((*how, Decimal::parse(limit)?)) } else { None },
        )
        .collect();
    let is_lower = |how: &Comparison| matches!(how, Comparison::Above | Comparison::AtLeast);
    let crossed = bounds.iter().filter(|(how, _)| is_lower(how)).any(|(lower, from)| {
        let mut uppers = bounds.iter().filter(|(how, _)| !is_lower(how));
        uppers.any(|(upper, to)| !lower.accepts(to.compare(from)) || !upper.accepts(from.compare(to)))
    });
    let needs_value = tests.iter().any(|test| matches!(test, Test::In(_) | Test::Compare(..) | Test::Text(_)));
    crossed
        || tests.iter().any(|test| match test {
            Test::In(set) => set.texts.is_empty() && set.numbers.is_empty() && set.flags.is_empty(),
            Test::Text(TextTest::Glob(globs)) => globs.is_empty(),
            Test::Any(tests) => tests.is_empty(),
            Test::Exists(false) => needs_value,
            _ => false,
        })
}
