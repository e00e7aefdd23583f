//! Notices that the cluster is gone, so that callers are refused at once instead of each waiting out a time-out.

use super::{Kafka, Topic};
use crate::domain::{Error, Result};
use crate::storage::threads;
use rdkafka::consumer::Consumer;
use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const PROBE_PATIENCE: Duration = Duration::from_millis(2500);
/// One probe may have gone to the one broker that died.
const FAILURES_LEAST: u32 = 2;

pub(super) struct Outage {
    watching: Once,
    is_on: AtomicBool,
}

impl Default for Outage {
    fn default() -> Self {
        Self { watching: Once::new(), is_on: AtomicBool::new(false) }
    }
}

impl Kafka {
    /// Probes the cluster for as long as this connection lives.
    pub fn watch(&self) {
        let (shared, mut failures) = (Arc::downgrade(&self.0), 0);
        let watch = move || {
            while let Some(kafka) = shared.upgrade() {
                let answered =
                    kafka.probe.fetch_metadata(Some(&kafka.address.topic(Topic::Audit)), PROBE_PATIENCE).is_ok();
                // Complaints queue up until they are polled.
                (0..100).take_while(|_| kafka.probe.poll(Duration::ZERO).is_some()).count();
                failures = if answered { 0 } else { FAILURES_LEAST.min(failures + 1) };
                match (kafka.outage.is_on.swap(failures == FAILURES_LEAST, Relaxed), failures == FAILURES_LEAST) {
                    (false, true) => tracing::error!("no Kafka broker answers; callers are refused until one does"),
                    (true, false) => tracing::info!("Kafka answers again"),
                    _ => {}
                }
                drop(kafka);
                std::thread::sleep(PROBE_EVERY);
            }
        };
        self.outage.watching.call_once(|| drop(threads::spawn("kafka-probe", watch)));
    }

    /// Fails while `watch` gets no answer.
    pub fn check_up(&self) -> Result<()> {
        if self.outage.is_on.load(Relaxed) {
            return Err(Error::failed(format!(
                "no Kafka broker at {} answers, so nothing may go ahead",
                self.address.brokers
            ))
            .with_hint("when one does, send it again with the same id"));
        }
        Ok(())
    }
}
