//! The archiver as a service on Kafka: one worker for each partition of the audit topic.

use super::{
    append::FILE_BYTES_MAX,
    service::{Plan, Upkeep},
    worker::Worker,
};
use crate::domain::Result;
use crate::jobs::{Stores, integrity::checkpoints};
use crate::storage::{
    Shutdown,
    log::kafka::{Kafka, Topic, group},
    metrics::Halted,
    now,
};
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

/// How long a worker waits for an event before it looks at the time and at the shutdown flag again.
const POLL_WAIT: Duration = Duration::from_millis(100);
/// Once all the workers of a process hold this much, they write their batches early.
const PROCESS_BYTES_MAX: usize = 2 * FILE_BYTES_MAX;
/// A batch smaller than this is not written early, since that would free little memory and leave a small file.
const EARLY_BATCH_BYTES_MIN: usize = FILE_BYTES_MAX / 8;

pub(crate) fn run(stores: &Stores, kafka: &Kafka, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    let process_bytes = AtomicUsize::new(0);
    group::for_own_partitions(kafka, "archiver", Topic::Audit, shutdown, |number, shutdown| {
        run_partition(stores, kafka, plan, number, &process_bytes, shutdown)
    })
}

fn run_partition(
    stores: &Stores,
    kafka: &Kafka,
    plan: Plan,
    number: i32,
    process_bytes: &AtomicUsize,
    shutdown: &Shutdown,
) -> Result<()> {
    let mut worker = Worker::start(kafka, &stores.archive, number)?;
    let mut upkeep = Upkeep::default();
    let halted_gauge = Halted::new("archiver", number);
    halted_gauge.set(0);
    while !shutdown.requested() {
        let mut memory = BatchMemory { process_bytes, own_bytes: 0 };
        collect_batch(&mut worker, plan, &mut memory, shutdown)?;
        worker.priority = plan.priority(worker.oldest(), now());
        worker.flush(|tenant| checkpoints::publish_once_reached(&stores.archive, &stores.keys, tenant))?;
        for (tenant, error) in worker.halted() {
            tracing::error!(%tenant, "this chain is not being archived: {error}");
        }
        halted_gauge.set(worker.halted().len());
        upkeep.run_if_due(stores, plan, |tenant| !shutdown.requested() && kafka.partition_of(tenant) == number);
    }
    Ok(())
}

/// Has the worker take events until its batch is due or full, or holds an event that should not wait.
fn collect_batch(worker: &mut Worker, plan: Plan, memory: &mut BatchMemory, shutdown: &Shutdown) -> Result<()> {
    let due = Instant::now() + plan.interval;
    let mut events = 0;
    while Instant::now() < due && events < plan.batch && !memory.is_full() && !shutdown.requested() {
        if let Some(taken) = worker.take(POLL_WAIT)? {
            events += 1;
            memory.add(taken.weight);
            if taken.is_urgent {
                break;
            }
        }
    }
    Ok(())
}

/// The memory that one worker's batch takes. It counts towards the process's total until it is dropped.
struct BatchMemory<'a> {
    process_bytes: &'a AtomicUsize,
    own_bytes: usize,
}

impl BatchMemory<'_> {
    fn add(&mut self, bytes: usize) {
        self.process_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.own_bytes += bytes;
    }

    fn is_full(&self) -> bool {
        if self.own_bytes >= FILE_BYTES_MAX {
            return true;
        }
        self.own_bytes >= EARLY_BATCH_BYTES_MIN && self.process_bytes.load(Ordering::Relaxed) >= PROCESS_BYTES_MAX
    }
}

impl Drop for BatchMemory<'_> {
    fn drop(&mut self) {
        self.process_bytes.fetch_sub(self.own_bytes, Ordering::Relaxed);
    }
}
