//! Activating policies, and finding the versions that were in force.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    digest::Digest,
    event::{Column, Event, Kind, Row, Seq},
    json::Json,
    message::{Intent, Submission},
    policy::{self, Policy, node::Node},
    text::quote,
    time::Time,
};
use crate::encoding::yaml;
use crate::jobs::{Workspace, selection::Selection};
use crate::storage::{
    now,
    trail::{Query, Trail},
};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc};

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
            inherited: event.flag("inherited"),
            rollback: event.flag("rollback"),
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
pub fn current(trail: &Trail, tenant: &Tenant, compiled: &super::Compiled) -> Result<Arc<Policy>> {
    compiled.of(&in_force(trail, tenant, None)?
        .map_or(Ok(policy::EMPTY.to_owned()), |version| trail.policy(&version.policy_hash))?)
}

/// What people changed, oldest first: in every chain, or in one tenant's and the default's.
pub fn changes(trail: &Trail, tenant: Option<&Tenant>) -> Result<Vec<Version>> {
    let mut chains = Selection { tenant: tenant.cloned(), ..Selection::default() }.tenants(trail)?;
    chains.extend(Some(Tenant::defaults()).filter(|defaults| !chains.contains(defaults)));
    let mut versions = chains.iter().map(|chain| history(trail, chain)).collect::<Result<Vec<_>>>()?.concat();
    versions.retain(|version| version.actor.is_some());
    versions.sort_by_key(|version| version.at);
    Ok(versions)
}

#[derive(Serialize)]
pub struct TenantState {
    pub tenant: Tenant,
    pub events: Seq,
    pub policy_hash: String,
    pub own_policy: bool,
}

pub fn tenants(trail: &Trail) -> Result<Vec<TenantState>> {
    let state = |tenant: Tenant| {
        let version = in_force(trail, &tenant, None)?;
        let own_policy = version.as_ref().is_some_and(|version| version.tenant == tenant && !version.inherited);
        let policy_hash = version.map_or_else(|| Digest::of(policy::EMPTY).to_string(), |version| version.policy_hash);
        Ok(TenantState { events: trail.length(&tenant)?, tenant, policy_hash, own_policy })
    };
    trail.tenants()?.into_iter().filter(|tenant| !tenant.is_defaults()).map(state).collect()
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

impl Workspace {
    /// Makes a policy the tenant's own, or with no tenant the default.
    pub fn activate(
        &self,
        tenant: Option<&Tenant>,
        policy: &Policy,
        by: &Person,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        let mut draft =
            Event::draft(tenant.cloned().unwrap_or_else(Tenant::defaults), Kind::PolicyActivated.name(), now());
        draft.put_detail("document", &policy.document);
        note(&mut draft);
        let intent = if draft.tenant.is_defaults() { Intent::SetDefault } else { Intent::Activate };
        self.change_policy(intent, draft, by, intent == Intent::Activate)
    }

    /// Puts a tenant under the default policy. Unless `adding`, the tenant must be known.
    pub fn inherit(&self, tenant: &Tenant, by: &Person, adding: bool) -> Result<Event> {
        self.change_policy(
            Intent::Inherit,
            Event::draft(tenant.clone(), Kind::PolicyActivated.name(), now()),
            by,
            !adding,
        )
    }

    fn change_policy(&self, intent: Intent, mut draft: Event, by: &Person, must_be_known: bool) -> Result<Event> {
        by.sign(&mut draft);
        let known_tenant_only = must_be_known && (self.settings.refuse_unknown_tenants || intent == Intent::Inherit);
        let event =
            self.submit_one(Submission { known_tenant_only, ..Submission::new(intent, draft) })?.into_event()?;
        self.log().refresh().map(|()| event)
    }
}
