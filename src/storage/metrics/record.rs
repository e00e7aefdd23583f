//! The calls by which servers and stages update their metrics.

use super::{
    answers::tenant_label,
    registry::{Labels, METRICS, STAGES, labels},
};
use crate::domain::Tenant;
use std::time::Duration;

/// Counts an HTTP request. `route` must be a pattern from the route table, and never the caller's own path.
pub fn served(route: &str, status: u16, took: Duration) {
    METRICS.http_requests.get_or_create(&labels([("route", &route), ("status", &status)])).inc();
    METRICS.http_seconds.get_or_create(&labels([("route", &route)])).observe(took.as_secs_f64());
}

/// Counts events that were written to the archive.
pub fn archived(events: usize) {
    METRICS.archived.inc_by(events as u64);
}

/// Counts live decisions that a candidate in shadow has made again.
pub(crate) fn shadowed(tenant: &Tenant, decisions: u64) {
    METRICS.shadow_decisions.get_or_create(&labels([("tenant", &tenant_label(tenant))])).inc_by(decisions);
}

/// Counts one of them that came out differently.
pub(crate) fn shadow_changed(tenant: &Tenant, change: &str) {
    METRICS.shadow_changes.get_or_create(&labels([("tenant", &tenant_label(tenant)), ("change", &change)])).inc();
}

/// Counts a worker's restart. `worker` is a phrase that contains the name of its stage.
pub fn restarted(worker: &str) {
    let stage = STAGES.into_iter().find(|stage| worker.contains(stage)).unwrap_or("other");
    METRICS.restarts.get_or_create(&labels([("stage", &stage)])).inc();
}

/// Sets the number of requests topics that are paused for flooding.
pub fn throttled(topics: usize) {
    METRICS.throttled.set(topics as i64);
}

/// Publishes the version and the role of this process.
pub fn started(role: &str) {
    let version = env!("CARGO_PKG_VERSION");
    METRICS.build.get_or_create(&labels([("version", &version), ("role", &role)])).set(1);
}

/// One worker's count of halted chains. Its series is removed when this is dropped, so that a partition which has moved
/// to another process is no longer reported here.
pub struct Halted {
    labels: Labels,
}

impl Halted {
    pub fn new(stage: &str, partition: i32) -> Self {
        Self { labels: labels([("stage", &stage), ("partition", &partition)]) }
    }

    pub fn set(&self, chains: usize) {
        METRICS.halted.get_or_create(&self.labels).set(chains as i64);
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        METRICS.halted.remove(&self.labels);
    }
}

/// The memory of one partition's state, and its cap. As with `Halted`, the series go when this is dropped.
pub(crate) struct StateMemory {
    labels: Labels,
}

impl StateMemory {
    pub fn new(partition: i32, bytes_max: usize) -> Self {
        let labels = labels([("partition", &partition)]);
        METRICS.state_bytes_max.get_or_create(&labels).set(bytes_max as i64);
        Self { labels }
    }

    pub fn set(&self, bytes: usize) {
        METRICS.state_bytes.get_or_create(&self.labels).set(bytes as i64);
    }
}

impl Drop for StateMemory {
    fn drop(&mut self) {
        METRICS.state_bytes.remove(&self.labels);
        METRICS.state_bytes_max.remove(&self.labels);
    }
}
