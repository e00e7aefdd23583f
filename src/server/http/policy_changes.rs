//! The routes that put a policy in force, or show in a dry run what that would change.

use super::{
    admission::caller_of,
    blocking::{run_blocking, run_in},
    policies::find_version,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Tenant,
    event::Event,
    policy::{Policy, diff::Diff},
    view::Note,
};
use crate::jobs::{
    ops::tokens::Scope,
    policies::{Expected, Policies, PolicyFile},
    replay::{Assessment, PolicyChange},
};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

/// The query parameters of a change. Its body may give them instead.
pub(super) const PARAMETERS: &[&str] = &["tenant", "dry_run", "expect"];

const REASON_BYTES_MAX: usize = 2000;

// The two bodies repeat their options, since serde cannot refuse unknown fields beside a flattened struct.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplyBody {
    yml: String,
    tenant: Option<String>,
    reason: Option<String>,
    dry_run: Option<bool>,
    expect: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RollbackBody {
    policy_hash: String,
    tenant: Option<String>,
    reason: Option<String>,
    dry_run: Option<bool>,
    expect: Option<String>,
}

/// The options of a change as its body gives them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BodyOptions {
    tenant: Option<String>,
    reason: Option<String>,
    dry_run: Option<bool>,
    expect: Option<String>,
}

/// The options of a change, from its body and its query together.
struct Options {
    tenant: Option<Tenant>,
    reason: Option<String>,
    is_dry_run: bool,
    /// The version that must be in force for the change to be made.
    expected: Option<Expected>,
}

impl Options {
    fn read(request: &Request, body: BodyOptions) -> Result<Self, Problem> {
        if body.reason.as_ref().is_some_and(|reason| reason.len() > REASON_BYTES_MAX) {
            return Err(Problem::invalid("`reason` holds at most 2,000 bytes"));
        }
        let dry_run_in_body = body.dry_run.map(|flag| flag.to_string());
        let dry_run = request.parameter("dry_run", dry_run_in_body.as_deref())?.unwrap_or("false");
        let tenant = request.tenant(body.tenant.as_deref())?;
        let is_dry_run = dry_run.parse().map_err(|_| Problem::invalid("`dry_run` is true or false"))?;
        let expect = request.parameter("expect", body.expect.as_deref())?;
        let expected = expect.map(str::parse).transpose()?;
        Ok(Self { tenant, reason: body.reason, is_dry_run, expected })
    }
}

/// A change that has passed its checks.
struct Change {
    options: Options,
    policy: Arc<Policy>,
    kind: ChangeKind,
}

/// A new policy and a baseline come with their YAML as it was sent.
enum ChangeKind {
    Apply(String),
    Baseline(String),
    Rollback,
    /// The tenant goes back to the default policy.
    Unset,
}

pub(super) async fn apply(request: Request) -> Reply {
    handle(request, read_apply).await
}

pub(super) async fn rollback(request: Request) -> Reply {
    handle(request, read_rollback).await
}

pub(super) async fn unset(request: Request) -> Reply {
    handle(request, read_unset).await
}

pub(super) async fn set_baseline(request: Request) -> Reply {
    if request.own_tenant().is_some() {
        return Err(Problem::forbidden(
            "the baseline binds every tenant, so only an admin with no tenant may change it",
        ));
    }
    handle(request, read_baseline).await
}

fn read_baseline(request: &Request) -> Result<Change, Problem> {
    let ApplyBody { yml, tenant, reason, dry_run, expect } = request.parse_body()?;
    if tenant.is_some() {
        return Err(Problem::invalid("the baseline binds every tenant; leave `tenant` out"));
    }
    let options = Options::read(request, BodyOptions { tenant, reason, dry_run, expect })?;
    let file = PolicyFile::parse("yml", &yml)?.into_baseline()?;
    Ok(Change { options, kind: ChangeKind::Baseline(file.source()), policy: file.policy })
}

fn read_apply(request: &Request) -> Result<Change, Problem> {
    let ApplyBody { yml, tenant, reason, dry_run, expect } = request.parse_body()?;
    let options = Options::read(request, BodyOptions { tenant, reason, dry_run, expect })?;
    let file = PolicyFile::parse("yml", &yml)?;
    Ok(Change { options, kind: ChangeKind::Apply(file.source()), policy: file.policy })
}

