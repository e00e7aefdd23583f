//! What the archiver does as a service on either log: its settings, and its upkeep of the archive.

use super::merge::merge;
use crate::domain::{Tenant, time::Span};
use crate::jobs::{Stores, integrity::erase};
use crate::storage::now;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Plan {
    /// The longest that an event waits.
    pub interval: Duration,
    /// The most events that one partition collects before it writes.
    pub batch: usize,
    /// Erase inputs once they are this old.
    pub retention: Option<Span>,
}

const UPKEEP_EVERY: Duration = Duration::from_secs(600);
/// Small files are merged once a day has this many in a row.
const MERGE_LEAST: usize = 16;

/// Merging and retention, now and then.
#[derive(Default)]
pub(super) struct Upkeep(Option<Instant>);

impl Upkeep {
    pub fn run(&mut self, stores: &Stores, plan: Plan, is_mine: impl Fn(&Tenant) -> bool) {
        if self.0.is_some_and(|last| last.elapsed() < UPKEEP_EVERY) {
            return;
        }
        self.0 = Some(Instant::now());
        for tenant in stores.archive.tenants().unwrap_or_default().iter().filter(|tenant| is_mine(tenant)) {
            let merged = merge(&stores.archive, tenant, now().day() - 1, MERGE_LEAST);
            let retained = plan.retention.map_or(Ok(()), |age| erase::apply_retention(stores, tenant, age).map(drop));
            drop(merged.and(retained).inspect_err(|error| tracing::warn!(%tenant, "upkeep failed: {error}")));
        }
    }
}
