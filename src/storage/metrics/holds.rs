//! Counts holds and what becomes of them, for each rule.

use super::registry::{METRICS, labels, seconds_between};
use crate::domain::{
    Tenant,
    approval::{ApprovalStatus, HoldChange},
};
use crate::storage::lock;
use std::{collections::BTreeSet, sync::Mutex};

/// Policies choose their rules' names, so the rules past this many share one series.
const RULES_MAX: usize = 1000;
const OTHERS_LABEL: &str = "_others";
const DEFAULT_LABEL: &str = "(default)";

static LABELLED_RULES: Mutex<BTreeSet<(Tenant, String)>> = Mutex::new(BTreeSet::new());

/// Counts a change whose event is durable.
pub(crate) fn hold_changed(change: &HoldChange) {
    if change.was_approved {
        return;
    }
    let (tenant, rule) = series_of(change);
    let series = labels([("tenant", &tenant), ("rule", &rule)]);
    if change.status == ApprovalStatus::Pending {
        METRICS.holds.get_or_create(&series).inc();
        return;
    }
    METRICS
        .hold_results
        .get_or_create(&labels([("tenant", &tenant), ("rule", &rule), ("status", &change.status)]))
        .inc();
    // Only a person's answer ends a wait. An expiry or a standing grant says nothing of how quick people are.
    if change.by.is_some() {
        METRICS.hold_wait_seconds.get_or_create(&series).observe(seconds_between(change.held_at, change.at));
    }
}

fn series_of(change: &HoldChange) -> (&str, &str) {
    let rule = change.rule.as_deref().unwrap_or(DEFAULT_LABEL);
    let key = (change.tenant.clone(), rule.to_owned());
    let mut labelled = lock(&LABELLED_RULES);
    if labelled.len() >= RULES_MAX && !labelled.contains(&key) {
        return (OTHERS_LABEL, OTHERS_LABEL);
    }
    labelled.insert(key);
    (change.tenant.as_str(), rule)
}
