//! What differs between two policy documents, by rule and setting.

use crate::domain::json::{Json, Shape};
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    pub added: Vec<RuleChange>,
    pub removed: Vec<RuleChange>,
    pub changed: Vec<RuleChange>,
    /// The rules that both have stand in another order.
    pub reordered: bool,
    /// Everything outside `rules`.
    pub settings: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct RuleChange {
    pub id: String,
    pub changes: Vec<Change>,
}

/// A value as JSON text on each side; `None` where the path is absent.
#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Diff {
    pub fn between(old: &str, new: &str) -> Self {
        let (old_rules, new_rules) = (rules(Json(old)), rules(Json(new)));
        let mut diff = Self { settings: changes("", Some(Json(old)), Some(Json(new)), "rules"), ..Self::default() };
        let change = |id: &String, from, to| RuleChange { id: id.clone(), changes: changes("", from, to, "id") };
        for (id, rule) in &new_rules {
            match find(&old_rules, id) {
                None => diff.added.push(change(id, None, Some(*rule))),
                Some(before) if before != *rule => diff.changed.push(change(id, Some(before), Some(*rule))),
                Some(_) => {}
            }
        }
        let gone = old_rules.iter().filter(|(id, _)| find(&new_rules, id).is_none());
        diff.removed = gone.map(|(id, rule)| change(id, Some(*rule), None)).collect();
        let shared = |of: &[(String, Json)], other: &[(String, Json)]| -> Vec<String> {
            of.iter().filter(|(id, _)| find(other, id).is_some()).map(|(id, _)| id.clone()).collect()
        };
        diff.reordered = shared(&old_rules, &new_rules) != shared(&new_rules, &old_rules);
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

fn find<'a>(rules: &[(String, Json<'a>)], id: &str) -> Option<Json<'a>> {
    rules.iter().find(|(other, _)| other == id).map(|(_, rule)| *rule)
}

pub(super) fn rules(document: Json<'_>) -> Vec<(String, Json<'_>)> {
    let rules = document.get("rules").into_iter().flat_map(|rules| rules.items().chain(rules.get("id").map(|_| rules)));
    rules.filter_map(|rule| Some((rule.get("id")?.plain().into_owned(), rule))).collect()
}

fn changes(path: &str, from: Option<Json>, to: Option<Json>, skip: &str) -> Vec<Change> {
    if from == to {
        return Vec::new();
    }
    if [from, to].into_iter().flatten().any(|side| side.shape() != Shape::Object) {
        let text = |side: Option<Json>| side.map(|value| value.0.to_owned());
        return vec![Change { path: path.trim_start_matches('.').to_owned(), from: text(from), to: text(to) }];
    }
    let keys: std::collections::BTreeSet<_> =
        [from, to].into_iter().flatten().flat_map(Json::entries).map(|(key, _)| key).collect();
    let below = |key: &str| {
        changes(&format!("{path}.{key}"), from.and_then(|from| from.get(key)), to.and_then(|to| to.get(key)), "")
    };
    keys.iter().filter(|key| *key != skip).flat_map(|key| below(key)).collect()
}
