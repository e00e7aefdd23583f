//! Makes the plan of a sharded replay from the trail as it is now.

use super::{
    plan::{Chain, Plan, PlannedRules, build_name, tip_at},
    split::{Part, into_shards, wanted_parts},
};
use crate::domain::{
    Result, Tenant,
    event::{Column, Kind, Row},
    policy::{
        Policy,
        engine::{ENGINE, engine_of},
    },
};
use crate::encoding::chain::Tip;
use crate::jobs::replay::{
    candidate::{Candidate, Reference},
    policy_set::PolicySet,
    run::Replay,
    scan_query::scan_query,
};
use crate::storage::trail::{Query, Trail};
use serde_json::Value;
use std::{collections::BTreeMap, sync::OnceLock};

pub const SHARDS_MAX: usize = 100_000;

/// What planning reads from the trail.
struct Snapshot {
    chains: Vec<ChainSnapshot>,
    /// The stretches that the replay may need, in order of tenant and `seq`.
    wanted: Vec<Part>,
    /// See the field of this name in `Plan`.
    record_is_current: bool,
}

struct ChainSnapshot {
    tenant: Tenant,
    tip: Tip,
    policy_sets: Vec<PolicySet>,
}

/// Collects the documents of the policies that a plan names by hash.
#[derive(Default)]
struct Documents {
    by_hash: BTreeMap<String, String>,
}

impl Plan {
    /// Plans a comparison of the named candidates with the record, in at most `count` shards.
    pub fn new(
        replay: &Replay,
        candidates: &[(String, Candidate)],
        count: usize,
        keeps_lines: bool,
        filters: Value,
    ) -> Result<Self> {
        Self::against(&Reference::RECORD, replay, candidates, count, keeps_lines, filters)
    }

    /// Plans a comparison of the named candidates with a reference, in at most `count` shards.
    pub(crate) fn against(
        reference: &Reference,
        replay: &Replay,
        named_candidates: &[(String, Candidate)],
        count: usize,
        keeps_lines: bool,
        filters: Value,
    ) -> Result<Self> {
        let (names, candidates): (Vec<_>, Vec<_>) = named_candidates.iter().cloned().unzip();
        let snapshot = Snapshot::take(replay, &candidates, reference)?;

        let mut documents = Documents::default();
        let mut fixed: Vec<_> = candidates.iter().map(|candidate| documents.add_candidate(candidate)).collect();
        if reference.compares_twice() && !snapshot.record_is_current {
            fixed.extend_from_within(..);
        }

        let mut chains = BTreeMap::new();
        for ChainSnapshot { tenant, tip, policy_sets } in snapshot.chains {
            // Where one comparison stands for both, the second is kept, because it names the policy in force.
            let kept = &policy_sets[policy_sets.len() - fixed.len()..];
            let rules = kept.iter().map(|set| documents.add_set(set)).collect();
            chains.insert(tenant, Chain { tip, rules });
        }

        Ok(Self {
            made_by: build_name(),
            names,
            filters,
            keeps_lines,
            fixed,
            record_is_current: snapshot.record_is_current,
            documents: documents.by_hash,
            chains,
            shards: into_shards(&snapshot.wanted, count.clamp(1, SHARDS_MAX)),
            id: OnceLock::new(),
        })
    }
}

impl Snapshot {
    fn take(replay: &Replay, candidates: &[Candidate], reference: &Reference) -> Result<Self> {
        let trail = replay.trail;
        let loader = replay.policy_loader(candidates, reference);
        let mut snapshot =
            Self { chains: Vec::new(), wanted: Vec::new(), record_is_current: reference.compares_twice() };
        for tenant in replay.tenants()? {
            // The chain's end is read before its policies, so that every version recorded up to that end is found.
            let last = trail.length(&tenant)?;
            let Some(tip) = tip_at(trail, &tenant, last)? else { continue };
            let policy_sets = loader.load(&tenant)?;
            let query = scan_query(trail, &tenant, replay.selection, &policy_sets)?;
            snapshot.wanted.extend(wanted_parts(trail, &tenant, &query, last.min(query.last))?);
            if snapshot.record_is_current
                && let Some(in_force) = policy_sets.last().and_then(|set| set.against.as_ref())
            {
                snapshot.record_is_current = made_every_decision(trail, &tenant, &query, in_force)?;
            }
            snapshot.chains.push(ChainSnapshot { tenant, tip, policy_sets });
        }
        Ok(snapshot)
    }
}

/// Whether one policy, under this engine, made every decision of a chain that the query reaches.
fn made_every_decision(trail: &Trail, tenant: &Tenant, query: &Query, policy: &Policy) -> Result<bool> {
    let query =
        Query { columns: vec![Column::Kind, Column::PolicyHash, Column::Detail, Column::Engine], ..query.clone() };
    // `rows` stops at the first row for which this gives false, and then gives false itself.
    trail.rows(tenant, &query, |row| {
        let is_decision = row.kind().is_some_and(Kind::is_decision);
        Ok(!is_decision || (policy.is_named_in(row) && engine_of(row) == ENGINE))
    })
}

impl Documents {
    /// Keeps the policy's document, and gives its hash.
    fn add(&mut self, policy: &Policy) -> String {
        for part in policy.each_part() {
            self.by_hash.entry(part.hash.clone()).or_insert_with(|| part.document.clone());
        }
        policy.hash.clone()
    }

    /// Gives `None` for a candidate whose policy depends on the tenant.
    fn add_candidate(&mut self, candidate: &Candidate) -> Option<String> {
        match candidate {
            Candidate::Policy(policy) => Some(self.add(policy)),
            Candidate::Recorded | Candidate::Current => None,
        }
    }

    fn add_set(&mut self, set: &PolicySet) -> PlannedRules {
        PlannedRules {
            is_recorded: set.is_recorded,
            policies: set.policies.iter().map(|policy| self.add(policy)).collect(),
            against: set.against.as_ref().map(|policy| self.add(policy)),
        }
    }
}
