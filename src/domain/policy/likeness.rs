//! Tells for which actions two policies are the same, so that what one of them found holds for the other.

use super::{
    baseline::ID_PREFIX,
    compiled::{Plan, Policy},
    diff::rules_of,
    implication::members_of,
};
use crate::domain::{digest::Digest, json::Json};
use std::collections::BTreeMap;

/// The keys of a document that are compared rule by rule, or that change no decision.
const NOT_SETTINGS: [&str; 4] = ["rules", "lists", "decisions", "description"];

/// What decides how each rule of a policy behaves.
pub(crate) struct Fingerprint {
    /// What applies even to an action that meets no rule.
    settings: Digest,
    /// By the rule's index. It is `None` if a record does not show all that the rule found.
    rules: Vec<Option<Digest>>,
}

impl Fingerprint {
    pub fn of(policy: &Policy) -> Self {
        let mut rules = Vec::with_capacity(policy.rules.len());
        for (part, prefix) in policy.each_part().zip(["", ID_PREFIX]) {
            add_rules(part, prefix, &mut rules);
        }
        let urgent_categories = policy.escalate_always.join("\n");
        let settings = Digest::of_parts(&[&settings_of(policy.own()).0, urgent_categories.as_bytes()]);
        Self { settings, rules }
    }

    /// Whether an action with these two plans gets the same verdict from both policies, with no state.
    ///
    /// Every rule must be the same, since the rules of one action share a budget for their work.
    pub fn decides_like(&self, plan: &Plan, other: &Self, other_plan: &Plan) -> bool {
        let is_same_rule = |(rule, other_rule): (&u32, &u32)| {
            let digest = self.rules[*rule as usize];
            digest.is_some() && digest == other.rules[*other_rule as usize]
        };
        self.settings == other.settings
            && plan.trackers.is_empty()
            && plan.rules.len() == other_plan.rules.len()
            && plan.rules.iter().zip(&other_plan.rules).all(is_same_rule)
    }
}

fn settings_of(part: &Policy) -> Digest {
    let mut text = String::new();
    for (key, value) in members_of(Some(Json(&part.document))) {
        if !NOT_SETTINGS.contains(&&*key) {
            text.extend([&*key, ":", value.0, ","]);
        }
    }
    Digest::of(text)
}

fn add_rules(part: &Policy, prefix: &str, digests: &mut Vec<Option<Digest>>) {
    let document = Json(&part.document);
    let settings = settings_of(part);
    let lists = Digest::of(document.get("lists").map_or("", |lists| lists.0));
    let written: BTreeMap<_, _> = rules_of(document).into_iter().map(|rule| (rule.id, rule.json.0)).collect();
    for (index, rule) in (0..).zip(&part.rules) {
        // A rule that is not written out comes from a setting, such as `risk`.
        let text = written.get(&rule.id).copied().unwrap_or_default();
        let may_use_lists = text.is_empty() || text.contains("list");
        let lists = if may_use_lists { lists } else { Digest::default() };
        let digest = Digest::of_parts(&[&settings.0, &lists.0, prefix.as_bytes(), rule.id.as_bytes(), text.as_bytes()]);
        digests.push(is_shown_by_record(part, index).then_some(digest));
    }
}

fn is_shown_by_record(part: &Policy, index: u32) -> bool {
    let rule = part.rule(index);
    let needs_state = rule.after.is_some() || rule.limit.is_some() || part.rule_reads_origins(index);
    // The rules of time zones change between releases.
    let needs_calendar = !rule.during.is_empty();
    // Missing context makes a candidate's rule unknown. The record shows that only if it lists the rule as undetermined.
    let hides_doubt = rule.observe || part.first_match;
    let reads_context = rule.scope.fields.iter().any(|field| field.is_in_context());
    !(needs_state || needs_calendar || (hides_doubt && reads_context))
}
