//! The stored plan of a sharded replay: its policies, the end of each chain, and each shard's parts.
//!
//! All this is fixed first, because shards start at different times while the trail keeps growing.

use super::split::Part;
use crate::domain::{
    Context, Error, Result, Tenant,
    decision::ENGINE,
    digest::Digest,
    event::{Column, Seq},
    policy::Policy,
};
use crate::encoding::chain::Tip;
use crate::jobs::{
    PolicyCache,
    replay::{candidate::Candidate, policy_set::PolicySet, report_builder::ReportBuilder},
};
use crate::storage::{
    archive::Store,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

const PLAN_FILE: &str = "plan.json";

/// Names this build. Plans and results pass only between processes of one build.
pub(super) fn build_name() -> String {
    format!("precedent {}, engine {ENGINE}, shards 4", env!("CARGO_PKG_VERSION"))
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub(super) made_by: String,
    /// The candidates' names.
    pub names: Vec<String>,
    /// The caller's own description of the selection, which the caller must apply to each shard.
    pub filters: Value,
    /// Whether shards store every changed decision, so that the merge can list them.
    pub keeps_lines: bool,
    /// One entry for each comparison: the candidate's hash, if the candidate is one policy for every tenant.
    pub(super) fixed: Vec<Option<String>>,
    /// Whether the policy in force made every decision of the range. If so, the comparison with the record also
    /// stands for the comparison with that policy.
    pub(super) record_is_current: bool,
    /// The document of every policy that the plan names, by hash.
    pub(super) documents: BTreeMap<String, String>,
    pub(super) chains: BTreeMap<Tenant, Chain>,
    pub(super) shards: Vec<Vec<Part>>,
    #[serde(skip)]
    pub(super) id: OnceLock<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Chain {
    /// The chain's last event when the plan was made.
    pub tip: Tip,
    /// One entry for each comparison.
    pub rules: Vec<PlannedRules>,
}

/// A `PolicySet`, with each policy given by its hash.
#[derive(Serialize, Deserialize)]
pub(super) struct PlannedRules {
    pub is_recorded: bool,
    pub policies: Vec<String>,
    pub against: Option<String>,
}

impl Plan {
    /// The digest of the stored plan. Each result names it, so that results of different plans cannot be mixed.
    pub fn id(&self) -> Digest {
        *self.id.get_or_init(|| Digest::of(self.to_json()))
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan is plain data")
    }

    /// Stores the plan in a folder or bucket, which can hold only one. Storing the same plan again changes nothing.
    pub fn store(&self, store: &Store) -> Result<()> {
        if store.create(PLAN_FILE, self.to_json())? {
            return Ok(());
        }
        if store.get(PLAN_FILE)?.is_some_and(|stored| stored == self.to_json()) {
            return Ok(());
        }
        Err(Error::input(format!("{} holds another plan; give --shards a new place, or finish that one", store.url)))
    }

    pub fn load(store: &Store) -> Result<Self> {
        let url = &store.url;
        let Some(stored) = store.get_json::<Value>(PLAN_FILE)? else {
            return Err(Error::input(format!(
                "{url} holds no plan; make one with `precedent replay --shards {url} --plan COUNT`"
            )));
        };
        // The build is checked before the rest is parsed, since another build's plan may have another shape.
        let made_by = &stored["made_by"];
        let this_build = build_name();
        if *made_by != this_build {
            return Err(Error::input(format!(
                "the plan in {url} was made by {made_by}, and this is {this_build}; use one build for every step"
            )));
        }
        serde_json::from_value(stored).or_damaged(format_args!("{url}/{PLAN_FILE} is unreadable"))
    }

    pub(super) fn results_folder(&self) -> String {
        format!("results/{:.16}", self.id())
    }

    pub(super) fn result_name(&self, shard: usize) -> String {
        format!("{}/{shard:06}.shard", self.results_folder())
    }

    /// Compiles a chain's policies, and gives one set for each comparison.
    pub(super) fn policy_sets(&self, tenant: &Tenant, cache: &PolicyCache) -> Result<Vec<PolicySet>> {
        let chain = self.chains.get(tenant).ok_or_else(inconsistent)?;
        if chain.rules.len() != self.fixed.len() {
            return Err(inconsistent());
        }
        chain.rules.iter().map(|planned| self.policy_set(planned, cache)).collect()
    }

    fn policy_set(&self, planned: &PlannedRules, cache: &PolicyCache) -> Result<PolicySet> {
        let mut policies = planned.policies.iter().map(|hash| self.policy(hash, cache)).collect::<Result<Vec<_>>>()?;
        if planned.is_recorded {
            return Ok(PolicySet::recorded(policies));
        }
        let policy = policies.pop().ok_or_else(inconsistent)?;
        let Some(against_hash) = &planned.against else { return Ok(PolicySet::candidate(policy)) };
        let against = self.policy(against_hash, cache)?;
        if self.record_is_current {
            // The record already shows what `against` decides, so that policy need not be run.
            return Ok(PolicySet { against: Some(against), ..PolicySet::candidate(policy) });
        }
        Ok(PolicySet::compared(policy, against))
    }

    fn policy(&self, hash: &str, cache: &PolicyCache) -> Result<Arc<Policy>> {
        let policy = cache.named(hash, |hash| self.documents.get(hash).cloned().ok_or_else(inconsistent))?;
        policy.compile_regexes()?;
        Ok(policy)
    }

    /// Gives an empty builder for each comparison.
    pub(super) fn report_builders(&self) -> Result<Vec<ReportBuilder>> {
        if self.fixed.len() < self.names.len() {
            return Err(inconsistent());
        }
        let mut builders = Vec::new();
        for fixed in &self.fixed {
            let builder = match fixed {
                Some(hash) => {
                    let policy = self.policy(hash, &PolicyCache::default())?;
                    ReportBuilder::new(&Candidate::Policy(policy))
                }
                None => ReportBuilder::default(),
            };
            builders.push(builder);
        }
        Ok(builders)
    }

    /// Checks that the trail holds the chain that was planned. A shard that read another trail, or less of this one,
    /// would otherwise give a wrong count with no error.
    pub(super) fn check_chain(&self, trail: &Trail, tenant: &Tenant) -> Result<()> {
        let tip = self.chains.get(tenant).ok_or_else(inconsistent)?.tip;
        if tip_at(trail, tenant, tip.seq)? == Some(tip) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "event #{} of {tenant} is not in {} as it was planned; give the plan's --data, --kafka and --archive, or run `precedent archive` first",
            tip.seq, trail.archive.store.url
        )))
    }
}

fn inconsistent() -> Error {
    Error::damaged("the plan contradicts itself; make it again in a new place")
}

/// The number and hash of one event. `None` if the chain has no such event.
pub(super) fn tip_at(trail: &Trail, tenant: &Tenant, seq: Seq) -> Result<Option<Tip>> {
    let query = Query::of(&[Column::Hash]).seqs(seq, seq);
    let mut tips = trail.pick(tenant, &query, |row| Some(Tip::of(row)))?;
    Ok(tips.pop())
}
