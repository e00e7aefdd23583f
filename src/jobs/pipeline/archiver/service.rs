//! The archiver as a service, on either log.

use super::{FILE_BYTES_MAX, merge::merge, worker::Worker};
use crate::domain::{ErrorKind, Result, Tenant, time::Span};
use crate::jobs::{
    Backend, Workspace,
    integrity::{checkpoints, erase},
};
use crate::storage::{
    Shutdown,
    log::kafka::{Kafka, Topic, group},
    metrics::Halted,
    now, threads,
};
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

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

pub fn run(workspace: &Workspace, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    match &workspace.backend {
        Backend::Kafka(kafka) => {
            let held = AtomicUsize::new(0);
            group::for_own_partitions(kafka, "archiver", Topic::Audit, shutdown, |number, shutdown| {
                partition(workspace, kafka, plan, number, &held, shutdown)
            })
        }
        Backend::Embedded(log) => {
            let (mut flushed, mut upkeep, halted) = (Instant::now(), Upkeep::default(), Halted::new("archiver", 0));
            // What a halted chain leaves in the log does not count towards the next batch.
            let mut left = 0;
            halted.set(0);
            threads::keep_running("the archiver", shutdown, || {
                loop {
                    let carry_on = shutdown.pause(plan.interval.min(Duration::from_millis(500)));
                    if log.exists()
                        && (!carry_on
                            || flushed.elapsed() >= plan.interval
                            || log.backlog()? >= left + plan.batch as u64)
                    {
                        let (_, failures) = workspace.archive_and_sign(&())?;
                        if let Some(passing) = failures.iter().find(|error| error.kind() != ErrorKind::Damaged) {
                            return Err(passing.clone());
                        }
                        failures.iter().for_each(|error| tracing::error!("a chain is not being archived: {error}"));
                        halted.set(failures.len());
                        (flushed, left) = (Instant::now(), if failures.is_empty() { 0 } else { log.backlog()? });
                        upkeep.run(workspace, plan, |_| carry_on);
                    }
                    if !carry_on {
                        return Ok(());
                    }
                }
            });
            Ok(())
        }
    }
}

/// Merging and retention, now and then.
#[derive(Default)]
struct Upkeep(Option<Instant>);

impl Upkeep {
    fn run(&mut self, workspace: &Workspace, plan: Plan, is_mine: impl Fn(&Tenant) -> bool) {
        if self.0.is_some_and(|last| last.elapsed() < UPKEEP_EVERY) {
            return;
        }
        self.0 = Some(Instant::now());
        for tenant in workspace.archive.tenants().unwrap_or_default().iter().filter(|tenant| is_mine(tenant)) {
            let merged = merge(&workspace.archive, tenant, now().day() - 1, MERGE_LEAST);
            let retained =
                plan.retention.map_or(Ok(()), |age| erase::apply_retention(workspace, tenant, age).map(drop));
            drop(merged.and(retained).inspect_err(|error| tracing::warn!(%tenant, "upkeep failed: {error}")));
        }
    }
}

/// One partition's share of the weight that this process holds.
struct Held<'a>(&'a AtomicUsize, usize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

fn partition(
    workspace: &Workspace,
    kafka: &Kafka,
    plan: Plan,
    number: i32,
    all_held: &AtomicUsize,
    shutdown: &Shutdown,
) -> Result<()> {
    let (mut worker, mut upkeep) = (Worker::start(kafka, &workspace.archive, number)?, Upkeep::default());
    let halted = Halted::new("archiver", number);
    halted.set(0);
    while !shutdown.requested() {
        let (mut count, mut held) = (0, Held(all_held, 0));
        let mut due = Instant::now() + plan.interval;
        let is_full = |own: usize| {
            own >= FILE_BYTES_MAX
                || (own >= FILE_BYTES_MAX / 8 && all_held.load(Ordering::Relaxed) >= 2 * FILE_BYTES_MAX)
        };
        while Instant::now() < due && count < plan.batch && !is_full(held.1) && !shutdown.requested() {
            if let Some(taken) = worker.take(Duration::from_millis(100))? {
                all_held.fetch_add(taken.weight, Ordering::Relaxed);
                (count, held.1) = (count + 1, held.1 + taken.weight);
                if taken.is_urgent {
                    due = Instant::now();
                }
            }
        }
        worker.flush(|tenant| checkpoints::publish_once_reached(&workspace.archive, &workspace.keys, tenant))?;
        worker
            .halted()
            .iter()
            .for_each(|(tenant, error)| tracing::error!(%tenant, "this chain is not being archived: {error}"));
        halted.set(worker.halted().len());
        upkeep.run(workspace, plan, |tenant| !shutdown.requested() && kafka.partition_of(tenant) == number);
    }
    Ok(())
}
