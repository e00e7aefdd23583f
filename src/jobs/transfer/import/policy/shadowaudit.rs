//! ShadowAudit policies, and CapFence's reading of the same files.

use super::{Notes, all_of, glob_regex, read, scalar, tidy};
use crate::domain::{
    Error, Result,
    decision::Outcome,
    policy::node::{Checked, Node},
    text::quote,
};
use crate::jobs::transfer::import::peers;
use crate::storage::files;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

const SECTIONS: [&str; 4] = ["rules", "deny", "require_approval", "allow"];
const IGNORED: [&str; 5] = ["version", "policy_name", "description", "enforcement_mode", "approval_timeout_seconds"];
const LEVELS: [(&str, f64); 3] = [("critical", 1.5), ("high", 1.0), ("medium", 0.5)];
const EQUALITIES: [&str; 6] = ["environment", "user_role", "tenant", "table", "tool_name", "risk_level"];
const RULE_KEYS: [&str; 17] = [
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
const AMOUNT: &str = "args.amount or args.total or args.value or args.sum or args.quantity or args.price or args.cost";
const PATH: &str =
    "args.path or args.file or args.filepath or args.filename or args.target or args.directory or args.root";

struct Translator<'a> {
    capfence: bool,
    notes: &'a mut Notes,
    rules: Vec<(Outcome, Value)>,
    levels: BTreeMap<String, Outcome>,
    ids: BTreeSet<String>,
}

pub(super) fn translate(path: &Path, capfence: bool, taxonomy: Option<&Path>, notes: &mut Notes) -> Result<Value> {
    let mut translator =
        Translator { capfence, notes, rules: Vec::new(), levels: BTreeMap::new(), ids: BTreeSet::new() };
    translator.file(path, 0)?;
    let Translator { mut rules, levels, notes, .. } = translator;
    let (mut lists, mut default) = (serde_json::Map::new(), Outcome::Block);
    if capfence {
        // Denials, then approvals, then the caller's risk level, then the first allow or warn.
        rules.sort_by_key(|(outcome, _)| std::cmp::Reverse(Outcome::Warn.max(*outcome)));
        let level = |(name, outcome): (&String, &Outcome)| {
            (
                *outcome,
                json!({"id": format!("risk-{name}"), "when": {"context.risk_level": {"exists": true, "eq": name}}, "outcome": outcome}),
            )
        };
        let place = rules.partition_point(|(outcome, _)| *outcome > Outcome::Warn);
        rules.splice(place..place, levels.iter().filter(|(_, outcome)| **outcome != Outcome::Allow).map(level));
    } else if !levels.is_empty() {
        default = levels.get("low").copied().unwrap_or(Outcome::Block);
        let beside = [files::parent(path).join("taxonomy.json"), files::parent(path).join("../taxonomy.json")]
            .into_iter()
            .find(|path| path.exists());
        match taxonomy.or(beside.as_deref()) {
            Some(taxonomy) => {
                notes.0.push(format!("risk_levels: scored by the keywords of {}, in the category that the caller sends as context.risk_category; an unknown category is `low`", taxonomy.display()));
                rules.extend(read(taxonomy, |root| risk_rules(root, &levels, &mut lists))?);
            }
            None => notes.0.push(
                "risk_levels: with no keywords every call is `low`; give ShadowAudit's taxonomy with --taxonomy FILE"
                    .to_owned(),
            ),
        }
    }
    let rules: Vec<_> = rules.into_iter().map(|(_, rule)| rule).collect();
    Ok(tidy(json!({"version": 1, "combine": "first-match", "default": default, "rules": rules, "lists": lists})))
}

/// ShadowAudit's score is the share of a category's keywords that are found, so each level is a least count.
fn risk_rules(
    taxonomy: &Node,
    levels: &BTreeMap<String, Outcome>,
    lists: &mut serde_json::Map<String, Value>,
) -> Checked<Vec<(Outcome, Value)>> {
    let mut rules = Vec::new();
    for (level, factor) in LEVELS {
        let mut reached = Vec::new();
        for category in taxonomy.need("categories", "{}")?.entries("a map of categories")? {
            let (words, delta) = (
                category.node.texts("risk_keywords")?,
                scalar(category.node.need("delta", "0.1")?)?.as_f64().unwrap_or(0.1),
            );
            if let Some(least) = (1..=words.len()).find(|found| *found as f64 / words.len() as f64 > factor * delta) {
                let mentions = json!({"words": {"list": category.key}, "at_least": least});
                reached.push(json!({"context.risk_category": {"exists": true, "eq": category.key}, "args": {"mentions": mentions}}));
                lists.insert(category.key.clone(), json!(words));
            }
        }
        let outcome = levels.get(level).copied().unwrap_or(Outcome::Block);
        rules.push((outcome, json!({"id": format!("risk-{level}"), "when": {"any": reached}, "outcome": outcome})));
    }
    Ok(rules)
}

