//! Renders the metrics for a scrape, together with the values that are measured only at that moment.

use super::registry::{Labels, METRICS, labels, register, seconds_between};
use crate::domain::time::Time;
use crate::storage::now;
use prometheus_client::{
    encoding::text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use std::{fs, sync::atomic::AtomicU64};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const BYTES_PER_KIB: i64 = 1024;

/// The values that are measured for each scrape. A value that cannot be measured is left out, so that no stale value is
/// shown.
#[derive(Default)]
pub struct Readings {
    pub log_up: bool,
    /// Each entry is a stage, a topic, a partition, and the number of records that the stage has yet to take from it.
    pub lags: Vec<(&'static str, String, i32, i64)>,
    /// Each entry is a partition, and the age in seconds of its oldest event that is not archived.
    pub unarchived: Vec<(i32, f64)>,
}

impl Readings {
    /// `oldest` is when the partition's oldest unarchived event was recorded, or `None` if all are archived.
    pub(crate) fn add_unarchived(&mut self, partition: i32, oldest: Option<Time>) {
        let seconds = match oldest {
            Some(recorded_at) => seconds_between(recorded_at, now()),
            None => 0.0,
        };
        self.unarchived.push((partition, seconds));
    }
}

/// All metrics in the OpenMetrics text format.
pub fn render(readings: &Readings) -> String {
    let measured = registry_of(readings);
    let mut out = String::new();
    // Only `encode` writes the line that ends the output, so it must come last.
    text::encode_registry(&mut out, &METRICS.registry).expect("a string takes any text");
    text::encode(&mut out, &measured).expect("a string takes any text");
    out
}

fn registry_of(readings: &Readings) -> Registry {
    let mut registry = Registry::default();

    let log_up: Gauge = register(&mut registry, "precedent_log_up", "Whether the log answers");
    log_up.set(readings.log_up.into());

    let lags: Family<Labels, Gauge> =
        register(&mut registry, "precedent_lag_records", "Records that a stage has yet to take");
    for (stage, topic, partition, records) in &readings.lags {
        lags.get_or_create(&labels([("stage", stage), ("topic", topic), ("partition", partition)])).set(*records);
    }

    let ages: Family<Labels, Gauge<f64, AtomicU64>> =
        register(&mut registry, "precedent_oldest_unarchived_seconds", "Age of the oldest event that is not archived");
    for (partition, seconds) in &readings.unarchived {
        ages.get_or_create(&labels([("partition", partition)])).set(*seconds);
    }

    if let Some(bytes) = resident_bytes() {
        let memory: Gauge = register(&mut registry, "process_resident_memory_bytes", "Resident memory");
        memory.set(bytes);
    }
    registry
}

/// This process's resident memory, which is known only on Linux.
fn resident_bytes() -> Option<i64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, after_label) = status.split_once("VmRSS:")?;
    let kibibytes: i64 = after_label.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * BYTES_PER_KIB)
}
