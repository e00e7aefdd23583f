//! Finds in the trail which policy versions were in force, and who changed them.

use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Column, Kind, Row, Seq},
    policy::{self, Policy},
    time::Time,
    view::Details,
};
use crate::jobs::{PolicyCache, query::selection::Selection};
use crate::storage::trail::{Query, Trail};
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc};

/// The columns that `Version::of` reads.
pub(super) const VERSION_COLUMNS: [Column; 6] =
    [Column::Kind, Column::At, Column::PolicyHash, Column::Actor, Column::Reason, Column::Detail];

/// One activation of a policy in a chain.
#[derive(Clone, Debug, Serialize)]
pub struct Version {
    pub policy_hash: String,
    pub tenant: Tenant,
    pub seq: Seq,
    pub at: Time,
    /// Who made the change. There is nobody if the chainer activated a changed default by itself.
    pub actor: Option<String>,
    pub reason: Option<String>,
    /// The policy is the default one, and not the tenant's own.
    pub inherited: bool,
    pub rollback: bool,
}

impl Version {
    /// The version that an event activates, if it is an activation.
    pub fn of(tenant: &Tenant, event: &impl Row) -> Option<Self> {
        if event.kind() != Some(Kind::PolicyActivated) {
            return None;
        }
        Some(Self::with_hash(event.text(Column::PolicyHash).unwrap_or_default().to_owned(), tenant, event))
    }

    pub(super) fn with_hash(policy_hash: String, tenant: &Tenant, event: &impl Row) -> Self {
        Self {
            policy_hash,
            tenant: tenant.clone(),
            seq: event.seq(),
            at: event.at(),
            actor: event.text(Column::Actor).map(str::to_owned),
            reason: event.text(Column::Reason).map(str::to_owned),
            inherited: event.is_inherited(),
            rollback: event.is_rollback(),
        }
    }
}

/// A chain's activations, oldest first.
pub fn history(trail: &Trail, tenant: &Tenant) -> Result<Vec<Version>> {
    trail.pick(tenant, &activations(), |row| Version::of(tenant, row))
}

pub(super) fn activations() -> Query {
    Query::of(&VERSION_COLUMNS).of_kind(Kind::PolicyActivated)
}

/// The activation that governed the tenant at a time, or governs it now. `None` means that it had no policy.
pub fn in_force(trail: &Trail, tenant: &Tenant, at: Option<Time>) -> Result<Option<Version>> {
    let in_own_chain = last_activation(trail, tenant, at)?;
    let has_own_policy = in_own_chain.as_ref().is_some_and(|version| !version.inherited);
    if has_own_policy {
        return Ok(in_own_chain);
    }
    if let Some(default) = last_activation(trail, &Tenant::defaults(), at)? {
        return Ok(Some(default));
    }
    let Some(at) = at else {
        return Ok(in_own_chain);
    };
    // Ingested history may be older than any activation. The order of the chain then tells what it was decided under.
    let last_seq = last_seq_by(trail, tenant, at)?;
    trail.pick_last(tenant, &activations().seqs(1, last_seq), |row| Version::of(tenant, row))
}

/// A chain's last activation by a time, or its last of all.
fn last_activation(trail: &Trail, chain: &Tenant, at: Option<Time>) -> Result<Option<Version>> {
    let until = at.map_or(Time(i64::MAX), |at| at.plus(1));
    let query = Query { until, ..activations() };
    // When a new baseline enters a chain, the tenant's own policy is activated again, but it was not changed.
    let is_change = |version: &Version| version.inherited || version.actor.is_some();
    trail.pick_last(chain, &query, |row| {
        Version::of(chain, row).filter(|version| version.at < until && is_change(version))
    })
}

/// The `seq` of the chain's last event whose time is `at` or earlier, or 0 if there is none.
fn last_seq_by(trail: &Trail, tenant: &Tenant, at: Time) -> Result<Seq> {
    let query = Query { until: at.plus(1), ..Query::of(&[Column::Kind, Column::At]) };
    let mut last_seq = 0;
    trail.rows(tenant, &query, |row| {
        if row.at() <= at {
            last_seq = row.seq();
        }
        Ok(true)
    })?;
    Ok(last_seq)
}

/// The policy that governs the tenant now.
pub fn current(trail: &Trail, tenant: &Tenant, compiled: &PolicyCache) -> Result<Arc<Policy>> {
    let Some(version) = in_force(trail, tenant, None)? else {
        return compiled.of(policy::EMPTY);
    };
    let document = trail.policy(&version.policy_hash)?;
    compiled.of(&document)
}

/// The changes that people made, oldest first: in every chain, or in one tenant's and the default's.
pub fn changes(trail: &Trail, tenant: Option<&Tenant>) -> Result<Vec<Version>> {
    // Listing the selection's tenants fails if the named tenant does not exist.
    let selection = Selection { tenant: tenant.cloned(), ..Selection::default() };
    selection.tenants(trail)?;
    let (versions, damaged) = readable_changes(trail, tenant)?;
    fail_if_damaged(damaged)?;
    Ok(versions)
}

/// As `changes`, but it gives the chains that cannot be read beside the changes in the others.
pub(crate) fn readable_changes(trail: &Trail, only: Option<&Tenant>) -> Result<(Vec<Version>, DamagedChains)> {
    let mut versions = Vec::new();
    let mut chains = chains_of(trail, only)?;
    if only.is_some_and(|only| !only.is_defaults()) {
        chains.push(Tenant::defaults());
        chains.sort();
    }
    let damaged = read_each_chain(chains, |chain| {
        versions.extend(changes_in_chain(trail, chain)?);
        Ok(())
    })?;
    versions.sort_by_key(|version| version.at);
    Ok((versions, damaged))
}

fn changes_in_chain(trail: &Trail, chain: &Tenant) -> Result<Vec<Version>> {
    let mut versions = history(trail, chain)?;
    versions.retain(|version| version.actor.is_some());
    // Who changed a policy is evidence, so the events are fetched, which checks their hashes.
    let seqs: Vec<_> = versions.iter().map(|version| version.seq).collect();
    trail.events(chain, &seqs)?;
    Ok(versions)
}

/// The chains that cannot be read, each with the reason.
pub(super) type DamagedChains = BTreeMap<Tenant, Error>;

/// Every chain, or only this one if it exists.
pub(super) fn chains_of(trail: &Trail, only: Option<&Tenant>) -> Result<Vec<Tenant>> {
    let selection = Selection { tenant: only.cloned(), is_confined: true, ..Selection::default() };
    selection.tenants(trail)
}

/// Reads the chains one by one, so that a damaged chain does not hide the others.
pub(super) fn read_each_chain(
    chains: Vec<Tenant>,
    mut read: impl FnMut(&Tenant) -> Result<()>,
) -> Result<DamagedChains> {
    let mut damaged = DamagedChains::new();
    for chain in chains {
        if let Err(error) = read(&chain) {
            if error.kind() != ErrorKind::Damaged {
                return Err(error);
            }
            damaged.insert(chain, error);
        }
    }
    Ok(damaged)
}

pub(super) fn fail_if_damaged(damaged: DamagedChains) -> Result<()> {
    match damaged.into_values().next() {
        Some(error) => Err(error),
        None => Ok(()),
    }
}
