//! The baseline: one policy over all tenants, which none of them can loosen.
//!
//! A tenant's policy and the baseline are *joined* into one `Policy`. Its rules are the tenant's followed by the
//! baseline's, and its trackers are those of both. Counting, backfills and replay therefore treat it as any policy.
//! Only evaluating and choosing the outcome look at the two parts apart.

use super::{
    action_index::ActionIndex,
    compiled::{Parts, Plan, Policy},
    outcome::Outcome,
    record::Record,
    regexes::Regexes,
    rule::{Limit, Rule, TeamDecision},
    tracker::Tracker,
};
use crate::domain::{
    Error, Result,
    event::{Column, Event, Row},
    view::{Details, Note},
};
use std::sync::Arc;

/// The baseline's rules and team decisions are recorded with this in front of their ids.
pub(crate) const ID_PREFIX: &str = "baseline/";

/// Stands between the two hashes in the name of a joined policy.
const NAME_SEPARATOR: char = '+';

/// The name of a policy under a baseline. It is the policy's own hash if there is no baseline.
pub(crate) fn name_of(own_hash: &str, baseline_hash: Option<&str>) -> String {
    match baseline_hash {
        Some(baseline_hash) => format!("{own_hash}{NAME_SEPARATOR}{baseline_hash}"),
        None => own_hash.to_owned(),
    }
}

/// The policy's own hash and the baseline's, from what `name_of` gave.
pub(crate) fn split_name(name: &str) -> (&str, Option<&str>) {
    match name.split_once(NAME_SEPARATOR) {
        Some((own_hash, baseline_hash)) => (own_hash, Some(baseline_hash)),
        None => (name, None),
    }
}

/// The one or two hashes in a name.
pub(crate) fn hashes_in(name: &str) -> impl Iterator<Item = &str> {
    name.split(NAME_SEPARATOR)
}

/// The name of the policy that an event was recorded under, with its baseline.
pub(crate) fn recorded_name(event: &(impl Row + ?Sized)) -> Option<String> {
    let own_hash = event.text(Column::PolicyHash)?;
    Some(name_of(own_hash, event.baseline_hash().as_deref()))
}

impl Policy {
    /// The policy that gives each action the stricter outcome of `own` and `baseline`.
    pub(crate) fn joined(own: &Arc<Self>, baseline: &Arc<Self>) -> Self {
        let mut trackers = own.trackers.clone();
        let tracker_indexes: Vec<u32> = baseline.trackers.iter().map(|tracker| share(&mut trackers, tracker)).collect();
        let own_rules = own.rules.iter().cloned();
        let baseline_rules = baseline.rules.iter().map(|rule| baseline_rule(rule, &tracker_indexes));
        let rules: Vec<Rule> = own_rules.chain(baseline_rules).collect();
        let mut decisions = own.decisions.clone();
        for decision in &baseline.decisions {
            decisions.push(TeamDecision { id: prefixed(&decision.id), ..decision.clone() });
        }
        let record = Record {
            masks: [own.record.masks.as_slice(), &baseline.record.masks].concat(),
            hash_only: own.record.hash_only || baseline.record.hash_only,
        };
        Self {
            document: own.document.clone(),
            hash: name_of(&own.hash, Some(&baseline.hash)),
            default: own.default,
            enforced: own.enforced,
            first_match: own.first_match,
            merge_approvers: own.merge_approvers,
            risk: own.risk.clone(),
            escalate_always: [own.escalate_always.as_slice(), &baseline.escalate_always].concat(),
            decisions,
            record,
            prefilters: Vec::new(),
            extras: [own.extras.as_slice(), &baseline.extras].concat(),
            rule_index: ActionIndex::of(rules.iter().map(|rule| rule.scope.as_ref())),
            tracker_index: ActionIndex::of(trackers.iter().map(|tracker| tracker.scope.as_ref())),
            rules,
            trackers,
            regexes: Regexes::default(),
            parts: Some(Parts { own: own.clone(), baseline: baseline.clone() }),
        }
    }

    /// This policy without a baseline.
    pub(crate) fn own(&self) -> &Self {
        self.parts.as_ref().map_or(self, |parts| &parts.own)
    }

    pub(crate) fn baseline(&self) -> Option<&Arc<Self>> {
        self.parts.as_ref().map(|parts| &parts.baseline)
    }

    /// The policy without a baseline, and then the baseline if there is one.
    pub(crate) fn each_part(&self) -> impl Iterator<Item = &Self> {
        [Some(self.own()), self.baseline().map(Arc::as_ref)].into_iter().flatten()
    }

