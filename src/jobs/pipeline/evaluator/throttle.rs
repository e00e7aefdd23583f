//! Pauses a tenant's own requests topic while the tenant floods the chainer.
//!
//! The flood then waits on that topic, where no other tenant is behind it, and not on the shared decisions topic.

use crate::domain::{Result, Tenant};
use crate::storage::{
    log::kafka::{
        Kafka, Topic,
        group::{Member, Paused},
        lag::{Gauge, Lag},
    },
    metrics,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// The wait after a check has failed, as it does for an account that may not see the chainer's progress.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A topic that gave fewer records than this between two checks is not the cause of a backlog.
const FLOOD_RECORDS_MIN: usize = 200;
/// A flood is paused while the chainer's backlog is above this many records.
const PAUSE_ABOVE_BACKLOG: i64 = 10_000;
/// A paused topic is resumed once the backlog is below this many.
const RESUME_BELOW_BACKLOG: i64 = 5_000;

pub(super) struct Throttle<'a> {
    kafka: &'a Kafka,
    /// Measures the chainer's backlog. It is made at the first flood.
    gauge: Option<Gauge>,
    next_check: Instant,
    /// How many records each topic has given since the last check.
    records_by_topic: BTreeMap<String, usize>,
    paused: Vec<PausedFlood>,
}

/// A tenant's own topic that gives many records.
struct Flood {
    topic: String,
    /// The partition of the decisions topic to which its requests go.
    chainer_partition: i32,
}

struct PausedFlood {
    flood: Flood,
    partitions: Paused,
}

impl<'a> Throttle<'a> {
    pub fn new(kafka: &'a Kafka) -> Self {
        metrics::throttled(0);
        Self { kafka, gauge: None, next_check: Instant::now(), records_by_topic: BTreeMap::new(), paused: Vec::new() }
    }

    /// Notes that records were read from a topic.
    pub fn count(&mut self, topic: &str, records: usize) {
        *self.records_by_topic.entry(topic.to_owned()).or_default() += records;
    }

    /// Pauses and resumes topics by the chainer's backlog, if a check is due.
    pub fn adjust(&mut self, member: &Member) {
        if Instant::now() < self.next_check {
            return;
        }
        self.next_check = Instant::now() + CHECK_EVERY;
        let floods = self.take_floods();
        if floods.is_empty() && self.paused.is_empty() {
            return;
        }
        let lags = match self.read_lags() {
            Ok(lags) => lags,
            Err(error) => {
                tracing::warn!("floods are not held back, since the chainer's progress is unknown: {error}");
                self.next_check = Instant::now() + WAIT_AFTER_FAILURE;
                // With no lags every backlog counts as zero, so all topics are resumed.
                Vec::new()
            }
        };

        let has_caught_up = |paused: &mut PausedFlood| paused.flood.backlog(&lags) < RESUME_BELOW_BACKLOG;
        for paused in self.paused.extract_if(.., has_caught_up) {
            member.resume(&paused.partitions);
        }
        for flood in floods {
            if flood.backlog(&lags) > PAUSE_ABOVE_BACKLOG {
                let partitions = member.pause(&flood.topic);
                self.paused.push(PausedFlood { flood, partitions });
            }
        }
        let paused_topics: BTreeSet<_> = self.paused.iter().map(|paused| &paused.flood.topic).collect();
        metrics::throttled(paused_topics.len());
    }

    /// The floods since the last check. The shared topic is never one, since pausing it would stop every tenant.
    fn take_floods(&mut self) -> Vec<Flood> {
        let prefix = format!("{}.", self.kafka.address.topic(Topic::Requests));
        let mut floods = Vec::new();
        for (topic, records) in mem::take(&mut self.records_by_topic) {
            if records >= FLOOD_RECORDS_MIN
                && let Some(name) = topic.strip_prefix(&prefix)
                && let Ok(tenant) = Tenant::parse_unreserved(name)
            {
                floods.push(Flood { topic, chainer_partition: self.kafka.partition_of(&tenant) });
            }
        }
        floods
    }

    fn read_lags(&mut self) -> Result<Vec<Lag>> {
        let gauge = match self.gauge.take() {
            Some(gauge) => gauge,
            None => Gauge::new(self.kafka, Topic::Decisions)?,
        };
        self.gauge.insert(gauge).read()
    }
}

impl Flood {
    /// How many records wait for the chainer that this flood goes to.
    fn backlog(&self, lags: &[Lag]) -> i64 {
        let lag = lags.iter().find(|lag| lag.partition == self.chainer_partition);
        lag.map_or(0, Lag::records)
    }
}
