//! The archiver as a service on Kafka: one worker for each partition of the audit topic.

use super::{
    FILE_BYTES_MAX,
    service::{Plan, Upkeep},
    worker::Worker,
};
use crate::domain::Result;
use crate::jobs::{Stores, integrity::checkpoints};
use crate::storage::{
    Shutdown,
    log::kafka::{Kafka, Topic, group},
    metrics::Halted,
};
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

pub(crate) fn run(stores: &Stores, kafka: &Kafka, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    let held = AtomicUsize::new(0);
    group::for_own_partitions(kafka, "archiver", Topic::Audit, shutdown, |number, shutdown| {
        partition(stores, kafka, plan, number, &held, shutdown)
    })
}

/// One partition's share of the weight that this process holds.
struct Held<'a>(&'a AtomicUsize, usize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

fn partition(
    stores: &Stores,
    kafka: &Kafka,
    plan: Plan,
    number: i32,
    all_held: &AtomicUsize,
    shutdown: &Shutdown,
) -> Result<()> {
    let (mut worker, mut upkeep) = (Worker::start(kafka, &stores.archive, number)?, Upkeep::default());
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
        worker.flush(|tenant| checkpoints::publish_once_reached(&stores.archive, &stores.keys, tenant))?;
        worker
            .halted()
            .iter()
            .for_each(|(tenant, error)| tracing::error!(%tenant, "this chain is not being archived: {error}"));
        halted.set(worker.halted().len());
        upkeep.run(stores, plan, |tenant| !shutdown.requested() && kafka.partition_of(tenant) == number);
    }
    Ok(())
}
