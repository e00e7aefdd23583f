//! Lists the differences between two policy documents, by rule and by setting.

use super::implication::{items_or_self, members_of};
use crate::domain::json::{Json, Shape};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    pub added: Vec<RuleChange>,
    pub removed: Vec<RuleChange>,
    pub changed: Vec<RuleChange>,
    /// The rules that both documents have are in a different order.
    pub reordered: bool,
    /// The changes outside `rules`.
    pub settings: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct RuleChange {
    pub id: String,
    pub changes: Vec<Change>,
}

/// The value at one path, as JSON text, before and after. A side is `None` if it lacks the path.
#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// One entry of a document's `rules`.
pub(super) struct RuleJson<'a> {
    pub id: String,
    pub json: Json<'a>,
}

impl Diff {
    /// Compares two stored documents.
    pub fn between(old: &str, new: &str) -> Self {
        let old = Json(old);
        let new = Json(new);
        let old_rules = rules_of(old);
        let new_rules = rules_of(new);
        let old_by_id = by_id(&old_rules);
        let new_by_id = by_id(&new_rules);
        let mut diff = Self::default();
        collect_changes("", Some(old), Some(new), "rules", &mut diff.settings);
        for rule in &new_rules {
            match old_by_id.get(rule.id.as_str()).copied() {
                None => diff.added.push(RuleChange::between(&rule.id, None, Some(rule.json))),
                Some(before) if before == rule.json => {}
                Some(before) => diff.changed.push(RuleChange::between(&rule.id, Some(before), Some(rule.json))),
            }
        }
        for rule in &old_rules {
            if !new_by_id.contains_key(rule.id.as_str()) {
                diff.removed.push(RuleChange::between(&rule.id, Some(rule.json), None));
            }
        }
        diff.reordered = shared_ids(&old_rules, &new_by_id) != shared_ids(&new_rules, &old_by_id);
        diff
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
            && self.removed.is_empty()
            && self.changed.is_empty()
            && self.settings.is_empty()
            && !self.reordered
    }
}

impl RuleChange {
    fn between(id: &str, from: Option<Json>, to: Option<Json>) -> Self {
        let mut changes = Vec::new();
        collect_changes("", from, to, "id", &mut changes);
        Self { id: id.to_owned(), changes }
    }
}

/// The rules of a document, in order.
pub(super) fn rules_of(document: Json<'_>) -> Vec<RuleJson<'_>> {
    let Some(rules) = document.get("rules") else { return Vec::new() };
    let mut found = Vec::new();
    // A single rule may be written without a list around it.
    for json in items_or_self(rules) {
        if let Some(id) = json.get("id") {
            found.push(RuleJson { id: id.plain().into_owned(), json });
        }
    }
    found
}

/// The first rule with each id.
fn by_id<'a>(rules: &'a [RuleJson]) -> BTreeMap<&'a str, Json<'a>> {
    rules.iter().rev().map(|rule| (rule.id.as_str(), rule.json)).collect()
}

/// The ids in `rules` that `others` has too, in the order of `rules`.
fn shared_ids<'a>(rules: &'a [RuleJson], others: &BTreeMap<&str, Json>) -> Vec<&'a str> {
    let ids = rules.iter().map(|rule| rule.id.as_str());
    ids.filter(|id| others.contains_key(id)).collect()
}

/// Adds the differences between two values to `changes`. Objects are compared key by key, leaving out `skipped_key` at
/// this level. Any other value is compared as a whole.
fn collect_changes(path: &str, from: Option<Json>, to: Option<Json>, skipped_key: &str, changes: &mut Vec<Change>) {
    if from == to {
        return;
    }
    if [from, to].into_iter().flatten().any(|side| side.shape() != Shape::Object) {
        changes.push(Change {
            path: path.trim_start_matches('.').to_owned(),
            from: from.map(|value| value.0.to_owned()),
            to: to.map(|value| value.0.to_owned()),
        });
        return;
    }
    let from_members = members_of(from);
    let to_members = members_of(to);
    let keys: BTreeSet<_> = from_members.keys().chain(to_members.keys()).collect();
    for key in keys {
        if key == skipped_key {
            continue;
        }
        let from_member = from_members.get(key).copied();
        let to_member = to_members.get(key).copied();
        collect_changes(&format!("{path}.{key}"), from_member, to_member, "", changes);
    }
}
