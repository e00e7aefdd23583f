//! This process's metrics. docs/operations.md says what each means. No label holds anything but a name or a number.

use super::{lock, now};
use crate::domain::{
    Tenant,
    decision::Outcome,
    message::{Answer, Intent, Status, Submission},
    time::Time,
};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{LazyLock, Mutex, atomic::AtomicU64},
    time::Duration,
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Any caller can name a new tenant, so those past this many share one label.
const TENANTS_MAX: usize = 1000;
const SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

struct Metrics {
    registry: Registry,
    tenants: Mutex<BTreeSet<Tenant>>,
    decisions: Family<Labels, Counter>,
    answers: Family<Labels, Counter>,
    rejects: Family<Labels, Counter>,
    decision_seconds: Histogram,
    http_requests: Family<Labels, Counter>,
    http_seconds: Timings,
    archived: Counter,
    halted: Family<Labels, Gauge>,
    restarts: Family<Labels, Counter>,
    throttled: Gauge,
    build: Family<Labels, Gauge>,
}

fn registered<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("precedent");
    let all = &mut registry;
    let metrics = Metrics {
        decisions: registered(all, "decisions", "Decisions recorded", Family::default()),
        answers: registered(all, "answers", "Answers to proposals", Family::default()),
        rejects: registered(all, "rejects", "Proposals refused as invalid", Family::default()),
        decision_seconds: registered(
            all,
            "decision_seconds",
            "From evaluating a live proposal to its event being durable",
            Histogram::new(SECONDS),
        ),
        http_requests: registered(all, "http_requests", "HTTP requests answered", Family::default()),
        http_seconds: registered(
            all,
            "http_request_seconds",
            "Time to answer an HTTP request",
            Timings::new_with_constructor(|| Histogram::new(SECONDS)),
        ),
        archived: registered(all, "archived_events", "Events written to the archive", Counter::default()),
        halted: registered(all, "halted_chains", "Chains that a stage has set aside as damaged", Family::default()),
        restarts: registered(
            all,
            "restarts",
            "Times that a stage's worker started again after a failure",
            Family::default(),
        ),
        throttled: registered(
            all,
            "throttled_topics",
            "Requests topics that are paused for flooding",
            Gauge::default(),
        ),
        build: registered(all, "build_info", "The version and role of this process", Family::default()),
        tenants: Mutex::default(),
        registry,
    };
    // A counter that first appears at 1 shows no increase.
    Status::NAMES.iter().for_each(|status| drop(metrics.answers.get_or_create(&labels([("status", status)]))));
    STAGES.iter().for_each(|stage| drop(metrics.restarts.get_or_create(&labels([("stage", stage)]))));
    metrics
});

const STAGES: [&str; 4] = ["evaluator", "chainer", "archiver", "notifier"];

