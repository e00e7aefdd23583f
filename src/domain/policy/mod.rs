//! A compiled policy. `compile` builds one from a document; docs/policy.md says what each part means.

pub mod columns;
mod compile;
pub mod condition;
mod condition_compile;
pub mod diff;
pub mod during;
pub mod field;
pub mod glob;
mod implication;
mod keywords;
pub mod lint;
pub mod node;
mod place;
pub mod record;
pub mod risk;
pub mod shell;
pub mod tracker;
pub(super) mod truth;
pub(crate) mod weakening;

pub use compile::{RULE_KEYS, TOP_KEYS};
pub use condition_compile::{Filter, MATCH_KEYS, OPERATORS};

use super::{Error, Result, decimal::Amount, decision::Outcome, digest::Digest, json, text, time::Span};
use node::{Node, SourceLocation};
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc};

/// The policy of a tenant that has none: it blocks everything.
pub const EMPTY: &str = r#"{"version":1}"#;

pub struct Policy {
    /// The document with sorted keys and one form for numbers. `hash` is its SHA-256.
    pub document: String,
    pub hash: String,
    /// `None` if the document leaves it out.
    pub default: Option<Outcome>,
    pub enforced: bool,
    pub first_match: bool,
    /// A hold takes the approvers and the quorum of every holding rule that fired.
    pub merge_approvers: bool,
    pub rules: Vec<Rule>,
    pub trackers: Vec<Arc<tracker::Tracker>>,
    pub risk: Arc<risk::Risk>,
    pub escalate_always: Vec<String>,
    pub decisions: Vec<TeamDecision>,
    pub record: record::Record,
    /// One for each rule.
    screens: Vec<Option<keywords::Screen>>,
    rule_index: Index,
    tracker_index: Index,
}

pub struct Rule {
    pub id: String,
    pub outcome: Outcome,
    /// An advisory signal, which changes nothing.
    pub observe: bool,
    pub scope: Arc<condition::Scope>,
    pub during: Vec<during::Window>,
    /// The index of the tracker that holds the session marks.
    pub after: Option<u32>,
    pub limit: Option<Limit>,
    pub approvers: Vec<String>,
    pub quorum: i64,
    pub expires: Span,
    pub category: Option<String>,
    pub reason: Option<String>,
    pub decision: Option<String>,
    pub spot: SourceLocation,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub tracker: u32,
    pub max: Amount,
}

/// What a team agreed, and where, which a rule can cite.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TeamDecision {
    pub id: String,
    pub statement: Option<String>,
    pub approver: Option<String>,
    pub source: BTreeMap<String, String>,
}

/// The rules and trackers that one action name can reach, in file order.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub rules: Vec<u32>,
    pub trackers: Vec<u32>,
}

impl Policy {
    /// Compiles a stored document.
    pub fn from_document(document: &str) -> Result<Self> {
        let stored = json::compact(document)
            .map_err(|error| Error::damaged(format!("a stored policy is unreadable: {error}")))?;
        Self::compile(&Node::from_json(json::Json(&stored))).map_err(|problem| {
            Error::damaged(format!("the stored policy {} is invalid: {}", Digest::of(document), problem.message))
        })
    }

    /// Takes out of a draft what `record` says. A masked category stays only where it is a word of the policy's own.
    pub fn withhold(&self, draft: &mut super::event::Event) {
        self.record.apply(draft);
        let is_routine =
            super::decision::routing(self, draft.category.as_deref(), false).0 == super::decision::Route::Digest;
        if is_routine
            && draft.withheld.as_ref().is_some_and(|paths| paths.contains_key("args.category"))
            && draft.expires_at.is_none()
        {
            draft.category = None;
        }
    }

    pub fn default_outcome(&self) -> Outcome {
        self.default.unwrap_or(Outcome::Block)
    }

    pub fn plan(&self, action: &str) -> Plan {
        let action = text::fold(action);
        Plan { rules: self.rule_index.find(&action), trackers: self.tracker_index.find(&action) }
    }

    pub fn rule(&self, index: u32) -> &Rule {
        &self.rules[index as usize]
    }

    /// Whether a quick look shows that the rule cannot fire.
    pub(crate) fn rules_out(&self, rule: u32, reader: &field::Reader) -> bool {
        self.screens.get(rule as usize).and_then(Option::as_ref).is_some_and(|screen| screen.rules_out(reader))
    }

    pub fn tracker(&self, index: u32) -> &Arc<tracker::Tracker> {
        &self.trackers[index as usize]
    }
}

/// Finds scopes by action without trying each.
#[derive(Default)]
struct Index {
    exact: BTreeMap<String, Vec<u32>>,
    patterns: Vec<(glob::Glob, u32)>,
    any: Vec<u32>,
}

impl Index {
    fn of<'a>(scopes: impl Iterator<Item = &'a condition::Scope>) -> Self {
        let mut index = Self::default();
        for (scope, number) in scopes.zip(0..) {
            let Some(globs) = &scope.actions else {
                index.any.push(number);
                continue;
            };
            for glob in globs {
                match glob.literal() {
                    Some(name) => index.exact.entry(name.to_owned()).or_default().push(number),
                    None => index.patterns.push((glob.clone(), number)),
                }
            }
        }
        index
    }

    fn find(&self, folded: &str) -> Vec<u32> {
        let mut found = self.any.clone();
        found.extend(self.exact.get(folded).into_iter().flatten());
        found.extend(self.patterns.iter().filter(|(glob, _)| glob.matches_folded(folded)).map(|(_, number)| number));
        found.sort_unstable();
        found.dedup();
        found
    }
}
