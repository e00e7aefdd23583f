//! Watches for fields and actions that a policy names and no record has, which are usually misspelt.

use crate::domain::{
    decision::Score,
    event::Row,
    json::{Json, Shape},
    policy::{
        Plan, Policy,
        field::{self, Field, Reader, Value},
    },
    text,
};
use crate::storage::lock;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

/// The names in this many records are collected for each field that has not been seen.
const SAMPLES_MAX: u64 = 500;
const NAMES_MAX: usize = 2000;

#[derive(Default)]
pub(super) struct FieldCoverage {
    fields: Mutex<BTreeMap<String, Arc<Watch>>>,
    actions: Mutex<BTreeSet<String>>,
}

pub(super) struct Watch {
    field: Field,
    seen: AtomicBool,
    looks: AtomicU64,
    rules: Mutex<BTreeSet<String>>,
    names: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct UnknownField {
    pub field: String,
    pub rules: Vec<String>,
    pub nearest: Option<String>,
}

/// A survey as a shard hands it on.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredCoverage {
    actions: BTreeSet<String>,
    fields: Vec<Watched>,
}

#[derive(Serialize, Deserialize)]
struct Watched {
    field: String,
    seen: bool,
    looks: u64,
    rules: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl Watch {
    fn of(field: Field) -> Arc<Self> {
        let (seen, looks, rules, names) = Default::default();
        Arc::new(Self { field, seen, looks, rules, names })
    }
}

impl FieldCoverage {
    pub fn hand_on(&self) -> StoredCoverage {
        let watched = |watch: &Arc<Watch>| Watched {
            field: watch.field.name.clone(),
            seen: watch.seen.load(Relaxed),
            looks: watch.looks.load(Relaxed),
            rules: lock(&watch.rules).clone(),
            names: lock(&watch.names).clone(),
        };
        StoredCoverage {
            actions: lock(&self.actions).clone(),
            fields: lock(&self.fields).values().map(watched).collect(),
        }
    }

    pub fn merge(&self, other: StoredCoverage) {
        let join = |known: &Mutex<BTreeSet<String>>, more: BTreeSet<String>| {
            let mut known = lock(known);
            known.extend(more);
            while known.len() > NAMES_MAX {
                known.pop_last();
            }
        };
        join(&self.actions, other.actions);
        for Watched { field, seen, looks, rules, names } in other.fields {
            let Ok(parsed) = Field::parse(&field) else { continue };
            let watch = lock(&self.fields).entry(field).or_insert_with(|| Watch::of(parsed)).clone();
            watch.seen.fetch_or(seen, Relaxed);
            watch.looks.fetch_add(looks, Relaxed);
            lock(&watch.rules).extend(rules);
            join(&watch.names, names);
        }
    }

    /// The fields that this plan's rules read and that no record has had so far.
    pub fn unseen(&self, policy: &Policy, plan: &Plan, action: Option<&str>) -> Vec<Arc<Watch>> {
        if let (Some(action), mut actions) = (action, lock(&self.actions))
            && actions.len() < NAMES_MAX
            && !actions.contains(action)
        {
            actions.insert(action.to_owned());
        }
        let rules = plan.rules.iter().map(|rule| (policy.rule(*rule), &policy.rule(*rule).scope));
        let marks = policy.rules.iter().filter_map(|rule| {
            Some((rule, &policy.tracker(rule.after.filter(|after| plan.trackers.contains(after))?).scope))
        });
        let (mut fields, mut unseen) = (lock(&self.fields), Vec::new());
        for (rule, scope) in rules.chain(marks.take(if plan.trackers.is_empty() { 0 } else { usize::MAX })) {
            for field in scope.fields.iter().filter(|field| field.column.is_some()) {
                let watch = fields.entry(field.name.clone()).or_insert_with(|| Watch::of(field.clone()));
                if !watch.seen.load(Relaxed) {
                    lock(&watch.rules).insert(rule.id.clone());
                    unseen.push(watch.clone());
                }
            }
        }
        unseen
    }

    pub fn look(&self, unseen: &[Arc<Watch>], row: &dyn Row) {
        for watch in unseen.iter().filter(|watch| !watch.seen.load(Relaxed)) {
            if !matches!(Reader::new(row, Score::default(), false).read(&watch.field), Value::Absent) {
                watch.seen.store(true, Relaxed);
            } else if watch.looks.load(Relaxed) < SAMPLES_MAX {
                watch.looks.fetch_add(1, Relaxed);
                if let Some((column, text)) = watch.field.column.and_then(|column| Some((column, row.text(column)?))) {
                    names(Json(text), column.name(), 4, &mut lock(&watch.names));
                }
            }
        }
    }

    pub fn unknown_fields(&self) -> Vec<UnknownField> {
        let unknown = |watch: &Arc<Watch>| {
            let (names, short) =
                (lock(&watch.names), |name: &'_ str| name.split_once('.').map_or(0, |(root, _)| root.len() + 1));
            let nearest = text::nearest(
                &watch.field.name[short(&watch.field.name)..],
                names.iter().map(|name| &name[short(name)..]),
            );
            let nearest = nearest.map(|near| format!("{}{near}", &watch.field.name[..short(&watch.field.name)]));
            UnknownField {
                field: watch.field.name.clone(),
                rules: lock(&watch.rules).iter().cloned().collect(),
                nearest,
            }
        };
        lock(&self.fields)
            .values()
            .filter(|watch| !watch.seen.load(Relaxed) && watch.looks.load(Relaxed) > 0)
            .map(unknown)
            .collect()
    }

    /// For a rule that no recorded action reaches, the action that it may have meant.
    pub fn nearest_action(&self, rule: &crate::domain::policy::Rule) -> Option<String> {
        let actions = lock(&self.actions);
        let wanted = rule.scope.actions.as_ref().filter(|_| !actions.iter().any(|action| rule.scope.takes(action)))?;
        let close = |name: &str| {
            text::nearest(name, actions.iter().map(String::as_str))
                .filter(|near| strsim::damerau_levenshtein(name, near) <= 3)
        };
        wanted.iter().find_map(|glob| close(glob.literal()?)).map(str::to_owned)
    }
}

fn names(value: Json, path: &str, depth: usize, found: &mut BTreeSet<String>) {
    for (key, member) in value.entries().filter(|(_, member)| depth > 0 && member.shape() != Shape::Null) {
        let path = field::join(path, &key);
        names(member, &path, depth - 1, found);
        if found.len() < NAMES_MAX {
            found.insert(path);
        }
    }
}