fn action(node: &Node) -> Checked<Outcome> {
    let word = node.need("action", "block")?;
    peers::outcome(word.text()?).ok_or_else(|| word.expected("allow, warn, require_approval, deny or block"))
}

impl Translator<'_> {
    /// A file's own rules come before those of its parents, and its levels override theirs.
    fn file(&mut self, path: &Path, depth: usize) -> Result<()> {
        if depth > 16 || self.rules.len() > 10_000 {
            return Err(Error::input(format!(
                "{}: `extends` goes round in a circle, or on too far; remove one",
                path.display()
            )));
        }
        let parents = read(path, |root| {
            root.keys("a ShadowAudit policy", &[&SECTIONS[..], &IGNORED, &["risk_levels", "extends"]].concat())?;
            for key in IGNORED[3..].iter().filter(|key| root.get(key).is_some()) {
                self.notes.0.push(format!("`{key}` does nothing in ShadowAudit, and is left out"));
            }
            for section in SECTIONS {
                root.each(section).iter().zip(1..).try_for_each(|(node, number)| self.rule(section, number, node))?;
            }
            for level in root.get("risk_levels").map_or(Ok(Vec::new()), |levels| {
                levels.keys("`risk_levels`", &["low", "medium", "high", "critical"])?.entries("a map")
            })? {
                self.levels.entry(level.key.clone()).or_insert(action(&level.node)?);
            }
            root.texts("extends")
        })?;
        // ShadowAudit looks in the working folder; beside the file is where people put them.
        let find = |name: &String| {
            Some(Path::new(name).to_owned())
                .filter(|found| found.exists())
                .unwrap_or_else(|| files::parent(path).join(name))
        };
        parents.iter().rev().try_for_each(|parent| self.file(&find(parent), depth + 1))
    }

    fn rule(&mut self, section: &str, number: usize, node: &Node) -> Checked<()> {
        let bare = node.text().ok().filter(|_| self.capfence);
        if bare.is_none() {
            node.keys("a ShadowAudit rule", &[&RULE_KEYS[..], &EQUALITIES].concat())?;
            // Dropping an empty condition would widen the rule.
            if let Some(empty) = node
                .entries("a map")?
                .into_iter()
                .find(|entry| entry.key != "description" && node.each(&entry.key).is_empty())
            {
                return Err(empty.spot.problem(format!(
                    "{} has no value in rule {number} of `{section}`; fill it in, or remove it",
                    quote(&empty.key)
                )));
            }
        }
        let outcome = peers::outcome(section).map_or_else(|| action(node), Ok)?;
        let wanted = node.text_at("id")?.unwrap_or_else(|| format!("{}-{number}", section.replace('_', "-")));
        let id = (1..)
            .map(|copy| if copy == 1 { wanted.clone() } else { format!("{wanted}-{copy}") })
            .find(|id| self.ids.insert(id.clone()))
            .unwrap_or_default();
        let capability = match (bare, section) {
            (Some(bare), _) => bare.to_owned(),
            (_, "rules") => node.text_at("capability")?.unwrap_or("*".to_owned()),
            _ => node.need("capability", "shell.execute")?.text()?.to_owned(),
        };
        let (glob, mut when) = self.capability(&id, &capability);
        if !self.conditions(&id, outcome, node, &mut when)? {
            return Ok(());
        }
        let rule = json!({"id": id, "description": node.text_at("description")?, "match": tidy(json!({"action": glob})), "when": all_of(when), "outcome": outcome});
        self.rules.push((outcome, tidy(rule)));
        Ok(())
    }

    /// A glob for the rule index, and a test that keeps the peer's exact letter case.
    fn capability(&mut self, id: &str, capability: &str) -> (Option<String>, Vec<Value>) {
        let (glob, test) = match capability.strip_suffix(".*") {
            _ if capability == "*" => return (None, Vec::new()),
            _ if self.capfence => {
                let parts = capability
                    .trim_end_matches(".*")
                    .split('.')
                    .map(|part| if part == "*" { "[^.]*".to_owned() } else { regex::escape(part) });
                let parts = parts.collect::<Vec<_>>().join("\\.");
                (
                    format!("{}*", capability.split('*').next().unwrap_or_default().trim_end_matches('.')),
                    json!({"regex": format!("^{parts}(\\..*)?$")}),
                )
            }
            Some(prefix) if !prefix.contains('*') => {
                self.notes.rule(
                    id,
                    &format!(
                        "{} needs its dot here; ShadowAudit also matched any name that merely starts with {}",
                        quote(capability),
                        quote(prefix)
                    ),
                );
                (capability.to_owned(), json!({"regex": format!("^{}\\.", regex::escape(prefix))}))
            }
            _ => {
                if capability.contains('*') || capability.ends_with(".all") {
                    self.notes.rule(
                        id,
                        &format!(
                            "{} is a literal name, as in ShadowAudit, so it is unlikely ever to match",
                            quote(capability)
                        ),
                    );
                }
                (capability.to_owned(), json!(capability))
            }
        };
        (Some(glob), vec![json!({"action": test})])
    }

    /// Gives false if the rule must be left out.
    fn conditions(&mut self, id: &str, outcome: Outcome, node: &Node, when: &mut Vec<Value>) -> Checked<bool> {
        let loosens = outcome <= Outcome::Warn;
        for words in ["contains", "match_keywords"]
            .iter()
            .map(|key| node.texts(key))
            .collect::<Checked<Vec<_>>>()?
            .into_iter()
            .filter(|words| !words.is_empty())
        {
            self.notes.rule(
                id,
                "its words are sought in the values of the arguments; ShadowAudit also found them in key names",
            );
            when.push(json!({"args": {"anywhere": {"contains": words}}}));
        }
        let patterns = node.texts("match_regex")?;
        match patterns.iter().find(|pattern| regex::Regex::new(pattern).is_err()) {
            Some(pattern) => {
                let instead = if loosens { "the rule is left out" } else { "the rule fires without it" };
                self.notes.rule(
                    id,
                    &format!(
                        "the regex {} needs backtracking, which is not supported; to be safe, {instead}",
                        quote(pattern)
                    ),
                );
                if loosens {
                    return Ok(false);
                }
            }
            None if patterns.is_empty() => {}
            None => {
                self.notes.rule(id, "its regex is tried on each value; ShadowAudit joined them all first. Name the argument that you mean");
                when.push(json!({"args": {"anywhere": {"regex": patterns}}}));
            }
        }
        for (prefix, field) in [("amount_", AMOUNT), ("caller_depth_", "context.caller_depth")] {
            let bounds = ["gt", "gte", "lt", "lte"]
                .into_iter()
                .filter_map(|operator| Some((operator, node.get(&format!("{prefix}{operator}"))?)));
            let mut test = bounds
                .map(|(operator, bound)| Ok((operator.to_owned(), scalar(bound)?)))
                .collect::<Checked<serde_json::Map<_, _>>>()?;
            if !test.is_empty() {
                match field == AMOUNT {
                    true => self.notes.rule(id, "an amount that is no plain number, such as \"9,000\", now never allows; ShadowAudit passed over it"),
                    false => drop(test.insert("exists".to_owned(), json!(true))),
                }
                when.push(json!({field: test}));
            }
        }
        if let Some(prefix) = node.text_at("path_prefix")? {
            self.notes.rule(
                id,
                "paths are compared by whole segments once `..` is resolved; ShadowAudit compared their text",
            );
            when.push(json!({PATH: if prefix.starts_with('/') { json!({"glob": "/*", "under": prefix}) } else { json!({"regex": format!("^{}", regex::escape(&prefix))}) }}));
        }
        for (key, wanted) in EQUALITIES.iter().filter_map(|key| Some((key, node.get(key)?))) {
            let test = match wanted.text().ok().filter(|text| text.contains(['*', '?'])) {
                Some(glob) if self.capfence => json!({"exists": true, "regex": glob_regex(glob, true)}),
                literal => {
                    literal.inspect(|text| {
                        self.notes.rule(
                            id,
                            &format!(
                                "{} is compared literally, as in ShadowAudit; use `glob` if a pattern was meant",
                                quote(text)
                            ),
                        )
                    });
                    json!({"exists": true, "eq": scalar(wanted)?})
                }
            };
            let mut places = vec![format!("context.{key}")];
            places.extend((*key == "environment").then(|| key.to_string()));
            if loosens && !["table", "tool_name"].contains(key) {
                self.notes.rule(
                    id,
                    &format!(
                        "`{key}` must come from the context; in ShadowAudit the agent's own argument could claim it"
                    ),
                );
            } else {
                places.push(format!("args.{key}"));
            }
            when.push(json!({"any": places.iter().map(|place| json!({place: test})).collect::<Vec<_>>()}));
        }
        if node.get("threshold").is_some() {
            self.notes.rule(id, "`threshold` does nothing in ShadowAudit, and is left out");
        }
        if outcome == Outcome::Warn && !self.capfence {
            self.notes.rule(id, "it always warns; ShadowAudit blocked instead when the risk score was high");
        }
        Ok(true)
    }
}
