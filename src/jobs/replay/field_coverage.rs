//! Watches for fields and actions that a policy names and no record has, which are usually misspelt.

use super::report::UnknownField;
use crate::domain::{
    decision::Score,
    event::Row,
    json::{Json, Shape},
    policy::{
        Plan, Policy, Rule,
        condition::Scope,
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

/// For each field that has not been seen, the field names of this many records are collected as suggestions.
const SAMPLES_MAX: u64 = 500;
/// The most action names that are kept, and the most suggestions for one field.
const NAMES_MAX: usize = 2000;
/// How many levels of nested objects are searched for suggestions.
const NAME_DEPTH_MAX: usize = 4;
/// An action is suggested only if it is within this many edits of the one that a rule names.
const ACTION_EDITS_MAX: usize = 3;

/// The fields and actions that the records of a replay had. All cores share one for each comparison.
#[derive(Default)]
pub(super) struct FieldCoverage {
    fields: Mutex<BTreeMap<String, Arc<WatchedField>>>,
    actions: Mutex<BTreeSet<String>>,
}

/// A field that some rule reads.
pub(super) struct WatchedField {
    field: Field,
    /// Whether any record had the field.
    seen: AtomicBool,
    /// How many records that lacked the field were sampled.
    samples: AtomicU64,
    /// The ids of the rules that read the field.
    rules: Mutex<BTreeSet<String>>,
    /// The fields that the sampled records had instead.
    recorded_names: Mutex<BTreeSet<String>>,
}

/// A `FieldCoverage` as a shard's result holds it. The order of the fields is part of that format.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredCoverage {
    actions: BTreeSet<String>,
    fields: Vec<StoredField>,
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    name: String,
    seen: bool,
    samples: u64,
    rules: BTreeSet<String>,
    recorded_names: BTreeSet<String>,
}

impl FieldCoverage {
    /// Notes that an action of this name was recorded, and starts to watch the fields that its plan reads. Gives
    /// those that no record has had so far.
    pub fn watch(&self, policy: &Policy, plan: &Plan, action: Option<&str>) -> Vec<Arc<WatchedField>> {
        if let Some(action) = action {
            self.add_action(action);
        }
        let mut fields = lock(&self.fields);
        let mut unseen = Vec::new();
        for index in &plan.rules {
            let rule = policy.rule(*index);
            watch_scope(&mut fields, rule, &rule.scope, &mut unseen);
        }
        if plan.trackers.is_empty() {
            return unseen;
        }
        // A rule's `after` reads the fields of an earlier action, through the tracker that marks the session.
        let trackers: BTreeSet<_> = plan.trackers.iter().collect();
        for rule in &policy.rules {
            if let Some(tracker) = rule.after
                && trackers.contains(&tracker)
            {
                watch_scope(&mut fields, rule, &policy.tracker(tracker).scope, &mut unseen);
            }
        }
        unseen
    }

    fn add_action(&self, action: &str) {
        let mut actions = lock(&self.actions);
        if actions.len() < NAMES_MAX && !actions.contains(action) {
            actions.insert(action.to_owned());
        }
    }

    /// Looks for these fields in one record.
    pub fn look_for(&self, fields: &[Arc<WatchedField>], row: &dyn Row) {
        for watched in fields {
            if !watched.seen.load(Relaxed) {
                watched.look_in(row);
            }
        }
    }

    /// The fields that were looked for and never found.
    pub fn unknown_fields(&self) -> Vec<UnknownField> {
        let fields = lock(&self.fields);
        fields.values().filter(|watched| watched.is_unknown()).map(|watched| watched.to_unknown()).collect()
    }

    /// For a rule that matches no recorded action, the action that its author may have meant.
    pub fn nearest_action(&self, rule: &Rule) -> Option<String> {
        let globs = rule.scope.actions.as_ref()?;
        let actions = lock(&self.actions);
        if actions.iter().any(|action| rule.scope.takes(action)) {
            return None;
        }
        for name in globs.iter().filter_map(|glob| glob.literal()) {
            if let Some(nearest) = text::nearest(name, actions.iter().map(String::as_str))
                && strsim::damerau_levenshtein(name, nearest) <= ACTION_EDITS_MAX
            {
                return Some(nearest.to_owned());
            }
        }
        None
    }

    pub fn to_stored(&self) -> StoredCoverage {
        let actions = lock(&self.actions).clone();
        let fields = lock(&self.fields).values().map(|watched| watched.to_stored()).collect();
        StoredCoverage { actions, fields }
    }

    /// Adds what a shard saw.
    pub fn merge(&self, other: StoredCoverage) {
        merge_names(&self.actions, other.actions);
        for stored in other.fields {
            let Ok(field) = Field::parse(&stored.name) else { continue };
            let watched = lock(&self.fields).entry(stored.name).or_insert_with(|| WatchedField::new(field)).clone();
            watched.seen.fetch_or(stored.seen, Relaxed);
            watched.samples.fetch_add(stored.samples, Relaxed);
            lock(&watched.rules).extend(stored.rules);
            merge_names(&watched.recorded_names, stored.recorded_names);
        }
    }
}

/// Watches each recorded field that a rule reads through this scope, and adds those not yet seen to `unseen`.
fn watch_scope(
    fields: &mut BTreeMap<String, Arc<WatchedField>>,
    rule: &Rule,
    scope: &Scope,
    unseen: &mut Vec<Arc<WatchedField>>,
) {
    // A field with no column, which is `risk.score`, is computed and so cannot be missing.
    for field in scope.fields.iter().filter(|field| field.column.is_some()) {
        let watched = fields.entry(field.name.clone()).or_insert_with(|| WatchedField::new(field.clone()));
        if !watched.seen.load(Relaxed) {
            lock(&watched.rules).insert(rule.id.clone());
            unseen.push(watched.clone());
        }
    }
}

/// Joins two sets of names. Past the limit, the names that sort first are kept.
fn merge_names(known: &Mutex<BTreeSet<String>>, more: BTreeSet<String>) {
    let mut known = lock(known);
    known.extend(more);
    while known.len() > NAMES_MAX {
        known.pop_last();
    }
}

impl WatchedField {
    fn new(field: Field) -> Arc<Self> {
        Arc::new(Self {
            field,
            seen: AtomicBool::new(false),
            samples: AtomicU64::new(0),
            rules: Mutex::default(),
            recorded_names: Mutex::default(),
        })
    }

    fn look_in(&self, row: &dyn Row) {
        let is_candidate = false;
        let is_absent = matches!(Reader::new(row, Score::default(), is_candidate).look_up(&self.field), Value::Absent);
        if !is_absent {
            self.seen.store(true, Relaxed);
            return;
        }
        if self.samples.load(Relaxed) >= SAMPLES_MAX {
            return;
        }
        self.samples.fetch_add(1, Relaxed);
        if let Some(column) = self.field.column
            && let Some(text) = row.text(column)
        {
            collect_names(Json(text), column.name(), NAME_DEPTH_MAX, &mut lock(&self.recorded_names));
        }
    }

    fn is_unknown(&self) -> bool {
        !self.seen.load(Relaxed) && self.samples.load(Relaxed) > 0
    }

    fn to_unknown(&self) -> UnknownField {
        // Names are compared without their common root, such as `args.`, which would make all of them look close.
        let (root, path) = split_root(&self.field.name);
        let recorded_names = lock(&self.recorded_names);
        let recorded_paths = recorded_names.iter().map(|name| {
            let (_, path) = split_root(name);
            path
        });
        let nearest = text::nearest(path, recorded_paths).map(|nearest| format!("{root}{nearest}"));
        let rules = lock(&self.rules).iter().cloned().collect();
        UnknownField { field: self.field.name.clone(), rules, nearest }
    }

    fn to_stored(&self) -> StoredField {
        StoredField {
            name: self.field.name.clone(),
            seen: self.seen.load(Relaxed),
            samples: self.samples.load(Relaxed),
            rules: lock(&self.rules).clone(),
            recorded_names: lock(&self.recorded_names).clone(),
        }
    }
}

/// Splits `args.card.number` into `args.` and `card.number`. A name with no dot has an empty root.
fn split_root(name: &str) -> (&str, &str) {
    let root_length = name.find('.').map_or(0, |dot| dot + 1);
    name.split_at(root_length)
}

/// Adds the path of each member of `value` that is not null, down to `depth` levels.
fn collect_names(value: Json, path: &str, depth: usize, names: &mut BTreeSet<String>) {
    if depth == 0 {
        return;
    }
    for (key, member) in value.entries() {
        if member.shape() == Shape::Null {
            continue;
        }
        let member_path = field::join(path, &key);
        collect_names(member, &member_path, depth - 1, names);
        if names.len() < NAMES_MAX {
            names.insert(member_path);
        }
    }
}