fn labels<const N: usize>(pairs: [(&'static str, &dyn ToString); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// What is kept of a proposal until its answer is known.
pub struct Asked {
    tenant: Tenant,
    /// `None` for history, which nobody waits for.
    since: Option<Time>,
}

impl Asked {
    /// `None` if the submission is no proposal.
    pub fn of(submission: &Submission) -> Option<Self> {
        let since = (submission.intent == Intent::Decide).then_some(submission.draft.recorded_at);
        matches!(submission.intent, Intent::Decide | Intent::Ingest | Intent::Refuse)
            .then(|| Self { tenant: submission.draft.tenant.clone(), since })
    }
}

/// The answers of one transaction, which count once it has committed.
#[derive(Default)]
pub struct Answered {
    counts: BTreeMap<(Tenant, Status, Option<Outcome>), u64>,
    since: Vec<Time>,
}

impl Answered {
    pub fn add(&mut self, asked: Option<Asked>, answer: &Answer) {
        let Some(Asked { tenant, since }) = asked else { return };
        let outcome =
            answer.decision.as_ref().map(|decision| decision.outcome).filter(|_| answer.status == Status::Decided);
        *self.counts.entry((tenant, answer.status, outcome)).or_default() += 1;
        self.since.extend(since.filter(|_| outcome.is_some()));
    }

    pub fn committed(self) {
        let (metrics, now) = (&*METRICS, now());
        for ((tenant, status, outcome), count) in self.counts {
            let mut known = lock(&metrics.tenants);
            if known.len() < TENANTS_MAX {
                known.insert(tenant.clone());
            }
            let tenant = if known.contains(&tenant) { tenant.as_str() } else { "_others" };
            metrics.answers.get_or_create(&labels([("status", &status)])).inc_by(count);
            metrics.rejects.get_or_create(&labels([("tenant", &tenant)])).inc_by(if status == Status::Refused {
                count
            } else {
                0
            });
            if let Some(outcome) = outcome {
                metrics.decisions.get_or_create(&labels([("tenant", &tenant), ("outcome", &outcome)])).inc_by(count);
            }
        }
        self.since.iter().for_each(|since| metrics.decision_seconds.observe((now.0 - since.0).max(0) as f64 / 1000.0));
    }
}

/// `route` is a pattern of the table, never the caller's path.
pub fn served(route: &str, status: u16, took: Duration) {
    METRICS.http_requests.get_or_create(&labels([("route", &route), ("status", &status)])).inc();
    METRICS.http_seconds.get_or_create(&labels([("route", &route)])).observe(took.as_secs_f64());
}

pub fn archived(events: usize) {
    METRICS.archived.inc_by(events as u64);
}

/// `worker` is a phrase that names the stage.
pub fn restarted(worker: &str) {
    let stage = STAGES.into_iter().find(|stage| worker.contains(stage)).unwrap_or("other");
    METRICS.restarts.get_or_create(&labels([("stage", &stage)])).inc();
}

pub fn throttled(topics: usize) {
    METRICS.throttled.set(topics as i64);
}

pub fn started(role: &str) {
    METRICS.build.get_or_create(&labels([("version", &env!("CARGO_PKG_VERSION")), ("role", &role)])).set(1);
}

/// One worker's count of halted chains, which goes when the worker does.
pub struct Halted(Labels);

impl Halted {
    pub fn new(stage: &str, partition: i32) -> Self {
        Self(labels([("stage", &stage), ("partition", &partition)]))
    }

    pub fn set(&self, chains: usize) {
        METRICS.halted.get_or_create(&self.0).set(chains as i64);
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        METRICS.halted.remove(&self.0);
    }
}

/// What is measured when it is asked for. What cannot be measured is left out, so that no stale value is shown.
#[derive(Default)]
pub struct Readings {
    pub log_up: bool,
    /// Stage, topic, partition and records.
    pub lags: Vec<(&'static str, String, i32, i64)>,
    /// Seconds, by partition.
    pub unarchived: Vec<(i32, f64)>,
}

impl Readings {
    /// Notes when the event was recorded that has waited longest in a partition, if any waits.
    pub(crate) fn add_unarchived(&mut self, partition: i32, oldest: Option<Time>) {
        let millis = oldest.map_or(0, |time| (now().0 - time.0).max(0));
        self.unarchived.push((partition, millis as f64 / 1000.0));
    }
}

/// All metrics in the OpenMetrics text format.
pub fn render(readings: &Readings) -> String {
    let mut registry = Registry::default();
    let all = &mut registry;
    registered(all, "precedent_log_up", "Whether the log answers", <Gauge>::default()).set(readings.log_up.into());
    let lags = registered(
        all,
        "precedent_lag_records",
        "Records that a stage has yet to take",
        Family::<Labels, Gauge>::default(),
    );
    for (stage, topic, partition, records) in &readings.lags {
        lags.get_or_create(&labels([("stage", stage), ("topic", topic), ("partition", partition)])).set(*records);
    }
    let ages = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    let ages =
        registered(all, "precedent_oldest_unarchived_seconds", "Age of the oldest event that is not archived", ages);
    for (partition, seconds) in &readings.unarchived {
        ages.get_or_create(&labels([("partition", partition)])).set(*seconds);
    }
    if let Some(bytes) = resident_bytes() {
        registered(all, "process_resident_memory_bytes", "Resident memory", <Gauge>::default()).set(bytes);
    }
    let mut out = String::new();
    text::encode_registry(&mut out, &METRICS.registry)
        .and_then(|()| text::encode(&mut out, &registry))
        .expect("a string takes any text");
    out
}

/// Known on Linux only.
fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<i64>().ok()? << 10)
}
