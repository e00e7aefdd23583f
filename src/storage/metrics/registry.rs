//! Declares the metrics that the process updates as it works.

use crate::domain::{
    message::Status,
    time::{SECOND, Time},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use std::sync::LazyLock;

pub(super) const STAGES: [&str; 4] = ["evaluator", "chainer", "archiver", "notifier"];
/// The upper bounds of each histogram's buckets.
const BUCKET_SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// People take from seconds to a day.
const WAIT_BUCKET_SECONDS: [f64; 10] = [2.0, 10.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 14_400.0, 86_400.0];

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// The name and the value of each label.
pub(super) type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub(super) struct Metrics {
    pub registry: Registry,
    pub decisions: Family<Labels, Counter>,
    pub answers: Family<Labels, Counter>,
    pub rejects: Family<Labels, Counter>,
    pub decision_seconds: Histogram,
    pub http_requests: Family<Labels, Counter>,
    pub http_seconds: Histograms,
    pub holds: Family<Labels, Counter>,
    pub hold_results: Family<Labels, Counter>,
    pub hold_wait_seconds: Histograms,
    pub shadow_decisions: Family<Labels, Counter>,
    pub shadow_changes: Family<Labels, Counter>,
    pub archived: Counter,
    pub halted: Family<Labels, Gauge>,
    pub state_bytes: Family<Labels, Gauge>,
    pub state_bytes_max: Family<Labels, Gauge>,
    pub restarts: Family<Labels, Counter>,
    pub throttled: Gauge,
    pub build: Family<Labels, Gauge>,
}

impl Metrics {
    fn new() -> Self {
        let mut prefixed = Registry::with_prefix("precedent");
        let registry = &mut prefixed;
        let metrics = Self {
            decisions: register(registry, "decisions", "Decisions recorded"),
            answers: register(registry, "answers", "Answers to proposals"),
            rejects: register(registry, "rejects", "Proposals refused as invalid"),
            decision_seconds: register_with(
                registry,
                "decision_seconds",
                "From evaluating a live proposal to its event being durable",
                new_histogram(),
            ),
            http_requests: register(registry, "http_requests", "HTTP requests answered"),
            http_seconds: register_with(
                registry,
                "http_request_seconds",
                "Time to answer an HTTP request",
                Histograms::new_with_constructor(new_histogram),
            ),
            holds: register(registry, "holds", "Actions held for approval"),
            hold_results: register(registry, "hold_results", "Holds that were approved, were denied or expired"),
            hold_wait_seconds: register_with(
                registry,
                "hold_wait_seconds",
                "From a hold to the vote that approved or denied it",
                Histograms::new_with_constructor(|| Histogram::new(WAIT_BUCKET_SECONDS)),
            ),
            shadow_decisions: register(
                registry,
                "shadow_decisions",
                "Live decisions that a candidate in shadow has made again",
            ),
            shadow_changes: register(
                registry,
                "shadow_changes",
                "Live decisions that a candidate in shadow would change",
            ),
            archived: register(registry, "archived_events", "Events written to the archive"),
            halted: register(registry, "halted_chains", "Chains that a stage has set aside as damaged"),
            state_bytes: register(registry, "state_bytes", "The estimated memory of a partition's state"),
            state_bytes_max: register(registry, "state_limit_bytes", "The cap on the memory of a partition's state"),
            restarts: register(registry, "restarts", "Times that a stage's worker started again after a failure"),
            throttled: register(registry, "throttled_topics", "Requests topics that are paused for flooding"),
            build: register(registry, "build_info", "The version and role of this process"),
            registry: prefixed,
        };
        metrics.start_counters_at_zero();
        metrics
    }

    /// Prometheus sees no increase in a counter that first appears at 1, so the known series are created at 0.
    fn start_counters_at_zero(&self) {
        for status in Status::NAMES {
            self.answers.get_or_create(&labels([("status", status)])).inc_by(0);
        }
        for stage in STAGES {
            self.restarts.get_or_create(&labels([("stage", &stage)])).inc_by(0);
        }
    }
}

fn new_histogram() -> Histogram {
    Histogram::new(BUCKET_SECONDS)
}

/// Adds a new metric to the registry, and returns the handle that updates it.
pub(super) fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register_with(registry, name, help, M::default())
}

/// `register` for a metric that has no default.
fn register_with<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &dyn ToString); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// The seconds from `start` to `end`, or 0 if clocks that disagree put `end` first.
pub(super) fn seconds_between(start: Time, end: Time) -> f64 {
    let millis = (end.0 - start.0).max(0);
    millis as f64 / SECOND as f64
}
