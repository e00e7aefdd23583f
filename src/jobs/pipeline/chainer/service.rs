//! The chainer as a service on Kafka: one worker for each partition of the decisions topic.

pub use super::worker::Worker;

use super::Chainer;
use crate::domain::Result;
use crate::jobs::PolicyCache;
use crate::storage::{
    Shutdown,
    archive::Archive,
    log::{
        Log,
        kafka::{Kafka, Topic, group},
        memory::STATE_BYTES_DEFAULT,
    },
    metrics::{Halted, StateMemory},
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// The most submissions in one transaction.
const BATCH_RECORDS_MAX: usize = 5000;
/// Evaluators throttle a flood by the progress that the chainer reports, so a busy chainer reports often.
const REPORT_EVERY_WHEN_BUSY: Duration = Duration::from_millis(100);
/// An idle chainer repeats its report, so that the broker does not let the offset expire.
const REPORT_EVERY_WHEN_IDLE: Duration = Duration::from_secs(30);

/// Runs until `shutdown` is requested. A worker that fails is replaced by a new one, which recovers from the log.
pub fn run(kafka: &Kafka, archive: &Archive, shutdown: &Shutdown) -> Result<()> {
    run_with_cap(kafka, archive, STATE_BYTES_DEFAULT, shutdown)
}

/// As `run`, with a cap on the memory of each partition's state.
pub(crate) fn run_with_cap(
    kafka: &Kafka,
    archive: &Archive,
    state_bytes_max: usize,
    shutdown: &Shutdown,
) -> Result<()> {
    let compiled = PolicyCache::default();
    let chainer = Chainer { compiled: &compiled, key: kafka.request_key()? };
    group::for_own_partitions(kafka, "chainer", Topic::Decisions, shutdown, |number, shutdown| {
        let worker = Worker::start(&chainer, Arc::new(kafka.clone()), archive, number)?;
        run_partition(worker, number, state_bytes_max, shutdown)
    })
}

fn run_partition(mut worker: Worker, number: i32, state_bytes_max: usize, shutdown: &Shutdown) -> Result<()> {
    worker.set_state_bytes_max(state_bytes_max);
    let memory_gauge = StateMemory::new(number, state_bytes_max);
    let halted_gauge = Halted::new("chainer", number);
    halted_gauge.set(worker.halted_chains());
    let mut reported_offset = None;
    let mut reported_at = Instant::now();
    while !shutdown.requested() {
        worker.start_round(BATCH_RECORDS_MAX)?;
        memory_gauge.set(worker.state_bytes());
        let next_offset = worker.committed_offset();
        let is_idle = reported_offset == Some(next_offset);
        let interval = if is_idle { REPORT_EVERY_WHEN_IDLE } else { REPORT_EVERY_WHEN_BUSY };
        if reported_at.elapsed() > interval {
            worker.report_progress(next_offset);
            reported_offset = Some(next_offset);
            reported_at = Instant::now();
        }
    }
    worker.finish_commit()
}
