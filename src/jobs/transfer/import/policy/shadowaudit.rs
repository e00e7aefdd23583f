//! Translates a ShadowAudit policy as a whole: its files, the order of its rules, and its risk levels. CapFence reads
//! the same files with other meanings.

use super::{
    build::without_empty,
    shadowaudit_rule::{Dialect, RuleTranslator, TranslatedRule, action_outcome},
    source::{self, scalar},
    warnings::Warnings,
};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    policy::node::{Checked, Node},
};
use crate::storage::files;
use serde_json::{Map, Value, json};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// The top-level keys that hold rules, in the order in which their rules are tried.
const SECTIONS: [&str; 4] = ["rules", "deny", "require_approval", "allow"];
/// The top-level keys that only describe the policy.
const DESCRIPTIVE_KEYS: [&str; 3] = ["version", "policy_name", "description"];
/// The top-level keys that look like settings, but that ShadowAudit ignores.
const IGNORED_KEYS: [&str; 2] = ["enforcement_mode", "approval_timeout_seconds"];

/// The risk levels above `low`. A level is reached when the score is above its factor times the category's `delta`.
const LEVEL_FACTORS: [(&str, f64); 3] = [("critical", 1.5), ("high", 1.0), ("medium", 0.5)];
/// Stands in for a `delta` that is no number.
const DEFAULT_DELTA: f64 = 0.1;

const EXTENDS_DEPTH_MAX: usize = 16;
const RULES_MAX: usize = 10_000;

struct PolicyTranslator<'a> {
    dialect: Dialect,
    warnings: &'a mut Warnings,
    rules: Vec<TranslatedRule>,
    /// The ids that rules have been given.
    ids: BTreeSet<String>,
    /// The outcome of each risk level that the files name.
    levels: BTreeMap<String, Outcome>,
    /// The keywords of each risk category, which become the policy's `lists`.
    lists: Map<String, Value>,
}

pub(super) fn translate(
    path: &Path,
    dialect: Dialect,
    taxonomy: Option<&Path>,
    warnings: &mut Warnings,
) -> Result<Value> {
    let mut translator = PolicyTranslator {
        dialect,
        warnings,
        rules: Vec::new(),
        ids: BTreeSet::new(),
        levels: BTreeMap::new(),
        lists: Map::new(),
    };
    translator.add_file(path, 0)?;

    let mut default = Outcome::Block;
    if dialect == Dialect::CapFence {
        translator.arrange_as_capfence();
    } else if !translator.levels.is_empty() {
        default = translator.outcome_of_level("low");
        translator.add_scored_levels(path, taxonomy)?;
    }

    let rules: Vec<_> = translator.rules.into_iter().map(|rule| rule.json).collect();
    let lists = translator.lists;
    let policy = json!({"version": 1, "combine": "first-match", "default": default, "rules": rules, "lists": lists});
    Ok(without_empty(policy))
}

