//! Checks the top level of a policy document, and assembles the `Policy`. `rule_compiler` compiles the rules.
//!
//! Compiling stops at the first problem, so the order of the checks decides which problem the author is shown.

use super::{
    action_index::ActionIndex,
    compiled::{Policy, invalid_stored_policy},
    node::{Checked, Node, Value},
    prefilter::Prefilter,
    record::Record,
    regexes::Regexes,
    risk::Risk,
    rule::{Rule, TeamDecision},
    rule_compiler::RuleCompiler,
};
use crate::domain::{
    Error, Result,
    digest::Digest,
    json::{self, Json},
    text,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The keys that a policy may have at its top level.
pub const TOP_KEYS: &[&str] = &[
    "version",
    "default",
    "mode",
    "combine",
    "approvers",
    "rules",
    "lists",
    "include",
    "ask_before_acting",
    "risk",
    "escalate",
    "decisions",
    "record",
    "description",
];

const RISK_KEYS: &[&str] =
    &["keywords", "threshold", "outcome", "approvers", "quorum", "expires", "category", "decision", "mode"];
const RULES_MAX: usize = 10_000;
const DOCUMENT_BYTES_MAX: usize = 1 << 20;

impl Policy {
    /// Compiles a policy from its stored form, which is the text of [`Policy::document`].
    ///
    /// A stored document was valid when it was stored, so any error is reported as damage. Use [`Policy::from_yaml`]
    /// for text that a person wrote.
    pub fn from_document(document: &str) -> Result<Self> {
        Self::from_document_with(document, Regexes::default())
    }

    /// Like [`Policy::from_document`], but each regex is compiled when it is first needed. No verdict is given once one
    /// has failed to: see [`Policy::check_regexes`].
    pub(crate) fn from_document_deferring_regexes(document: &str) -> Result<Self> {
        Self::from_document_with(document, Regexes::deferred())
    }

    fn from_document_with(document: &str, regexes: Regexes) -> Result<Self> {
        let compacted = json::compact(document)
            .map_err(|error| Error::damaged(format!("a stored policy is unreadable: {error}")))?;
        let root = Node::from_json(Json(&compacted));
        Self::compile_with(&root, regexes)
            .map_err(|problem| invalid_stored_policy(Digest::of(document), &problem.message))
    }

    /// Compiles a parsed document whose includes have been merged in.
    #[doc(hidden)]
    pub fn compile(root: &Node) -> Checked<Self> {
        Self::compile_with(root, Regexes::default())
    }

    fn compile_with(root: &Node, regexes: Regexes) -> Checked<Self> {
        check_keys_and_version(root)?;
        let document = root.canonical();
        if document.len() > DOCUMENT_BYTES_MAX || root.each("rules").len() > RULES_MAX {
            let message = "the policy is past the limit of 1 MiB or 10,000 rules; give tenants policies of their own";
            return Err(root.spot.problem(message));
        }
        // The description is not used, but it must be text.
        root.text_at("description")?;
        let first_match = root.choice("combine", ["strictest", "first-match"])?;
        check_lists(root)?;
        let record = compile_record(root)?;
        let risk = Arc::new(compile_risk(root, &record)?);
        let decisions = compile_team_decisions(root)?;

        let mut compiler = RuleCompiler::new(root, &record, &risk, &decisions, regexes);
        let mut rules = compiler.written_rules()?;
        if let Some(rule) = compiler.ask_before_acting_rule()? {
            // Under first-match this rule must come first, or an allow rule above it would bypass it.
            let position = if first_match { 0 } else { rules.len() };
            rules.insert(position, rule);
        }
        if let Some(rule) = compiler.risk_rule()? {
            rules.push(rule);
        }
        check_unique_ids(&rules)?;
        let prefilters = rules.iter().map(|rule| Prefilter::of(&rule.scope, compiler.contains_words())).collect();
        let extras = rules.iter().map(|rule| compiler.extras_of(rule)).collect();
        let (trackers, regexes) = compiler.finish();

        let escalate_always = compile_escalate_always(root)?;
        let default = root.parse_at("default")?;
        let only_observes = root.choice("mode", ["enforce", "observe"])?;
        let merge_approvers = root.choice("approvers", ["deciding-rule", "all-rules"])?;
        Ok(Self {
            hash: Digest::of(&document).to_string(),
            document,
            default,
            enforced: !only_observes,
            first_match,
            merge_approvers,
            prefilters,
            extras,
            rule_index: ActionIndex::of(rules.iter().map(|rule| rule.scope.as_ref())),
            tracker_index: ActionIndex::of(trackers.iter().map(|tracker| tracker.scope.as_ref())),
            rules,
            trackers,
            risk,
            escalate_always,
            decisions,
            record,
            regexes,
            parts: None,
        })
    }
}

fn check_keys_and_version(root: &Node) -> Checked<()> {
    if let Value::Null = root.value {
        return Err(root.spot.problem("the policy is empty; begin it with `version: 1`"));
    }
    root.keys("the policy", TOP_KEYS)?;
    let version = root.need("version", "1")?;
    if version.whole(1, 1).is_err() {
        return Err(version.expected("`version: 1`, the only version that this precedent reads"));
    }
    if let Some(include) = root.get("include") {
        let message = "only the command line follows `include`; put the included rules and lists in this text";
        return Err(include.spot.problem(message));
    }
    Ok(())
}

/// Checks that every named list holds only scalars.
fn check_lists(root: &Node) -> Checked<()> {
    let Some(lists) = root.get("lists") else { return Ok(()) };
    for list in lists.entries("a map from name to list")? {
        for item in list.node.items() {
            if matches!(item.value, Value::Null | Value::List(_) | Value::Map(_)) {
                return Err(item.expected("text, a number, true or false"));
            }
        }
    }
    Ok(())
}

fn check_unique_ids(rules: &[Rule]) -> Checked<()> {
    let mut locations = BTreeMap::new();
    for rule in rules {
        if let Some(first) = locations.insert(&rule.id, rule.spot) {
            let id = text::quote(&rule.id);
            let message = format!("the rule id {id} is used twice, first on line {}; rename one", first.line);
            return Err(rule.spot.problem(message));
        }
    }
    Ok(())
}

fn compile_record(root: &Node) -> Checked<Record> {
    match root.get("record") {
        Some(node) => Record::compile(node),
        None => Ok(Record::default()),
    }
}

fn compile_risk(root: &Node, record: &Record) -> Checked<Risk> {
    let Some(node) = root.get("risk") else { return Ok(Risk::default()) };
    node.keys("`risk`", RISK_KEYS)?;
    Risk::compile(node, record)
}

fn compile_escalate_always(root: &Node) -> Checked<Vec<String>> {
    let Some(node) = root.get("escalate") else { return Ok(Vec::new()) };
    node.keys("`escalate`", &["always"])?;
    node.texts("always")
}

fn compile_team_decisions(root: &Node) -> Checked<Vec<TeamDecision>> {
    let mut decisions = Vec::new();
    let mut ids = BTreeSet::new();
    for node in root.each("decisions") {
        let decision = compile_team_decision(node)?;
        if !ids.insert(decision.id.clone()) {
            let id = text::quote(&decision.id);
            return Err(node.spot.problem(format!("the decision id {id} is used twice; rename one")));
        }
        decisions.push(decision);
    }
    Ok(decisions)
}

fn compile_team_decision(node: &Node) -> Checked<TeamDecision> {
    node.keys("a decision", &["id", "statement", "approver", "source"])?;
    let source_entries = match node.get("source") {
        Some(source) => source.keys("`source`", &["kind", "url", "at"])?.entries("a map")?,
        None => Vec::new(),
    };
    let id = node.need("id", "protect-ledger")?.text()?.to_owned();
    let statement = node.text_at("statement")?;
    let approver = node.text_at("approver")?;
    let mut source = BTreeMap::new();
    for entry in source_entries {
        source.insert(entry.key.clone(), entry.node.text()?.to_owned());
    }
    Ok(TeamDecision { id, statement, approver, source })
}
