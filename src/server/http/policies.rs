//! Policy versions.

use super::{Problem, Reply, Request, problem::json, trail::Yml};
use crate::domain::{
    Error, Tenant,
    event::Event,
    policy::{Policy, diff::Diff},
    text,
};
use crate::jobs::policies::{self, PolicyFile, Version};
use crate::storage::trail::Trail;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

/// The changes that the caller may see: its tenant's, and the default's.
fn visible(request: &Request, trail: &Trail, named: Option<&Tenant>) -> Result<Vec<Version>, Problem> {
    let mut versions = policies::changes(trail, None)?;
    versions.retain(|version| {
        version.tenant.is_defaults() || request.bound().or(named).is_none_or(|tenant| *tenant == version.tenant)
    });
    Ok(versions)
}

fn find(request: &Request, trail: &Trail, name: &str, tenant: Option<&Tenant>) -> Result<Arc<Policy>, Problem> {
    let compiled = &request.app.workspace.compiled;
    if name == "current" {
        return Ok(policies::current(trail, tenant.unwrap_or(&Tenant::defaults()), compiled)?);
    }
    let hashes: std::collections::BTreeSet<_> = visible(request, trail, None)?
        .into_iter()
        .map(|version| version.policy_hash)
        .filter(|hash| hash.starts_with(name))
        .collect();
    match hashes.first().filter(|_| hashes.len() == 1 && name.len() >= 4) {
        Some(hash) => Ok(compiled.of(&trail.policy(hash)?)?),
        None => Err(Error::not_found(format!("{} names no one policy version", text::quote(name))).into()),
    }
}

pub(super) fn versions(request: &Request) -> Reply {
    let tenant = request.selection(&[])?.tenant;
    json(&json!({"versions": visible(request, &request.app.workspace.trail()?, tenant.as_ref())?}))
}

pub(super) fn version(request: &Request) -> Reply {
    let (tenant, trail) = (request.selection(&["against"])?.tenant, request.app.workspace.trail()?);
    let policy = find(request, &trail, &request.id, tenant.as_ref())?;
    let other = request.query.get("against").map(|name| find(request, &trail, name, tenant.as_ref())).transpose()?;
    let diff = other.map(|other| Diff::between(&other.document, &policy.document));
    json(&json!({"policy_hash": policy.hash, "yml": policies::source(&trail, &policy)?, "diff": diff}))
}

pub(super) fn validate(request: &Request) -> Reply {
    let Yml { yml } = request.body()?;
    json(&policies::validation(&Ok(PolicyFile::parse("yml", &yml)?)))
}

fn activate(
    request: &Request,
    tenant: Option<&Tenant>,
    policy: &Policy,
    reason: Option<String>,
    note: impl FnOnce(&mut Event),
) -> Reply {
    if reason.as_ref().is_some_and(|reason| reason.len() > 2000) {
        return Err(Problem::invalid("`reason` holds at most 2,000 bytes"));
    }
    let event = request.app.workspace.activate(tenant, policy, &request.token.person(), |draft| {
        draft.reason = reason;
        note(draft);
    })?;
    json(&json!({"policy_hash": policy.hash, "tenant": event.tenant, "event_id": event.id, "at": event.at}))
}

pub(super) fn apply(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Change {
        yml: String,
        tenant: Option<String>,
        reason: Option<String>,
    }
    let change: Change = request.body()?;
    let (tenant, file) = (request.tenant(change.tenant.as_deref())?, PolicyFile::parse("yml", &change.yml)?);
    activate(request, tenant.as_ref(), &file.policy, change.reason, |draft| draft.put_detail("source", file.source()))
}

pub(super) fn rollback(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Change {
        policy_hash: String,
        tenant: Option<String>,
        reason: Option<String>,
    }
    let change: Change = request.body()?;
    let tenant = request.tenant(change.tenant.as_deref())?;
    let policy = find(request, &request.app.workspace.trail()?, &change.policy_hash, tenant.as_ref())?;
    activate(request, tenant.as_ref(), &policy, change.reason, |draft| draft.put_detail("rollback", true))
}
