//! Finds the policy versions that were in force.

use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    digest::Digest,
    event::{Column, Kind, Row, Seq},
    json::Json,
    policy::{self, Policy, node::Node},
    text::quote,
    time::Time,
    view::Details,
};
use crate::encoding::yaml;
use crate::jobs::{PolicyCache, query::selection::Selection};
use crate::storage::trail::{Query, Trail};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// One activation.
#[derive(Clone, Debug, Serialize)]
pub struct Version {
    pub policy_hash: String,
    pub tenant: Tenant,
    pub seq: Seq,
    pub at: Time,
    pub actor: Option<String>,
    pub reason: Option<String>,
    /// The tenant took it over from the default.
    pub inherited: bool,
    pub rollback: bool,
}

impl Version {
    pub fn of(tenant: &Tenant, event: &impl Row) -> Option<Self> {
        (event.kind() == Some(Kind::PolicyActivated)).then(|| Self {
            policy_hash: event.text(Column::PolicyHash).unwrap_or_default().to_owned(),
            tenant: tenant.clone(),
            seq: event.seq(),
            at: event.at(),
            actor: event.text(Column::Actor).map(str::to_owned),
            reason: event.text(Column::Reason).map(str::to_owned),
            inherited: event.is_inherited(),
            rollback: event.is_rollback(),
        })
    }
}

/// A chain's activations, oldest first.
pub fn history(trail: &Trail, tenant: &Tenant) -> Result<Vec<Version>> {
    use Column::*;
    trail.pick(tenant, &Query::of(&[Kind, At, PolicyHash, Actor, Reason, Detail]), |row| Version::of(tenant, row))
}

/// The activation that governed the tenant at a time, or governs it now. `None` means that it had no policy.
pub fn in_force(trail: &Trail, tenant: &Tenant, at: Option<Time>) -> Result<Option<Version>> {
    let last = |tenant| {
        Ok::<_, Error>(history(trail, tenant)?.into_iter().rfind(|version| at.is_none_or(|at| version.at <= at)))
    };
    let own = last(tenant)?;
    if own.as_ref().is_some_and(|version| !version.inherited) {
        return Ok(own);
    }
    if let Some(default) = last(&Tenant::defaults())? {
        return Ok(Some(default));
    }
    // History may be older than any activation. Then it is its own decisions that tell.
    let Some(at) = at else { return Ok(own) };
    let query = Query { until: at.plus(1), ..Query::of(&[Column::Kind, Column::At]) };
    let mut decided = 0;
    trail.rows(tenant, &query, |row| {
        decided = if row.at() <= at { row.seq() } else { decided };
        Ok(true)
    })?;
    Ok(history(trail, tenant)?.into_iter().rfind(|version| version.seq <= decided))
}

/// The policy that governs the tenant now.
pub fn current(trail: &Trail, tenant: &Tenant, compiled: &PolicyCache) -> Result<Arc<Policy>> {
    compiled.of(&in_force(trail, tenant, None)?
        .map_or(Ok(policy::EMPTY.to_owned()), |version| trail.policy(&version.policy_hash))?)
}

/// What people changed, oldest first: in every chain, or in one tenant's and the default's.
pub fn changes(trail: &Trail, tenant: Option<&Tenant>) -> Result<Vec<Version>> {
    // A tenant that was named must exist.
    Selection { tenant: tenant.cloned(), ..Selection::default() }.tenants(trail)?;
    let (versions, damaged) = readable_changes(trail, tenant)?;
    damaged.into_values().next().map_or(Ok(versions), Err)
}

/// `changes`, and beside them the chains that cannot be read.
pub(crate) fn readable_changes(trail: &Trail, only: Option<&Tenant>) -> Result<(Vec<Version>, Damaged)> {
    let mut versions = Vec::new();
    let is_wanted = |chain: &Tenant| chain.is_defaults() || only.is_none_or(|only| only == chain);
    let damaged = each_chain(trail, is_wanted, |chain| {
        let mut found = history(trail, chain)?;
        found.retain(|version| version.actor.is_some());
        // Who changed a policy is evidence, and fetching the events checks them.
        trail.events(chain, &found.iter().map(|version| version.seq).collect::<Vec<_>>())?;
        versions.extend(found);
        Ok(())
    })?;
    versions.sort_by_key(|version| version.at);
    Ok((versions, damaged))
}

