//! Translates one rule of a ShadowAudit or CapFence policy.

use super::{
    build::{QuestionMark, all_of, glob_regex, without_empty},
    source::scalar,
    warnings::Warnings,
};
use crate::domain::{
    decision::Outcome,
    policy::node::{Checked, Node},
    text::quote,
};
use crate::jobs::transfer::import::peers;
use regex::Regex;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// The keys that compare one named value with the rule's.
const EQUALITY_KEYS: [&str; 6] = ["environment", "user_role", "tenant", "table", "tool_name", "risk_level"];
/// The keys among those that describe the call and not the caller, so that an argument may always supply them.
const ARGUMENT_KEYS: [&str; 2] = ["table", "tool_name"];
const OTHER_KEYS: [&str; 17] = [
    "capability",
    "action",
    "id",
    "description",
    "threshold",
    "contains",
    "match_keywords",
    "match_regex",
    "path_prefix",
    "amount_gt",
    "amount_gte",
    "amount_lt",
    "amount_lte",
    "caller_depth_gt",
    "caller_depth_gte",
    "caller_depth_lt",
    "caller_depth_lte",
];

/// The arguments in which ShadowAudit looks for an amount.
const AMOUNT_FIELDS: &str =
    "args.amount or args.total or args.value or args.sum or args.quantity or args.price or args.cost";
/// The arguments in which ShadowAudit looks for a path.
const PATH_FIELDS: &str =
    "args.path or args.file or args.filepath or args.filename or args.target or args.directory or args.root";

/// The tool whose reading of the files is translated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    ShadowAudit,
    CapFence,
}

pub(super) struct TranslatedRule {
    pub outcome: Outcome,
    pub json: Value,
}

pub(super) struct RuleTranslator<'a> {
    pub dialect: Dialect,
    pub warnings: &'a mut Warnings,
    /// The ids that are taken.
    pub ids: &'a mut BTreeSet<String>,
}

/// A rule while its conditions are being translated.
struct RuleBuilder<'a> {
    dialect: Dialect,
    warnings: &'a mut Warnings,
    /// The source's rule.
    node: &'a Node,
    id: String,
    outcome: Outcome,
    /// A glob for `match`, which lets the rule index pass over other actions.
    action_glob: Option<String>,
    when: Vec<Value>,
}

impl RuleTranslator<'_> {
    /// Translates the rule with this number in a section. Gives `None` if the rule must be left out.
    pub fn translate(&mut self, section: &str, number: usize, node: &Node) -> Checked<Option<TranslatedRule>> {
        // CapFence lets a rule be just the name of a capability.
        let bare_capability = if self.dialect == Dialect::CapFence { node.text().ok() } else { None };
        if bare_capability.is_none() {
            check_keys(section, number, node)?;
        }
        // Every section but `rules` is named after its outcome.
        let outcome = match peers::outcome(section) {
            Some(outcome) => outcome,
            None => action_outcome(node)?,
        };
        let wanted_id = node.text_at("id")?.unwrap_or_else(|| format!("{}-{number}", section.replace('_', "-")));
        let id = self.take_id(&wanted_id);
        let capability = match bare_capability {
            Some(capability) => capability.to_owned(),
            None if section == "rules" => node.text_at("capability")?.unwrap_or_else(|| "*".to_owned()),
            None => node.need("capability", "shell.execute")?.text()?.to_owned(),
        };

        let builder = RuleBuilder {
            dialect: self.dialect,
            warnings: self.warnings,
            node,
            id,
            outcome,
            action_glob: None,
            when: Vec::new(),
        };
        builder.build(&capability)
    }

    /// Takes the wanted id or, if that is taken, the first free one of `id-2`, `id-3` and so on.
    fn take_id(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        let mut copy = 1;
        while self.ids.contains(&id) {
            copy += 1;
            id = format!("{wanted}-{copy}");
        }
        self.ids.insert(id.clone());
        id
    }
}

/// The outcome that the `action` of a rule or a risk level names.
pub(super) fn action_outcome(node: &Node) -> Checked<Outcome> {
    let action = node.need("action", "block")?;
    peers::outcome(action.text()?).ok_or_else(|| action.expected("allow, warn, require_approval, deny or block"))
}

