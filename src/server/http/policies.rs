//! Policy versions.

use super::{Problem, Reply, Request, blocking, problem::json, trail::Yml};
use crate::domain::{
    Error, Tenant,
    event::Event,
    policy::{Policy, diff::Diff},
    text,
    view::Note,
};
use crate::jobs::{
    ops::tokens::Scope,
    policies::{self, Expected, Policies, PolicyFile},
    replay::{Assessment, PolicyChange},
};
use crate::storage::trail::Trail;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

/// The query parameters of a change. Its body may give them instead.
pub(super) const PARAMETERS: &[&str] = &["tenant", "dry_run", "expect"];

pub(super) fn find(
    request: &Request,
    trail: &Trail,
    name: &str,
    tenant: Option<&Tenant>,
) -> Result<Arc<Policy>, Problem> {
    let compiled = &request.app.stores.compiled;
    if name == "current" {
        return Ok(policies::current(trail, tenant.unwrap_or(&Tenant::defaults()), compiled)?);
    }
    let (versions, _) = policies::readable_changes(trail, request.bound())?;
    let hashes: std::collections::BTreeSet<_> =
        versions.into_iter().map(|version| version.policy_hash).filter(|hash| hash.starts_with(name)).collect();
    match hashes.first().filter(|_| hashes.len() == 1 && name.len() >= 4) {
        Some(hash) => Ok(compiled.of(&trail.policy(hash)?)?),
        None => Err(Error::not_found(format!("{} names no one policy version", text::quote(name))).into()),
    }
}

pub(super) fn versions(request: &Request) -> Reply {
    let tenant = request.selection(&[])?.tenant;
    let (versions, damaged) = policies::readable_changes(&request.app.stores.trail()?, tenant.as_ref())?;
    match damaged.values().next() {
        None => json(&json!({"versions": versions})),
        Some(error) if tenant.is_some() => Err(error.clone().into()),
        Some(_) => json(&json!({"versions": versions, "damaged": damaged.keys().collect::<Vec<_>>()})),
    }
}

pub(super) fn version(request: &Request) -> Reply {
    let (tenant, trail) = (request.selection(&["against"])?.tenant, request.app.stores.trail()?);
    let policy = find(request, &trail, &request.id, tenant.as_ref())?;
    let other = request.query.get("against").map(|name| find(request, &trail, name, tenant.as_ref())).transpose()?;
    let diff = other.map(|other| Diff::between(&other.document, &policy.document));
    json(&json!({"policy_hash": policy.hash, "yml": policies::source(&trail, &policy)?, "diff": diff}))
}

pub(super) fn validate(request: &Request) -> Reply {
    let Yml { yml } = request.body()?;
    json(&policies::validation(&Ok(PolicyFile::parse("yml", &yml)?)))
}

/// What both kinds of change take besides the policy.
struct Terms {
    tenant: Option<Tenant>,
    reason: Option<String>,
    is_dry_run: bool,
    expected: Option<Expected>,
}

impl Terms {
    /// Joins what the body gives with the query.
    fn of(
        request: &Request,
        tenant: Option<&str>,
        reason: Option<String>,
        dry_run: Option<bool>,
        expect: Option<&str>,
    ) -> Result<Self, Problem> {
        if reason.as_ref().is_some_and(|reason| reason.len() > 2000) {
            return Err(Problem::invalid("`reason` holds at most 2,000 bytes"));
        }
        let dry_run = dry_run.map(|flag| flag.to_string());
        let is_dry_run = request.parameter("dry_run", dry_run.as_deref())?.unwrap_or("false").parse();
        Ok(Self {
            tenant: request.tenant(tenant)?,
            reason,
            is_dry_run: is_dry_run.map_err(|_| Problem::invalid("`dry_run` is true or false"))?,
            expected: request.parameter("expect", expect)?.map(str::parse).transpose()?,
        })
    }
}

/// A change that has passed its checks.
struct Prepared {
    terms: Terms,
    policy: Arc<Policy>,
    /// The YAML as it was sent; `None` for a rollback.
    source: Option<String>,
}

pub(super) async fn apply(request: Request) -> Reply {
    change(request, prepare_apply).await
}

pub(super) async fn rollback(request: Request) -> Reply {
    change(request, prepare_rollback).await
}

fn prepare_apply(request: &Request) -> Result<Prepared, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        yml: String,
        tenant: Option<String>,
        reason: Option<String>,
        dry_run: Option<bool>,
        expect: Option<String>,
    }
    let body: Body = request.body()?;
    let terms = Terms::of(request, body.tenant.as_deref(), body.reason, body.dry_run, body.expect.as_deref())?;
    let file = PolicyFile::parse("yml", &body.yml)?;
    Ok(Prepared { terms, source: Some(file.source().to_string()), policy: file.policy })
}

fn prepare_rollback(request: &Request) -> Result<Prepared, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        policy_hash: String,
        tenant: Option<String>,
        reason: Option<String>,
        dry_run: Option<bool>,
        expect: Option<String>,
    }
    let body: Body = request.body()?;
    let terms = Terms::of(request, body.tenant.as_deref(), body.reason, body.dry_run, body.expect.as_deref())?;
    let policy = find(request, &request.app.stores.trail()?, &body.policy_hash, terms.tenant.as_ref())?;
    Ok(Prepared { terms, policy, source: None })
}

async fn change(request: Request, prepare: fn(&Request) -> Result<Prepared, Problem>) -> Reply {
    let app = request.app.clone();
    let (prepared, request) = blocking(move || Ok((prepare(&request)?, request))).await?;
    if !prepared.terms.is_dry_run {
        return blocking(move || activate(&request, prepared)).await;
    }
    // A dry run replays a week, so it takes its turn among the readers.
    let _turn = app.readers.acquire().await;
    blocking(move || dry_run(&request, &prepared)).await
}

fn activate(request: &Request, Prepared { terms, policy, source }: Prepared) -> Reply {
    let note = |draft: &mut Event| {
        draft.reason = terms.reason;
        if let Some(expected) = &terms.expected {
            expected.note(draft);
        }
        match source {
            Some(source) => draft.note(Note::PolicySource(&source)),
            None => draft.note(Note::Rollback),
        }
    };
    let event =
        Policies::new(&request.app.stores).activate(terms.tenant.as_ref(), &policy, &request.token.person(), note)?;
    json(&json!({"policy_hash": policy.hash, "tenant": event.tenant, "event_id": event.id, "at": event.at}))
}

fn dry_run(request: &Request, Prepared { terms, policy, .. }: &Prepared) -> Reply {
    let change = PolicyChange { stores: &request.app.stores, tenant: terms.tenant.as_ref(), policy };
    let in_force = change.in_force()?;
    terms.expected.iter().try_for_each(|expected| expected.check(&in_force))?;
    let mut replay = change.preview(&in_force, &())?;
    if !request.token.allows(&[Scope::Read]) {
        keep_only_counts(&mut replay);
    }
    json(&json!({
        "policy_hash": policy.hash,
        "tenant": terms.tenant.clone().unwrap_or_else(Tenant::defaults),
        "dry_run": true,
        "in_force": in_force.hash,
        "replay": replay,
    }))
}

/// A token that may change policies but not read the trail sees no agent's name and no input.
fn keep_only_counts(replay: &mut Assessment) {
    for group in &mut replay.report.groups {
        group.examples.clear();
        group.agents.clear();
    }
    replay.report.unknown_fields.iter_mut().for_each(|field| field.nearest = None);
}