    pub(crate) fn is_baseline_rule(&self, index: u32) -> bool {
        index as usize >= self.own().rules.len()
    }

    /// The part that a rule comes from.
    pub(crate) fn part_of_rule(&self, index: u32) -> &Self {
        match self.baseline() {
            Some(baseline) if self.is_baseline_rule(index) => baseline,
            _ => self.own(),
        }
    }

    /// Splits a plan into the tenant's rules and trackers, and those that the baseline adds.
    pub(crate) fn split_plan<'a>(&self, plan: &'a Plan) -> [PlanPart<'a>; 2] {
        let own = self.own();
        let rule_count = plan.rules.partition_point(|rule| (*rule as usize) < own.rules.len());
        let tracker_count = plan.trackers.partition_point(|tracker| (*tracker as usize) < own.trackers.len());
        [
            PlanPart { rules: &plan.rules[..rule_count], trackers: &plan.trackers[..tracker_count] },
            PlanPart { rules: &plan.rules[rule_count..], trackers: &plan.trackers[tracker_count..] },
        ]
    }

    /// Writes this policy's version, and the baseline's, into a draft.
    pub(crate) fn name_in(&self, draft: &mut Event) {
        draft.policy_hash = Some(self.own().hash.clone());
        if let Some(baseline) = self.baseline() {
            draft.note(Note::BaselineHash(&baseline.hash));
        }
    }

    /// Whether the event names this policy's version, and the same baseline or none.
    pub(crate) fn is_named_in(&self, event: &impl Row) -> bool {
        let baseline_hash = self.baseline().map(|baseline| baseline.hash.as_str());
        event.text(Column::PolicyHash) == Some(&self.own().hash) && event.baseline_hash().as_deref() == baseline_hash
    }

    /// Fails unless this policy can be the baseline.
    pub(crate) fn check_as_baseline(&self) -> Result<()> {
        if let Some(other) = self.default.filter(|default| *default != Outcome::Allow) {
            return Err(Error::input(format!(
                "a baseline's `default` is `allow`, not `{other}`, since it only tightens what tenants' policies say; remove the line, and write a rule for what it should stop"
            )));
        }
        // A tenant chooses whether an action that goes ahead is recorded as allowed, as warned or as an observed block.
        let mut counted = self.trackers.iter().filter_map(|tracker| tracker.outcomes.as_ref()).flatten();
        if let Some(outcome) = counted.find(|outcome| matches!(outcome, Outcome::Allow | Outcome::Warn)) {
            return Err(Error::input(format!(
                "a baseline cannot have `{outcome}` in `outcomes`, since a tenant's policy could give the same actions another outcome; leave `outcomes` out, to count all that go ahead"
            )));
        }
        Ok(())
    }

    /// A field that this policy counts by and `other` withholds. Those totals cannot be rebuilt from the trail.
    pub(crate) fn counted_field_withheld_by(&self, other: &Self) -> Option<&str> {
        let mut fields =
            self.trackers.iter().filter(|tracker| !tracker.keeps_origins()).flat_map(|tracker| &tracker.scope.fields);
        fields.find(|field| other.record.hides(field).is_some()).map(|field| &*field.name)
    }

    /// Compiles a baseline's document with the default that it has as a baseline, for tools that examine one policy.
    pub(crate) fn standalone_baseline(document: &str) -> Result<Self> {
        Ok(Self { default: Some(Outcome::Allow), ..Self::from_document(document)? })
    }
}

/// Some of a plan's rules and trackers.
#[derive(Clone, Copy)]
pub(crate) struct PlanPart<'a> {
    pub rules: &'a [u32],
    pub trackers: &'a [u32],
}

/// Gives a tracker's index, and adds the tracker unless one with its id is there. Two would count each action twice.
fn share(trackers: &mut Vec<Arc<Tracker>>, tracker: &Arc<Tracker>) -> u32 {
    if let Some(index) = trackers.iter().position(|known| known.id == tracker.id) {
        return index as u32;
    }
    trackers.push(tracker.clone());
    trackers.len() as u32 - 1
}

fn prefixed(id: &str) -> String {
    format!("{ID_PREFIX}{id}")
}

/// `tracker_indexes` gives the index in the joined policy of each of the baseline's trackers.
fn baseline_rule(rule: &Rule, tracker_indexes: &[u32]) -> Rule {
    let moved = |tracker: u32| tracker_indexes[tracker as usize];
    Rule {
        id: prefixed(&rule.id),
        after: rule.after.map(moved),
        limit: rule.limit.map(|limit| Limit { tracker: moved(limit.tracker), ..limit }),
        decision: rule.decision.as_deref().map(prefixed),
        ..rule.clone()
    }
}
