//! Finds in the trail which baselines were in force.

use super::versions::{VERSION_COLUMNS, Version};
use crate::domain::{
    Result, Tenant,
    event::{Column, LaterKind, Row},
    policy::Policy,
    time::Time,
    view::Details,
};
use crate::jobs::PolicyCache;
use crate::storage::trail::{Query, Trail};
use std::sync::Arc;

fn activations() -> Query {
    Query::of(&VERSION_COLUMNS).probing(&[Column::Kind], LaterKind::BaselineActivated.name())
}

fn version_of(event: &impl Row) -> Option<Version> {
    if LaterKind::of(event) != Some(LaterKind::BaselineActivated) {
        return None;
    }
    Some(Version::with_hash(event.baseline_hash()?.into_owned(), &Tenant::defaults(), event))
}

/// Every change of the baseline, oldest first.
pub(crate) fn history(trail: &Trail) -> Result<Vec<Version>> {
    let versions = trail.pick(&Tenant::defaults(), &activations(), |row| version_of(row))?;
    // Who changed the baseline is evidence, so the events are fetched, which checks their hashes.
    let seqs: Vec<_> = versions.iter().map(|version| version.seq).collect();
    trail.events(&Tenant::defaults(), &seqs)?;
    Ok(versions)
}

/// The version that was in force at a time, or is now.
pub(crate) fn in_force(trail: &Trail, at: Option<Time>) -> Result<Option<Version>> {
    let is_early_enough = |version: &Version| at.is_none_or(|at| version.at <= at);
    trail.pick_last(&Tenant::defaults(), &activations(), |row| version_of(row).filter(is_early_enough))
}

/// The baseline that is in force now. The trail must have all of the chain `_default`.
pub(crate) fn current(trail: &Trail, compiled: &PolicyCache) -> Result<Option<Arc<Policy>>> {
    in_force(trail, None)?.map(|version| compiled.recorded(trail, &version.policy_hash)).transpose()
}

/// The baseline under which a tenant's last decision was made, for a file that lacks the chain `_default`.
pub(crate) fn last_recorded(trail: &Trail, tenant: &Tenant, compiled: &PolicyCache) -> Result<Option<Arc<Policy>>> {
    let query = Query::of(&[Column::PolicyHash, Column::Detail]);
    let last = trail.pick_last(tenant, &query, |row| {
        row.text(Column::PolicyHash)?;
        Some(row.baseline_hash().map(String::from))
    })?;
    last.flatten().map(|hash| compiled.recorded(trail, &hash)).transpose()
}

/// Says what goes wrong if one of these two policies withholds a field that the other counts by.
pub(crate) fn clash(own: &Policy, baseline: &Policy) -> Option<String> {
    let (field, counter, withholder) = match own.counted_field_withheld_by(baseline) {
        Some(field) => (field, "the policy", "the baseline"),
        None => (baseline.counted_field_withheld_by(own)?, "the baseline", "the policy"),
    };
    Some(format!(
        "{counter} counts by `{field}`, which {withholder} withholds. Whenever those totals must be counted again from \
         the trail, that rule fires until its window has passed; stop masking the field, or count by another"
    ))
}