/// Refuses an unknown key and an empty condition, since dropping either would widen the rule.
fn check_keys(section: &str, number: usize, node: &Node) -> Checked<()> {
    node.keys("a ShadowAudit rule", &[&OTHER_KEYS[..], &EQUALITY_KEYS].concat())?;
    for entry in node.entries("a map")? {
        if entry.key != "description" && node.each(&entry.key).is_empty() {
            let key = quote(&entry.key);
            let message = format!("{key} has no value in rule {number} of `{section}`; fill it in, or remove it");
            return Err(entry.spot.problem(message));
        }
    }
    Ok(())
}

impl RuleBuilder<'_> {
    fn build(mut self, capability: &str) -> Checked<Option<TranslatedRule>> {
        self.add_capability(capability);
        self.add_keywords()?;

        // A condition that cannot be translated must not make the policy more permissive. A rule that permits is
        // therefore left out, and any other rule fires without that condition.
        let patterns = self.node.texts("match_regex")?;
        match patterns.iter().find(|pattern| Regex::new(pattern).is_err()) {
            Some(pattern) if self.permits() => {
                self.warn_of_unsupported_regex(pattern, "the rule is left out");
                return Ok(None);
            }
            Some(pattern) => self.warn_of_unsupported_regex(pattern, "the rule fires without it"),
            None => self.add_regexes(&patterns),
        }

        self.add_amount()?;
        self.add_caller_depth()?;
        self.add_path_prefix()?;
        for key in EQUALITY_KEYS {
            self.add_equality(key)?;
        }
        if self.node.get("threshold").is_some() {
            self.warn("`threshold` does nothing in ShadowAudit, and is left out");
        }
        if self.outcome == Outcome::Warn && self.dialect == Dialect::ShadowAudit {
            self.warn("it always warns; ShadowAudit blocked instead when the risk score was high");
        }

        let rule = json!({
            "id": self.id,
            "description": self.node.text_at("description")?,
            "match": without_empty(json!({"action": self.action_glob})),
            "when": all_of(&self.when),
            "outcome": self.outcome,
        });
        Ok(Some(TranslatedRule { outcome: self.outcome, json: without_empty(rule) }))
    }

    /// Whether the rule lets an action go ahead.
    fn permits(&self) -> bool {
        self.outcome <= Outcome::Warn
    }

    fn warn(&mut self, message: &str) {
        self.warnings.about_rule(&self.id, message);
    }

    /// Sets the glob for `match`. A glob ignores letter case and the source does not, so an exact test is added too.
    fn add_capability(&mut self, capability: &str) {
        if capability == "*" {
            return;
        }
        let test = match self.dialect {
            Dialect::CapFence => {
                self.action_glob = Some(capfence_glob(capability));
                json!({"regex": capfence_regex(capability)})
            }
            Dialect::ShadowAudit => {
                self.action_glob = Some(capability.to_owned());
                self.shadowaudit_capability_test(capability)
            }
        };
        self.when.push(json!({"action": test}));
    }

    /// ShadowAudit knows only one wildcard, which is `.*` at the end.
    fn shadowaudit_capability_test(&mut self, capability: &str) -> Value {
        let quoted = quote(capability);
        if let Some(prefix) = capability.strip_suffix(".*")
            && !prefix.contains('*')
        {
            self.warn(&format!(
                "{quoted} needs its dot here; ShadowAudit also matched any name that merely starts with {}",
                quote(prefix)
            ));
            return json!({"regex": format!("^{}\\.", regex::escape(prefix))});
        }
        if capability.contains('*') || capability.ends_with(".all") {
            self.warn(&format!("{quoted} is a literal name, as in ShadowAudit, so it is unlikely ever to match"));
        }
        json!(capability)
    }

    fn add_keywords(&mut self) -> Checked<()> {
        for key in ["contains", "match_keywords"] {
            let words = self.node.texts(key)?;
            if !words.is_empty() {
                self.warn(
                    "its words are sought in the values of the arguments; ShadowAudit also found them in key names",
                );
                self.when.push(json!({"args": {"anywhere": {"contains": words}}}));
            }
        }
        Ok(())
    }

    fn add_regexes(&mut self, patterns: &[String]) {
        if patterns.is_empty() {
            return;
        }
        self.warn(
            "its regex is tried on each value; ShadowAudit joined them all first. Name the argument that you mean",
        );
        self.when.push(json!({"args": {"anywhere": {"regex": patterns}}}));
    }

    fn warn_of_unsupported_regex(&mut self, pattern: &str, consequence: &str) {
        let pattern = quote(pattern);
        self.warn(&format!(
            "the regex {pattern} needs backtracking, which is not supported; to be safe, {consequence}"
        ));
    }

    fn add_amount(&mut self) -> Checked<()> {
        let test = self.bounds("amount")?;
        if !test.is_empty() {
            self.warn(
                "an amount that is no plain number, such as \"9,000\", now never allows; ShadowAudit passed over it",
            );
            self.when.push(json!({AMOUNT_FIELDS: test}));
        }
        Ok(())
    }

    fn add_caller_depth(&mut self) -> Checked<()> {
        let mut test = self.bounds("caller_depth")?;
        if !test.is_empty() {
            test.insert("exists".to_owned(), json!(true));
            self.when.push(json!({"context.caller_depth": test}));
        }
        Ok(())
    }

    /// Gathers the keys `NAME_gt`, `NAME_gte`, `NAME_lt` and `NAME_lte` into one test.
    fn bounds(&self, name: &str) -> Checked<Map<String, Value>> {
        let mut test = Map::new();
        for operator in ["gt", "gte", "lt", "lte"] {
            if let Some(bound) = self.node.get(&format!("{name}_{operator}")) {
                test.insert(operator.to_owned(), scalar(bound)?);
            }
        }
        Ok(test)
    }

    fn add_path_prefix(&mut self) -> Checked<()> {
        let Some(prefix) = self.node.text_at("path_prefix")? else { return Ok(()) };
        self.warn("paths are compared by whole segments once `..` is resolved; ShadowAudit compared their text");
        let test = if prefix.starts_with('/') {
            json!({"glob": "/*", "under": prefix})
        } else {
            json!({"regex": format!("^{}", regex::escape(&prefix))})
        };
        self.when.push(json!({PATH_FIELDS: test}));
        Ok(())
    }

    fn add_equality(&mut self, key: &str) -> Checked<()> {
        let Some(wanted) = self.node.get(key) else { return Ok(()) };
        let test = self.equality_test(wanted)?;

        let mut fields = vec![format!("context.{key}")];
        if key == "environment" {
            fields.push(key.to_owned());
        }
        // The agent writes the arguments, so they must not earn it a permission by claiming a role or a tenant.
        if self.permits() && !ARGUMENT_KEYS.contains(&key) {
            self.warn(&format!(
                "`{key}` must come from the context; in ShadowAudit the agent's own argument could claim it"
            ));
        } else {
            fields.push(format!("args.{key}"));
        }
        let alternatives: Vec<_> = fields.iter().map(|field| json!({field: test})).collect();
        self.when.push(json!({"any": alternatives}));
        Ok(())
    }

    /// CapFence reads a value with wildcards as a glob, and ShadowAudit reads it literally.
    fn equality_test(&mut self, wanted: &Node) -> Checked<Value> {
        if let Ok(text) = wanted.text()
            && text.contains(['*', '?'])
        {
            if self.dialect == Dialect::CapFence {
                return Ok(json!({"exists": true, "regex": glob_regex(text, QuestionMark::AnyCharacter)}));
            }
            let quoted = quote(text);
            self.warn(&format!("{quoted} is compared literally, as in ShadowAudit; use `glob` if a pattern was meant"));
        }
        Ok(json!({"exists": true, "eq": scalar(wanted)?}))
    }
}

/// A glob that matches at least the actions of a CapFence capability: all that start as the capability does.
fn capfence_glob(capability: &str) -> String {
    let before_wildcard = capability.split('*').next().unwrap_or_default();
    format!("{}*", before_wildcard.trim_end_matches('.'))
}

/// In CapFence, `*` stands for one segment of a name, and a capability also covers every name below it.
fn capfence_regex(capability: &str) -> String {
    let mut segments = Vec::new();
    for segment in capability.trim_end_matches(".*").split('.') {
        segments.push(if segment == "*" { "[^.]*".to_owned() } else { regex::escape(segment) });
    }
    format!("^{}(\\..*)?$", segments.join("\\."))
}