impl PolicyTranslator<'_> {
    /// Adds a file and those that it extends. Its own rules come before theirs, and its levels override theirs.
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        if depth > EXTENDS_DEPTH_MAX || self.rules.len() > RULES_MAX {
            return Err(Error::input(format!(
                "{}: `extends` goes round in a circle, or on too far; remove one",
                path.display()
            )));
        }
        let parents = source::read(path, |root| {
            self.add_document(root)?;
            root.texts("extends")
        })?;
        for parent in parents.iter().rev() {
            self.add_file(&find_parent(path, parent), depth + 1)?;
        }
        Ok(())
    }

    fn add_document(&mut self, root: &Node) -> Checked<()> {
        let known_keys = [&SECTIONS[..], &DESCRIPTIVE_KEYS, &IGNORED_KEYS, &["risk_levels", "extends"]].concat();
        root.keys("a ShadowAudit policy", &known_keys)?;
        for key in IGNORED_KEYS {
            if root.get(key).is_some() {
                self.warnings.about_policy(format!("`{key}` does nothing in ShadowAudit, and is left out"));
            }
        }

        let mut rule_translator = RuleTranslator { dialect: self.dialect, warnings: self.warnings, ids: &mut self.ids };
        for section in SECTIONS {
            for (number, node) in (1..).zip(root.each(section)) {
                if let Some(rule) = rule_translator.translate(section, number, node)? {
                    self.rules.push(rule);
                }
            }
        }

        if let Some(levels) = root.get("risk_levels") {
            levels.keys("`risk_levels`", &["low", "medium", "high", "critical"])?;
            for level in levels.entries("a map")? {
                let outcome = action_outcome(&level.node)?;
                self.levels.entry(level.key.clone()).or_insert(outcome);
            }
        }
        Ok(())
    }

    /// A level that the files leave out blocks.
    fn outcome_of_level(&self, level: &str) -> Outcome {
        self.levels.get(level).copied().unwrap_or(Outcome::Block)
    }

    /// CapFence tries denials, then approvals, then the risk level that the caller sends, and then the rules that
    /// allow or warn, in their written order.
    fn arrange_as_capfence(&mut self) {
        self.rules.sort_by_key(|rule| Reverse(rule.outcome.max(Outcome::Warn)));
        let stopping_rules = self.rules.partition_point(|rule| rule.outcome > Outcome::Warn);
        let permitting_rules = self.rules.split_off(stopping_rules);
        for (level, &outcome) in &self.levels {
            if outcome != Outcome::Allow {
                let when = json!({"context.risk_level": {"exists": true, "eq": level}});
                self.rules.push(level_rule(level, when, outcome));
            }
        }
        self.rules.extend(permitting_rules);
    }

    /// ShadowAudit scores a call that no rule matches by the keywords of a taxonomy. This adds a rule for each level.
    fn add_scored_levels(&mut self, policy_path: &Path, taxonomy: Option<&Path>) -> Result<()> {
        let Some(taxonomy) = taxonomy.map(Path::to_owned).or_else(|| find_taxonomy(policy_path)) else {
            self.warnings.about_policy(
                "risk_levels: with no keywords every call is `low`; give ShadowAudit's taxonomy with --taxonomy FILE",
            );
            return Ok(());
        };
        self.warnings.about_policy(format!(
            "risk_levels: scored by the keywords of {}, in the category that the caller sends as context.risk_category; an unknown category is `low`",
            taxonomy.display()
        ));
        source::read(&taxonomy, |root| {
            for (level, factor) in LEVEL_FACTORS {
                let when = self.level_condition(root, factor)?;
                self.rules.push(level_rule(level, when, self.outcome_of_level(level)));
            }
            Ok(())
        })
    }

    /// The condition under which a call reaches a level. ShadowAudit's score is the fraction of a category's keywords
    /// that are found, so in each category the level comes down to a least number of keywords.
    fn level_condition(&mut self, taxonomy: &Node, factor: f64) -> Checked<Value> {
        let mut by_category = Vec::new();
        for category in taxonomy.need("categories", "{}")?.entries("a map of categories")? {
            let name = &category.key;
            let keywords = category.node.texts("risk_keywords")?;
            let delta = scalar(category.node.need("delta", "0.1")?)?.as_f64().unwrap_or(DEFAULT_DELTA);
            let reaches_level = |found: &usize| *found as f64 / keywords.len() as f64 > factor * delta;
            let Some(least) = (1..=keywords.len()).find(reaches_level) else { continue };
            by_category.push(json!({
                "context.risk_category": {"exists": true, "eq": name},
                "args": {"mentions": {"words": {"list": name}, "at_least": least}},
            }));
            self.lists.insert(name.clone(), json!(keywords));
        }
        Ok(json!({"any": by_category}))
    }
}

fn level_rule(level: &str, when: Value, outcome: Outcome) -> TranslatedRule {
    TranslatedRule { outcome, json: json!({"id": format!("risk-{level}"), "when": when, "outcome": outcome}) }
}

/// ShadowAudit looks for an extended file in the working folder. People tend to put it beside the file that extends
/// it, so that place is tried next.
fn find_parent(child: &Path, name: &str) -> PathBuf {
    let in_working_folder = PathBuf::from(name);
    if in_working_folder.exists() { in_working_folder } else { files::parent(child).join(name) }
}

/// Looks for a taxonomy beside the policy, and then one folder up.
fn find_taxonomy(policy_path: &Path) -> Option<PathBuf> {
    let folder = files::parent(policy_path);
    [folder.join("taxonomy.json"), folder.join("../taxonomy.json")].into_iter().find(|path| path.exists())
}
