//! What a new policy takes away from an old one, told from the two documents alone.
//!
//! A replay shows only what recorded calls met. This also names the rules that none did. It errs towards naming: a
//! rewritten condition is named unless it is plainly as wide as before.

use super::{
    Policy, Rule, diff,
    glob::Glob,
    implication::{each, implies, with_lists},
};
use crate::domain::{decision::Outcome, json::Json, named_enum, text::fold};
use serde::Serialize;
use std::collections::BTreeMap;

named_enum! { Loss, "change" { Removed = "removed", Weakened = "weakened" } }

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Weakening {
    /// A rule's id, or a setting's name in brackets.
    pub id: String,
    pub change: Loss,
    pub why: String,
}

/// A rule with its policy, and its text with the lists filled in. `risk` and `ask_before_acting` have no text.
struct Written<'a> {
    policy: &'a Policy,
    rule: &'a Rule,
    text: String,
}

pub(crate) fn between(old: &Policy, new: &Policy) -> Vec<Weakening> {
    if old.hash == new.hash {
        return Vec::new();
    }
    let old_rules = written(old);
    let new_rules = written(new);
    let mut found = settings(old, new);
    for before in old_rules.iter().filter(|before| before.rule.outcome > Outcome::Allow && !before.rule.observe) {
        if always_gets_more_than(new, before.rule.outcome) {
            continue;
        }
        let (change, why) = match namesake(&new_rules, before) {
            Some(after) => (Loss::Weakened, after.weaker_than(before).join("; ")),
            None => (Loss::Removed, format!("it gave `{}`", before.rule.outcome)),
        };
        // A rule that was only renamed, or that another takes over, has lost nothing.
        if !why.is_empty() && new_rules.iter().all(|other| !other.weaker_than(before).is_empty()) {
            found.push(Weakening { id: before.rule.id.clone(), change, why });
        }
    }
    // A rule is an exception if an action that it matches could otherwise get a stricter outcome.
    let otherwise = if new.first_match { Outcome::Block } else { old.default_outcome() };
    for after in new_rules.iter().filter(|after| after.rule.outcome < otherwise && !after.rule.observe) {
        let made_before = |before: &Written| {
            !before.rule.observe && before.rule.outcome <= after.rule.outcome && before.narrower_than(after).is_empty()
        };
        let is_named = found.iter().any(|weakening| weakening.id == after.rule.id);
        if !is_named && !namesake(&old_rules, after).into_iter().chain(&old_rules).any(made_before) {
            let why = format!("it may give `{}` to actions that got a stricter outcome", after.rule.outcome);
            found.push(Weakening { id: after.rule.id.clone(), change: Loss::Weakened, why });
        }
    }
    found
}

/// Whether every action is blocked under the policy, or gets a stricter outcome than this one.
fn always_gets_more_than(policy: &Policy, outcome: Outcome) -> bool {
    let enforcing = policy.rules.iter().filter(|rule| !rule.observe).map(|rule| rule.outcome);
    enforcing.chain([policy.default_outcome()]).all(|other| other == Outcome::Block || other > outcome)
}

fn written(policy: &Policy) -> Vec<Written<'_>> {
    let document = Json(&policy.document);
    let lists = document.get("lists").unwrap_or(Json::NULL);
    let texts: BTreeMap<_, _> = diff::rules(document).into_iter().collect();
    let text = |rule: &Rule| texts.get(&rule.id).map_or("{}".to_owned(), |text| with_lists(*text, lists));
    policy.rules.iter().map(|rule| Written { policy, rule, text: text(rule) }).collect()
}

fn namesake<'a, 'p>(rules: &'a [Written<'p>], other: &Written) -> Option<&'a Written<'p>> {
    rules.iter().find(|written| written.rule.id == other.rule.id)
}

fn settings(old: &Policy, new: &Policy) -> Vec<Weakening> {
    let mut found = Vec::new();
    let mut note = |id: &str, why: String| found.push(Weakening { id: id.to_owned(), change: Loss::Weakened, why });
    if old.enforced && !new.enforced {
        note("(mode)", "the policy only observes, and stops nothing".to_owned());
    }
    if new.default_outcome() < old.default_outcome() {
        note("(default)", format!("it goes from `{}` to `{}`", old.default_outcome(), new.default_outcome()));
    }
    if new.first_match && !old.first_match {
        note("(combine)", "the first rule that fires decides, where the strictest did".to_owned());
    } else if new.first_match && diff::Diff::between(&old.document, &new.document).reordered {
        note("(combine)", "the rules stand in another order, and the first that fires decides".to_owned());
    }
    if old.merge_approvers && !new.merge_approvers {
        note("(approvers)", "a hold no longer takes the highest quorum of the rules that fired".to_owned());
    }
    let weights: BTreeMap<_, _> = new.risk.keywords.iter().map(|(word, weight)| (fold(word), *weight)).collect();
    let is_lighter = |(word, weight): &&(String, u32)| weights.get(&fold(word)).copied().unwrap_or(0) < *weight;
    if let Some((word, _)) = old.risk.keywords.iter().find(is_lighter) {
        note("(risk)", format!("the keyword `{word}` weighs less, or is gone"));
    }
    found
}

