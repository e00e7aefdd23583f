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
    },
    metrics::Halted,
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
    let compiled = PolicyCache::default();
    let chainer = Chainer { compiled: &compiled, key: kafka.request_key()? };
    group::for_own_partitions(kafka, "chainer", Topic::Decisions, shutdown, |number, shutdown| {
        run_partition(&chainer, kafka, archive, number, shutdown)
    })
}

fn run_partition(chainer: &Chainer, kafka: &Kafka, archive: &Archive, number: i32, shutdown: &Shutdown) -> Result<()> {
    let mut worker = Worker::start(chainer, Arc::new(kafka.clone()), archive, number)?;
    let halted_gauge = Halted::new("chainer", number);
    halted_gauge.set(worker.halted_chains());
    let mut reported_offset = None;
    let mut reported_at = Instant::now();
    while !shutdown.requested() {
        worker.round(BATCH_RECORDS_MAX)?;
        let next_offset = worker.next_offset();
        let is_idle = reported_offset == Some(next_offset);
        let interval = if is_idle { REPORT_EVERY_WHEN_IDLE } else { REPORT_EVERY_WHEN_BUSY };
        if reported_at.elapsed() > interval {
            worker.report_progress(next_offset);
            reported_offset = Some(next_offset);
            reported_at = Instant::now();
        }
    }
    Ok(())
}
