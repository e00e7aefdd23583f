//! Finds the policies that the candidates and the reference stand for in each tenant.

use super::{
    candidate::{Against, Candidate, Reference},
    policy_set::PolicySet,
};
use crate::domain::{
    Result, Tenant,
    event::{Column, Row},
    policy::{Policy, baseline},
};
use crate::encoding::batch::{Batch, BatchRow};
use crate::jobs::{PolicyCache, policies, query::selection::Selection};
use crate::storage::trail::{Query, Trail};
use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

pub(super) struct PolicyLoader<'a> {
    pub trail: &'a Trail,
    pub selection: &'a Selection,
    pub candidates: &'a [Candidate],
    pub reference: &'a Reference<'a>,
    pub cache: PolicyCache,
    /// The baseline that the chain `_default` has in force, once it has been read. Chains that start together share one read.
    pub current_baseline: OnceLock<Result<Option<Arc<Policy>>>>,
}

impl PolicyLoader<'_> {
    /// Gives one set for each comparison: every candidate's first comparison, then every candidate's second.
    pub fn load(&self, tenant: &Tenant) -> Result<Vec<PolicySet>> {
        // `None` stands for the record.
        let references = match &self.reference.against {
            Against::Record => vec![None],
            Against::Policy(policy) => vec![Some(policy.clone())],
            Against::Current => vec![Some(self.in_force(tenant)?)],
            Against::RecordAndCurrent => vec![None, Some(self.in_force(tenant)?)],
        };
        let mut sets = Vec::new();
        for against in &references {
            for candidate in self.candidates {
                sets.push(self.load_one(tenant, candidate, against.as_ref())?);
            }
        }
        Ok(sets)
    }

    fn load_one(&self, tenant: &Tenant, candidate: &Candidate, against: Option<&Arc<Policy>>) -> Result<PolicySet> {
        let policy = match candidate {
            Candidate::Policy(policy) => policy.clone(),
            Candidate::Current => self.in_force(tenant)?,
            Candidate::Recorded => return self.recorded_versions(tenant),
        };
        let baseline = self.baseline_in_force(tenant)?;
        let policy = self.cache.under(policy, self.reference.candidate_baseline.as_ref().or(baseline.as_ref()));
        let mut set = match against {
            Some(against) => PolicySet::compared(policy, self.cache.under(against.clone(), baseline.as_ref())),
            None => PolicySet::candidate(policy),
        };
        if !self.reference.is_full {
            set.allow_reuse();
        }
        Ok(set)
    }

    fn baseline_in_force(&self, tenant: &Tenant) -> Result<Option<Arc<Policy>>> {
        let read = || policies::baseline::current(self.trail, &self.cache);
        let current = self.current_baseline.get_or_init(read).clone()?;
        let is_from_file = self.reference.in_force.is_some();
        if current.is_none() && is_from_file {
            return policies::baseline::last_recorded(self.trail, tenant, &self.cache);
        }
        Ok(current)
    }

    fn in_force(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        match self.reference.in_force {
            Some(in_force) => in_force(tenant),
            None => policies::current(self.trail, tenant, &self.cache),
        }
    }

    /// Loads every version that is recorded in the selected range.
    fn recorded_versions(&self, tenant: &Tenant) -> Result<PolicySet> {
        let query = Query { columns: vec![Column::PolicyHash, Column::Detail], ..self.selection.query(&[]) };
        let mut hashes = BTreeSet::new();
        self.trail.scan(tenant, &query, distinct_policy_hashes, |_, found| {
            hashes.extend(found);
            Ok(true)
        })?;
        let mut versions = Vec::new();
        for hash in &hashes {
            versions.push(self.cache.recorded(self.trail, hash)?);
        }
        Ok(PolicySet::recorded(versions))
    }
}

/// The name of each version in a batch, with its baseline.
fn distinct_policy_hashes(batch: &Batch) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut previous: Option<BatchRow> = None;
    let is_like = |row: &BatchRow, other: &BatchRow| {
        [Column::PolicyHash, Column::Detail].iter().all(|column| row.text(*column) == other.text(*column))
    };
    for row in batch.rows() {
        // Most rows are like the one before, which spares a string for each.
        if !previous.as_ref().is_some_and(|previous| is_like(&row, previous)) {
            names.extend(baseline::recorded_name(&row));
        }
        previous = Some(row);
    }
    names
}
