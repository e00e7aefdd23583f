//! The work that the parallel step of a replay leaves for the ordered step.
//!
//! Shard results hold these types in postcard, so the order of their fields and variants is part of that format.

use crate::domain::decision::{
    Finding,
    origins::{Observation, Questions},
};
use serde::{Deserialize, Serialize};

/// What is left to do for one row.
#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    pub role: Role,
    pub finding: Finding,
    /// Whether the row is reported. A row that is not selected may still count towards limits.
    pub selected: bool,
    /// What is left to do for the same row under the reference policy.
    pub reference: Option<Box<Pending>>,
    pub origins: OriginWork,
}

/// Both are `None` unless a policy reads origins.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OriginWork {
    pub questions: Option<Box<Questions>>,
    pub observation: Option<Observation>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Role {
    /// The row is a decision to make again under this version. `None` if another tool made the decision.
    Decide(Option<usize>),
    /// The row counts towards limits as it really happened.
    Count,
    /// The row is only shown, as it was recorded.
    Context,
}

/// A `Pending`, with the index of its row in the batch.
pub(super) struct PendingRow {
    pub index: usize,
    pub pending: Pending,
}

impl Pending {
    #[inline]
    pub fn new(role: Role, finding: Finding, selected: bool) -> Self {
        Self { role, finding, selected, reference: None, origins: OriginWork::default() }
    }

    /// Stands in for the candidate's side of a row that only the reference has work for.
    pub fn nothing() -> Self {
        Self {
            role: Role::Context,
            finding: Finding::default(),
            selected: false,
            reference: None,
            origins: OriginWork::default(),
        }
    }

    /// Whether the row must be settled in the chain's order, for the candidate or for the reference.
    #[inline]
    pub fn needs_order(&self) -> bool {
        uses_counters(&self.finding)
            || self.origins.observation.is_some()
            || self.reference.as_deref().is_some_and(Self::needs_order)
    }
}

/// Whether the action adds to a counter, or has a rule that reads one.
#[inline]
pub(super) fn uses_counters(finding: &Finding) -> bool {
    !finding.counts.is_empty() || finding.hits.iter().any(|hit| hit.session.is_some() || hit.probe.is_some())
}
