//! The routes that read policy versions or check a policy. None of them changes anything.

use super::{
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Error, Tenant,
    policy::{Policy, diff::Diff},
    text,
};
use crate::jobs::{
    policies::{self, PolicyFile},
    suggest::suggest,
};
use crate::storage::trail::Trail;
use serde::Deserialize;
use serde_json::json;
use std::{collections::BTreeSet, sync::Arc};

/// The shortest prefix of a hash that can name a version.
const HASH_PREFIX_LEAST: usize = 4;

/// A body that holds only a policy.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyBody {
    pub yml: String,
}

/// The version that `name` stands for: `current` is the one in force for `tenant`, and anything else is the start of a
/// hash.
pub(super) fn find_version(
    request: &Request,
    trail: &Trail,
    name: &str,
    tenant: Option<&Tenant>,
) -> Result<Arc<Policy>, Problem> {
    let cache = &request.app.stores.compiled;
    if name == "current" {
        let defaults = Tenant::defaults();
        return Ok(policies::current(trail, tenant.unwrap_or(&defaults), cache)?);
    }
    let (versions, _damaged) = policies::readable_changes(trail, request.own_tenant())?;
    let hashes = versions.into_iter().map(|version| version.policy_hash);
    let matching: BTreeSet<_> = hashes.filter(|hash| hash.starts_with(name)).collect();
    match matching.first() {
        Some(hash) if matching.len() == 1 && name.len() >= HASH_PREFIX_LEAST => {
            let document = trail.policy(hash)?;
            Ok(cache.of(&document)?)
        }
        _ => Err(Error::not_found(format!("{} names no one policy version", text::quote(name))).into()),
    }
}

pub(super) fn versions(request: &Request) -> Reply {
    let tenant = request.selection(&[])?.tenant;
    let trail = request.app.stores.trail_with_defaults(tenant.as_ref())?;
    let (versions, damaged) = policies::readable_changes(&trail, tenant.as_ref())?;
    let Some(first_error) = damaged.values().next() else { return reply::json(&json!({"versions": versions})) };
    // One tenant's history is given whole or not at all. A list for all tenants names the chains that it lacks.
    if tenant.is_some() {
        return Err(first_error.clone().into());
    }
    let damaged_tenants: Vec<_> = damaged.keys().collect();
    reply::json(&json!({"versions": versions, "damaged": damaged_tenants}))
}

pub(super) fn version(request: &Request) -> Reply {
    let tenant = request.selection(&["against"])?.tenant;
    let trail = request.app.stores.trail()?;
    let policy = find_version(request, &trail, &request.id, tenant.as_ref())?;
    let diff = match request.query.get("against") {
        Some(name) => {
            let other = find_version(request, &trail, name, tenant.as_ref())?;
            Some(Diff::between(&other.document, &policy.document))
        }
        None => None,
    };
    let yml = match request.own_tenant() {
        Some(own) => policies::source_within(&trail, &policy, own)?,
        None => policies::source(&trail, &policy)?,
    };
    reply::json(&json!({"policy_hash": policy.hash, "yml": yml, "diff": diff}))
}

/// The baseline binds every tenant, so each may read it.
pub(super) fn baseline(request: &Request) -> Reply {
    request.check_parameters(&[])?;
    let stores = &request.app.stores;
    let trail = stores.trail_of(Some(&Tenant::defaults()))?;
    let versions = policies::baseline::history(&trail)?;
    let current = versions.last().map(|version| stores.compiled.recorded(&trail, &version.policy_hash)).transpose()?;
    let yml =
        current.as_ref().map(|policy| policies::source_within(&trail, policy, &Tenant::defaults())).transpose()?;
    let policy_hash = current.as_ref().map(|policy| &policy.hash);
    reply::json(&json!({"policy_hash": policy_hash, "yml": yml, "versions": versions}))
}

pub(super) fn validate(request: &Request) -> Reply {
    let PolicyBody { yml } = request.parse_body()?;
    let file = PolicyFile::parse("yml", &yml)?;
    reply::json(&policies::validation(&Ok(file)))
}

/// A draft from the history that the filters select.
pub(super) fn suggestion(request: &Request) -> Reply {
    let selection = request.selection(&[])?;
    let trail = request.app.stores.trail_with_defaults(selection.tenant.as_ref())?;
    reply::json(&suggest(&trail, &selection, &())?)
}
