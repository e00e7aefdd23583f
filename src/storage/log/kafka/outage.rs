//! Notices that the cluster is gone, so that callers are refused at once instead of each waiting out a time-out.

use super::{client, connection::Connection, topic::Topic};
use rdkafka::consumer::Consumer;
use std::{
    sync::{Weak, atomic::Ordering},
    thread,
    time::Duration,
};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_millis(2500);
/// This many failed probes in a row make an outage. A single probe may have gone to the only broker that died.
const FAILURES_FOR_OUTAGE: u32 = 2;

/// Probes the cluster, and keeps the connection's `is_down` up to date, until the connection is dropped.
pub(super) fn watch(connection: Weak<Connection>) {
    let mut failures: u32 = 0;
    while let Some(connection) = connection.upgrade() {
        if answers_probe(&connection) {
            failures = 0;
        } else {
            failures = failures.saturating_add(1);
        }
        let is_down = failures >= FAILURES_FOR_OUTAGE;
        let was_down = connection.is_down.swap(is_down, Ordering::Relaxed);
        if is_down && !was_down {
            tracing::error!("no Kafka broker answers; callers are refused until one does");
        } else if was_down && !is_down {
            tracing::info!("Kafka answers again");
        }
        // This thread must not keep the connection alive while it sleeps.
        drop(connection);
        thread::sleep(PROBE_EVERY);
    }
}

fn answers_probe(connection: &Connection) -> bool {
    let topic = connection.address.topic(Topic::Audit);
    let answered = connection.probe.fetch_metadata(Some(&topic), PROBE_TIMEOUT).is_ok();
    client::drain_errors(&connection.probe);
    answered
}
