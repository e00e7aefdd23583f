//! Finds the policies that a replay tries, and what it compares them with.

use super::args::Args;
use crate::cli::args::{Global, resolve_policy};
use crate::domain::{Error, Result, Tenant, policy::Policy};
use crate::jobs::{
    decide::gate::Gate,
    policies::{self, sweep},
    replay::{Against, Candidate, Reference},
};
use crate::storage::trail::Trail;
use std::{path::Path, sync::Arc};

/// The candidates of `--policy` and `--sweep`, each with the name that the report gives it.
pub fn resolve(global: &Global, args: &Args) -> Result<Vec<(String, Candidate)>> {
    let mut named = Vec::new();
    for name in &args.policy {
        named.push((name.clone(), resolve_policy(name, || global.trail())?));
    }
    if let Some(spec) = &args.sweep {
        let policy = policy_to_sweep(global, args, &named)?;
        let variants = sweep::variants(&policy, spec)?;
        return Ok(variants.into_iter().map(|(value, policy)| (value, Candidate::Policy(Arc::new(policy)))).collect());
    }
    if named.is_empty() && args.baseline.is_some() {
        named.push(("the policies in force".to_owned(), Candidate::Current));
    } else if named.is_empty() {
        named.push(("the recorded versions".to_owned(), Candidate::Recorded));
    }
    Ok(named)
}

fn policy_to_sweep(global: &Global, args: &Args, named: &[(String, Candidate)]) -> Result<Arc<Policy>> {
    match named {
        [(_, Candidate::Policy(policy))] => Ok(policy.clone()),
        [] | [(_, Candidate::Current)] => {
            let stores = global.stores()?;
            let tenant = args.filters.range.tenant.clone().unwrap_or_else(Tenant::defaults);
            Gate::new(&stores).policy(&tenant)
        }
        _ => Err(Error::input("--sweep varies one policy; give --policy once")),
    }
}

/// What the candidates are compared with.
///
/// `may_fail` says that `--fail-on` may judge the result. With no `--against`, such a replay also compares with the
/// policy in force, so that it sees a rule in force that a candidate drops.
pub fn reference(global: &Global, args: &Args, trail: &Trail, may_fail: bool) -> Result<Reference<'static>> {
    let candidate_baseline = args.baseline.as_deref().map(|name| resolve_baseline(global, name)).transpose()?;
    Ok(Reference { candidate_baseline, is_full: args.full, ..Reference::new(against(global, args, trail, may_fail)?) })
}

fn resolve_baseline(global: &Global, name: &str) -> Result<Arc<Policy>> {
    let Candidate::Policy(policy) = resolve_policy(name, || global.trail())? else {
        return Err(Error::input("--baseline is a file or a hash; leave it out to replay under the baseline in force"));
    };
    policy.check_as_baseline().map_err(|error| error.at(name))?;
    Ok(policy)
}

fn against(global: &Global, args: &Args, trail: &Trail, may_fail: bool) -> Result<Against> {
    let Some(name) = &args.against else {
        return Ok(if may_fail && args.has_candidate() { Against::RecordAndCurrent } else { Against::Record });
    };
    if !args.has_candidate() {
        return Err(Error::input("--against needs a candidate to compare; give one as --policy"));
    }
    // A bundle carries versions of its own, so a hash is looked for in the replayed trail first.
    if !Path::new(name).is_file()
        && let Ok(document) = policies::resolve(trail, name)
    {
        let policy = Policy::from_document(&document)?;
        return Ok(Against::Policy(Arc::new(policy)));
    }
    Ok(match resolve_policy(name, || global.trail())? {
        Candidate::Policy(policy) => Against::Policy(policy),
        Candidate::Current | Candidate::Recorded => Against::Current,
    })
}
