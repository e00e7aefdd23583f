//! What the archiver does as a service on either log: its settings, and its upkeep of the archive.

use super::{
    index::{self, Budget, Check},
    merge::merge,
};
use crate::domain::{
    Result, Tenant,
    time::{Span, Time},
};
use crate::jobs::{Stores, integrity::erase};
use crate::storage::{now, threads::Priority};
use std::time::{Duration, Instant};

const UPKEEP_EVERY: Duration = Duration::from_secs(600);
/// How far past its interval the archiver may fall before it competes with decisions.
const GIVES_WAY_FOR: Duration = Duration::from_secs(60);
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

impl Plan {
    /// Archiving gives way to decisions until its `oldest` event is overdue, so that a busy gate cannot starve it.
    pub(super) fn priority(&self, oldest: Option<Time>, now: Time) -> Priority {
        let patience = self.interval.saturating_add(GIVES_WAY_FOR);
        let is_overdue = oldest.is_some_and(|oldest| Duration::from_millis(now.0.abs_diff(oldest.0)) > patience);
        if is_overdue { Priority::Normal } else { Priority::Low }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archiver_that_has_fallen_behind_no_longer_gives_way() {
        let plan = Plan { interval: Duration::from_secs(30), batch: 1, retention: None };
        assert_eq!(plan.priority(Some(Time(0)), Time(90_000)), Priority::Low);
        assert_eq!(plan.priority(Some(Time(0)), Time(90_001)), Priority::Normal);
    }
}