/// The chains that cannot be read, each with the reason.
type Damaged = BTreeMap<Tenant, Error>;

/// Reads the wanted chains one by one, so that a damaged one does not hide the others.
fn each_chain(
    trail: &Trail,
    is_wanted: impl Fn(&Tenant) -> bool,
    mut read: impl FnMut(&Tenant) -> Result<()>,
) -> Result<Damaged> {
    let mut damaged = Damaged::new();
    for chain in trail.tenants()?.into_iter().filter(is_wanted) {
        match read(&chain) {
            Err(error) if error.kind() == ErrorKind::Damaged => _ = damaged.insert(chain, error),
            result => result?,
        }
    }
    Ok(damaged)
}

#[derive(Serialize)]
pub struct TenantState {
    pub tenant: Tenant,
    pub events: Seq,
    pub policy_hash: String,
    pub own_policy: bool,
}

pub fn tenants(trail: &Trail) -> Result<Vec<TenantState>> {
    Tenants::of(trail, None)?.whole()
}

#[derive(Serialize)]
pub(crate) struct Tenants {
    pub tenants: Vec<TenantState>,
    #[serde(serialize_with = "names", skip_serializing_if = "BTreeMap::is_empty")]
    pub damaged: Damaged,
}

fn names<S: serde::Serializer>(damaged: &Damaged, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(damaged.keys())
}

impl Tenants {
    pub(crate) fn of(trail: &Trail, only: Option<&Tenant>) -> Result<Self> {
        let mut tenants = Vec::new();
        let is_wanted = |chain: &Tenant| !chain.is_defaults() && only.is_none_or(|only| only == chain);
        let damaged = each_chain(trail, is_wanted, |tenant| {
            let version = in_force(trail, tenant, None)?;
            let own_policy = version.as_ref().is_some_and(|version| version.tenant == *tenant && !version.inherited);
            let policy_hash =
                version.map_or_else(|| Digest::of(policy::EMPTY).to_string(), |version| version.policy_hash);
            tenants.push(TenantState {
                tenant: tenant.clone(),
                events: trail.length(tenant)?,
                policy_hash,
                own_policy,
            });
            Ok(())
        })?;
        Ok(Self { tenants, damaged })
    }

    /// The tenants, unless one is damaged.
    pub(crate) fn whole(self) -> Result<Vec<TenantState>> {
        self.damaged.into_values().next().map_or(Ok(self.tenants), Err)
    }
}

/// A version as YAML: as its author wrote it, if that is kept and gives this hash.
pub fn source(trail: &Trail, policy: &Policy) -> Result<String> {
    let stored = trail
        .archive
        .store
        .get(&format!("policies/{}.yaml", policy.hash))?
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let is_true = |text: &String| super::PolicyFile::parse("", text).is_ok_and(|file| file.policy.hash == policy.hash);
    let written = stored.or_else(|| trail.tail.sources.get(&policy.hash).cloned()).filter(is_true);
    Ok(written.unwrap_or_else(|| yaml::write(&Node::from_json(Json(&policy.document)))))
}

/// The document whose hash starts so.
pub fn resolve(trail: &Trail, prefix: &str) -> Result<String> {
    let prefix = prefix.trim_start_matches("sha256:").to_ascii_lowercase();
    let stored = trail.archive.store.list("policies")?;
    let stored = stored.iter().filter_map(|object| object.name.strip_prefix("policies/")?.strip_suffix(".json"));
    let found: BTreeSet<_> = stored
        .chain(trail.tail.documents.keys().map(String::as_str))
        .filter(|hash| hash.starts_with(&prefix))
        .collect();
    match (found.first(), found.len()) {
        (Some(hash), 1) if prefix.len() >= 4 => trail.policy(hash),
        (None, _) => Err(Error::input(format!(
            "{} is no file and no policy version; `precedent policy history` lists the versions",
            quote(&prefix)
        ))),
        _ => Err(Error::input(format!(
            "{} is too short to name one policy version; give more of the hash",
            quote(&prefix)
        ))),
    }
}
