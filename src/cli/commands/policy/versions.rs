//! `policy version`, `history`, `show` and `diff`: they read the recorded versions, and change nothing.

use crate::cli::{
    args::{Global, resolve_policy},
    output, views,
};
use crate::domain::{
    Result, Tenant,
    policy::{self, Policy, diff::Diff},
    text::visible,
    time::Time,
};
use crate::jobs::{
    PolicyCache,
    policies::{self, Version},
    replay::Candidate,
};
use crate::storage::trail::Trail;
use serde_json::{Value, json};
use std::sync::Arc;

pub fn version(global: &Global, tenant: Option<&Tenant>, at: Option<Time>) -> Result<()> {
    let trail = global.stores()?.trail()?;
    let version = match tenant {
        Some(tenant) => policies::in_force(&trail, tenant, at)?,
        None => default_in_force(&trail, at)?,
    };
    let document = match &version {
        Some(version) => trail.policy(&version.policy_hash)?,
        None => policy::EMPTY.to_owned(),
    };
    let policy = Policy::from_document(&document)?;
    let value = version_json(&policy, version.as_ref());
    output::print_result(global.json, &value, || views::policy::in_force(&policy, version.as_ref()))
}

pub fn baseline_version(global: &Global, at: Option<Time>) -> Result<()> {
    let trail = global.stores()?.trail()?;
    let Some(version) = policies::baseline::in_force(&trail, at)? else {
        return output::print_result(global.json, &json!({"policy_hash": null}), || "There is no baseline.".to_owned());
    };
    let policy = Policy::standalone_baseline(&trail.policy(&version.policy_hash)?)?;
    let value = version_json(&policy, Some(&version));
    output::print_result(global.json, &value, || views::policy::in_force(&policy, Some(&version)))
}

pub fn baseline_history(global: &Global) -> Result<()> {
    let versions = policies::baseline::history(&global.trail()?)?;
    let text = || output::table(0, &views::policy::baseline_rows(&versions));
    output::print_result(global.json, &json!({"versions": versions}), text)
}

fn default_in_force(trail: &Trail, at: Option<Time>) -> Result<Option<Version>> {
    if let Some(version) = policies::in_force(trail, &Tenant::defaults(), at)? {
        return Ok(Some(version));
    }
    // Ingested history can be older than the default policy's activation. For such a time, only the chains of the
    // tenants that inherited the policy show it.
    let mut first_inherited = None;
    for tenant in trail.tenants()? {
        let inherited = policies::in_force(trail, &tenant, at)?.filter(|version| version.inherited);
        first_inherited = first_inherited.or(inherited);
    }
    Ok(first_inherited)
}

fn version_json(policy: &Policy, version: Option<&Version>) -> Value {
    let mut value = match version {
        Some(version) => json!(version),
        None => json!({"policy_hash": policy.hash, "at": null}),
    };
    let rules = policy.rules.iter().map(|rule| json!({"id": rule.id, "outcome": rule.outcome, "reason": rule.reason}));
    value["default"] = json!(policy.default_outcome());
    value["rules"] = rules.collect();
    value
}

pub fn history(global: &Global, tenant: Option<&Tenant>) -> Result<()> {
    let versions = policies::changes(&global.trail()?, tenant)?;
    let text = || output::table(0, &views::policy::version_rows(&versions));
    output::print_result(global.json, &json!({"versions": versions}), text)
}

pub fn show(global: &Global, name: &str, tenant: Option<&Tenant>) -> Result<()> {
    let policy = named_policy(global, name, tenant)?;
    if global.json {
        return output::print_line(&policy.document);
    }
    let source = policies::source(&global.trail()?, &policy)?.replace('\t', " ");
    let lines: Vec<_> = source.lines().map(visible).collect();
    output::print_line(lines.join("\n"))
}

pub fn diff(global: &Global, old_name: &str, new_name: &str, tenant: Option<&Tenant>) -> Result<()> {
    let old = named_policy(global, old_name, tenant)?;
    let new = named_policy(global, new_name, tenant)?;
    let diff = Diff::between(&old.document, &new.document);
    output::print_result(global.json, &diff, || views::policy::diff(&diff))
}

/// The name `current` means the policy in force for `tenant`, or with no tenant the default policy.
fn named_policy(global: &Global, name: &str, tenant: Option<&Tenant>) -> Result<Arc<Policy>> {
    if let Candidate::Policy(policy) = resolve_policy(name, || global.trail())? {
        return Ok(policy);
    }
    let tenant = tenant.cloned().unwrap_or_else(Tenant::defaults);
    policies::current(&global.trail()?, &tenant, &PolicyCache::default())
}
