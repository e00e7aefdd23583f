//! Finds the policies that the candidates and the reference stand for in each tenant.

use super::{
    candidate::{Against, Reference, Candidate},
    policy_set::PolicySet,
};
use crate::domain::{Result, Tenant, event::Column, policy::Policy};
use crate::encoding::batch::Batch;
use crate::jobs::{PolicyCache, policies, query::selection::Selection};
use crate::storage::trail::{Query, Trail};
use std::{collections::BTreeSet, sync::Arc};

pub(super) struct PolicyLoader<'a> {
    pub trail: &'a Trail,
    pub selection: &'a Selection,
    pub candidates: &'a [Candidate],
    pub reference: &'a Reference<'a>,
    pub cache: PolicyCache,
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
        match against {
            Some(against) => Ok(PolicySet::compared(policy, against.clone())),
            None => Ok(PolicySet::candidate(policy)),
        }
    }

    fn in_force(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        match self.reference.in_force {
            Some(in_force) => in_force(tenant),
            None => policies::current(self.trail, tenant, &self.cache),
        }
    }

    /// Loads every version that is recorded in the selected range.
    fn recorded_versions(&self, tenant: &Tenant) -> Result<PolicySet> {
        let query = Query { columns: vec![Column::PolicyHash], ..self.selection.query(&[]) };
        let mut hashes = BTreeSet::new();
        self.trail.scan(tenant, &query, distinct_policy_hashes, |_, found| {
            hashes.extend(found);
            Ok(true)
        })?;
        let mut versions = Vec::new();
        for hash in &hashes {
            let document = self.trail.policy(hash)?;
            versions.push(self.cache.of(&document)?);
        }
        Ok(PolicySet::recorded(versions))
    }
}

fn distinct_policy_hashes(batch: &Batch) -> BTreeSet<String> {
    let mut hashes = BTreeSet::new();
    // A memo runs its function once for each distinct value, which spares a string for each row.
    let mut collector = batch.memo(Column::PolicyHash, |hash| {
        if let Some(hash) = hash {
            hashes.insert(hash.to_owned());
        }
    });
    for row in batch.rows() {
        collector.get(&row);
    }
    hashes
}