impl Written<'_> {
    fn part(&self, key: &str) -> Option<Json<'_>> {
        Json(&self.text).get(key)
    }

    /// The ways in which this rule may stop less than `other`.
    fn weaker_than(&self, other: &Written) -> Vec<String> {
        let (rule, old) = (self.rule, other.rule);
        let mut reasons = Vec::new();
        if rule.observe {
            reasons.push("it only observes".to_owned());
        }
        if rule.outcome < old.outcome {
            reasons.push(format!("its outcome goes from `{}` to `{}`", old.outcome, rule.outcome));
        }
        if rule.outcome == Outcome::RequireApproval && old.outcome == Outcome::RequireApproval {
            if rule.quorum < old.quorum {
                reasons.push(format!("its quorum goes from {} to {}", old.quorum, rule.quorum));
            }
            let is_new = |name: &String| old.approvers.iter().all(|known| fold(known) != fold(name));
            if !old.approvers.is_empty() && (rule.approvers.is_empty() || rule.approvers.iter().any(is_new)) {
                reasons.push("others may approve".to_owned());
            }
        }
        reasons.extend(self.narrower_than(other));
        reasons
    }

    /// The ways in which this rule may fail to fire where `other` does.
    fn narrower_than(&self, other: &Written) -> Vec<String> {
        let mut reasons = Vec::new();
        if !self.takes_the_actions_of(other) {
            reasons.push("it matches fewer actions".to_owned());
        }
        for key in ["match", "when", "unless", "during", "after"] {
            let Some(own) = self.part(key) else { continue };
            let is_as_wide = match (key, other.part(key)) {
                ("match", old) => own.entries().filter(|(field, _)| field != "action").all(|(field, wide)| {
                    old.and_then(|old| old.get(&field)).is_some_and(|narrow| implies(narrow, wide))
                }),
                (_, None) => false,
                ("when", Some(old)) => implies(old, own),
                ("unless", Some(old)) => implies(own, old),
                ("during", Some(old)) => each(old).iter().all(|window| each(own).contains(window)),
                (_, Some(old)) => own == old,
            };
            if !is_as_wide {
                reasons.push(format!("its `{key}` has changed, so it may fire less often"));
            }
        }
        reasons.extend(self.looser_limit(other));
        reasons.extend(self.higher_threshold(other));
        reasons
    }

    fn takes_the_actions_of(&self, other: &Written) -> bool {
        let Some(own) = &self.rule.scope.actions else { return true };
        let is_taken = |glob: &Glob| own.iter().any(|wide| wide.covers(glob));
        other.rule.scope.actions.as_ref().map_or_else(|| is_taken(&Glob::new("*")), |globs| globs.iter().all(is_taken))
    }

    fn looser_limit(&self, other: &Written) -> Option<String> {
        let limit = self.rule.limit?;
        let Some(old) = other.rule.limit else { return Some("it fires only above a limit".to_owned()) };
        let window = self.policy.tracker(limit.tracker).window;
        let old_window = other.policy.tracker(old.tracker).window;
        let differs = |key: &&str| {
            self.part("limit").and_then(|own| own.get(key)) != other.part("limit").and_then(|old| old.get(key))
        };
        if limit.max > old.max {
            Some(format!("its limit goes from {} to {}", old.max, limit.max))
        } else if window.0 < old_window.0 {
            Some(format!("its window goes from {old_window} to {window}"))
        } else {
            ["per", "sum", "outcomes"].into_iter().find(differs).map(|key| format!("its limit has another `{key}`"))
        }
    }

    /// The threshold, if this is the rule that `risk` stands for.
    fn threshold(&self) -> Option<u32> {
        if self.rule.id == "risk" { self.policy.risk.threshold } else { None }
    }

    fn higher_threshold(&self, other: &Written) -> Option<String> {
        match (other.threshold(), self.threshold()?) {
            (Some(old), own) if own <= old => None,
            (Some(old), own) => Some(format!("its threshold goes from {old} to {own}")),
            (None, _) => Some("it fires only from a risk score on".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        // In each pair the second is the weaker, so the change back must not be named.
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
