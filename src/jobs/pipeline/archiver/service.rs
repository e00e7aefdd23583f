//! What the archiver does as a service on either log: its settings, and its upkeep of the archive.

use super::{
    index::{self, Budget, Check},
    merge::merge,
};
use crate::domain::{Result, Tenant, time::Span};
use crate::jobs::{Stores, integrity::erase};
use crate::storage::now;
use std::time::{Duration, Instant};

const UPKEEP_EVERY: Duration = Duration::from_secs(600);
/// Small files are merged once a day has this many in a row.
const MERGE_FILES_MIN: usize = 16;

/// The archiver's settings.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The longest that an event waits.
    pub interval: Duration,
    /// The most events that one partition collects before it writes.
    pub batch: usize,
    /// Erase inputs once they are this old.
    pub retention: Option<Span>,
}

/// Merges small files, repairs the index and applies retention, at intervals.
#[derive(Default)]
pub(super) struct Upkeep {
    last_run: Option<Instant>,
}

impl Upkeep {
    /// Does the upkeep of the chains that `is_wanted` selects. A failure is logged, and the next run tries again.
    pub fn run_if_due(&mut self, stores: &Stores, plan: Plan, is_wanted: impl Fn(&Tenant) -> bool) {
        if self.last_run.is_some_and(|last_run| last_run.elapsed() < UPKEEP_EVERY) {
            return;
        }
        self.last_run = Some(Instant::now());
        for tenant in stores.archive.tenants().unwrap_or_default() {
            if is_wanted(&tenant)
                && let Err(error) = keep_up_chain(stores, plan, &tenant)
            {
                tracing::warn!(%tenant, "upkeep failed: {error}");
            }
        }
    }
}

/// Each step is tried even if an earlier one fails. The error is that of the first to fail.
fn keep_up_chain(stores: &Stores, plan: Plan, tenant: &Tenant) -> Result<()> {
    let yesterday = now().day() - 1;
    let merged = merge(&stores.archive, tenant, yesterday, MERGE_FILES_MIN);
    let indexed = index::restore(&stores.archive, tenant, Check::Presence, Budget::BETWEEN_FLUSHES);
    let retained = apply_retention(stores, plan, tenant);
    merged.and(indexed).and(retained)
}

fn apply_retention(stores: &Stores, plan: Plan, tenant: &Tenant) -> Result<()> {
    if let Some(age) = plan.retention {
        erase::apply_retention(stores, tenant, age)?;
    }
    Ok(())
}
