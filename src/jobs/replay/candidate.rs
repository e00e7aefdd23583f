//! The two sides of a replay: the candidate policy, and the reference that it is compared with.

use crate::domain::{Result, Tenant, policy::Policy};
use std::sync::Arc;

/// The policy under which decisions are made again.
#[derive(Clone)]
pub enum Candidate {
    /// Each decision is replayed under the version that it was recorded with.
    Recorded,
    /// Each tenant is replayed under the policy that is in force for it now.
    Current,
    /// Every tenant is replayed under this policy.
    Policy(Arc<Policy>),
}

/// Where the "before" side of a comparison comes from.
#[derive(Clone)]
pub(crate) enum Against {
    /// The recorded outcomes.
    Record,
    /// The outcomes that this policy gives.
    Policy(Arc<Policy>),
    /// The outcomes that each tenant's policy in force gives.
    Current,
    /// The record, and in a second comparison the policy in force.
    RecordAndCurrent,
}

/// What candidates are compared with.
pub(crate) struct Reference<'a> {
    pub against: Against,
    /// Gives a tenant's policy in force. It is set when the replayed trail does not know that policy.
    pub in_force: Option<&'a InForce<'a>>,
    /// The baseline to try. Without one, candidates are tried under the baseline in force.
    pub candidate_baseline: Option<Arc<Policy>>,
    /// Whether every decision is evaluated, even where its record shows what an unchanged rule found.
    pub is_full: bool,
}

pub(crate) type InForce<'a> = dyn Fn(&Tenant) -> Result<Arc<Policy>> + Sync + 'a;

impl Reference<'_> {
    pub(crate) const RECORD: Self = Self::new(Against::Record);

    pub(crate) const fn new(against: Against) -> Self {
        Self { against, in_force: None, candidate_baseline: None, is_full: false }
    }

    /// Whether each candidate is compared both with the record and with the policy in force.
    pub(super) fn compares_twice(&self) -> bool {
        matches!(self.against, Against::RecordAndCurrent)
    }

    /// Whether the record is one of the things that candidates are compared with.
    pub(super) fn includes_record(&self) -> bool {
        matches!(self.against, Against::Record | Against::RecordAndCurrent)
    }
}