fn read_rollback(request: &Request) -> Result<Change, Problem> {
    let RollbackBody { policy_hash, tenant, reason, dry_run, expect } = request.parse_body()?;
    let options = Options::read(request, BodyOptions { tenant, reason, dry_run, expect })?;
    let trail = request.app.stores.trail()?;
    let policy = find_version(request, &trail, &policy_hash, options.tenant.as_ref())?;
    Ok(Change { options, policy, kind: ChangeKind::Rollback })
}

fn read_unset(request: &Request) -> Result<Change, Problem> {
    let options = Options::read(request, request.parse_body()?)?;
    if options.tenant.is_none() {
        return Err(Problem::invalid("name the `tenant` that is to follow the default policy"));
    }
    let trail = request.app.stores.trail_of(Some(&Tenant::defaults()))?;
    Ok(Change { options, policy: find_version(request, &trail, "current", None)?, kind: ChangeKind::Unset })
}

async fn handle(request: Request, read: fn(&Request) -> Result<Change, Problem>) -> Reply {
    let app = request.app.clone();
    let caller = caller_of(&request.token).to_owned();
    let request = Arc::new(request);
    let reading = request.clone();
    let change = run_in(&app.compilations, &caller, move || read(&reading)).await?;
    if !change.options.is_dry_run {
        return run_blocking(move || activate(&request, change)).await;
    }
    run_in(&app.trials, &caller, move || dry_run(&request, &change)).await
}

fn activate(request: &Request, change: Change) -> Reply {
    let Change { options, policy, kind } = change;
    let annotate = |draft: &mut Event| {
        draft.reason = options.reason;
        if let Some(expected) = &options.expected {
            expected.note(draft);
        }
        match &kind {
            ChangeKind::Apply(source) | ChangeKind::Baseline(source) => draft.note(Note::PolicySource(source)),
            ChangeKind::Rollback => draft.note(Note::Rollback),
            ChangeKind::Unset => {}
        }
    };
    let person = request.token.person();
    let policies = Policies::new(&request.app.stores);
    let is_new_tenant = false;
    let event = match (&kind, &options.tenant) {
        (ChangeKind::Baseline(_), _) => policies.set_baseline(&policy, &person, annotate)?,
        (ChangeKind::Unset, Some(tenant)) => policies.inherit_noting(tenant, &person, is_new_tenant, annotate)?,
        (_, tenant) => policies.activate(tenant.as_ref(), &policy, &person, annotate)?,
    };
    reply::json(&json!({"policy_hash": policy.hash, "tenant": event.tenant, "event_id": event.id, "at": event.at}))
}

fn dry_run(request: &Request, change: &Change) -> Reply {
    let Change { options, policy, .. } = change;
    let trial = PolicyChange {
        stores: &request.app.stores,
        tenant: options.tenant.as_ref(),
        policy,
        is_baseline: matches!(change.kind, ChangeKind::Baseline(_)),
    };
    let in_force = trial.in_force()?;
    if let Some(expected) = &options.expected {
        expected.check(&in_force)?;
    }
    let mut replay = trial.preview(&in_force, &())?;
    if !request.token.allows(&[Scope::Read]) {
        keep_only_counts(&mut replay);
    }
    reply::json(&json!({
           "policy_hash": policy.hash,
           "tenant": options.tenant.clone().unwrap_or_else(Tenant::defaults),
           "dry_run": true,
           "in_force": in_force.hash,
           "replay": replay,
    "governs": trial.governed_tenants(&request.app.stores.trail_with_defaults(options.tenant.as_ref())?)?,
    "diff": Diff::between(&in_force.document, &policy.document),
       }))
}

/// Removes agents' names and inputs, for a token that may change policies but may not read the trail.
fn keep_only_counts(replay: &mut Assessment) {
    for group in &mut replay.report.groups {
        group.examples.clear();
        group.agents.clear();
    }
    for field in &mut replay.report.unknown_fields {
        field.nearest = None;
    }
}
