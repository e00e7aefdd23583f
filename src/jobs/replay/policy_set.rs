//! The policies that one comparison uses on one chain.

use super::{judge::Judgement, reuse::Reuse};
use crate::domain::{
    Result,
    approval::Requirement,
    decision::{Finding, MemoryCounterStore},
    event::Row,
    policy::{Policy, tracker::Tracker},
};
use std::{collections::HashSet, iter, sync::Arc};

/// A candidate and its reference, resolved to compiled policies for one tenant.
pub(super) struct PolicySet {
    /// The candidate alone, or each version that was recorded in the range. A "version" is an index into this list.
    pub policies: Vec<Arc<Policy>>,
    /// The trackers of all those policies, so that a version which comes into force finds its counts ready.
    pub trackers: Vec<Arc<Tracker>>,
    /// Whether each decision is replayed under the version that it was recorded with.
    pub is_recorded: bool,
    /// The policy that the candidate is compared with. `None` if it is compared with the record.
    pub against: Option<Arc<Policy>>,
    /// The set that decides under `against`. It is left out where that policy made every recorded decision.
    pub reference: Option<Box<PolicySet>>,
    /// Set if findings may be taken from the record.
    pub reuse: Option<Reuse>,
}

impl PolicySet {
    /// A candidate that is compared with the record.
    pub fn candidate(policy: Arc<Policy>) -> Self {
        Self {
            trackers: policy.trackers.clone(),
            policies: vec![policy],
            is_recorded: false,
            against: None,
            reference: None,
            reuse: None,
        }
    }

    /// A candidate that is compared with another policy.
    pub fn compared(policy: Arc<Policy>, against: Arc<Policy>) -> Self {
        let reference = Self::candidate(against.clone());
        Self { against: Some(against), reference: Some(Box::new(reference)), ..Self::candidate(policy) }
    }

    /// The recorded versions, each of which is compared with its own decisions.
    pub fn recorded(policies: Vec<Arc<Policy>>) -> Self {
        let mut seen = HashSet::new();
        let mut trackers = Vec::new();
        for tracker in policies.iter().flat_map(|policy| &policy.trackers) {
            if seen.insert(tracker.id) {
                trackers.push(tracker.clone());
            }
        }
        Self { policies, trackers, is_recorded: true, against: None, reference: None, reuse: None }
    }

    /// Lets a candidate and its reference take findings from the record.
    pub fn allow_reuse(&mut self) {
        self.reuse = Some(Reuse::new(self.policies[0].clone()));
        if let Some(reference) = &mut self.reference {
            reference.allow_reuse();
        }
    }

    pub fn reads_origins(&self) -> bool {
        self.trackers.iter().any(|tracker| tracker.keeps_origins())
    }

    /// This set, and then its reference if it has one.
    pub fn and_reference(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.reference.as_deref())
    }

    /// The hashes of the set's policies, and then of the one that it is compared with.
    pub fn versions(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().chain(&self.against).map(|policy| policy.hash.as_str())
    }

    /// Judges a decision under one version. `version` is `None` if none of the set's policies made the decision.
    pub fn judge(
        &self,
        row: &impl Row,
        requirements_before: Option<&[Requirement]>,
        version: Option<usize>,
        finding: &Finding,
        counters: &mut MemoryCounterStore,
    ) -> Result<Judgement<'_>> {
        let policy = version.map(|version| &*self.policies[version]);
        Judgement::of(row, requirements_before, policy, finding, self.is_recorded, counters)
    }
}

/// The trackers of these sets and of their references.
pub(super) fn all_trackers(sets: &[PolicySet]) -> impl Iterator<Item = &Arc<Tracker>> {
    sets.iter().flat_map(PolicySet::and_reference).flat_map(|set| &set.trackers)
}
