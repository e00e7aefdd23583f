//! Keeps a tenant's flood on its own requests topic, where no other tenant waits behind it.

use crate::domain::Tenant;
use crate::storage::{
    log::kafka::{
        Kafka, Topic,
        group::{Member, Paused},
        lag::Gauge,
    },
    metrics,
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// After a check has failed, as for an account that may not see the chainer's progress.
const CHECK_AGAIN: Duration = Duration::from_secs(10);
/// A topic that gave fewer records between two checks is not the cause of a backlog.
const FLOOD_LEAST: usize = 200;
/// The chainer's backlog at which a flood is paused, and that at which it is resumed.
const BACKLOG_HIGH: i64 = 10_000;
const BACKLOG_LOW: i64 = 5_000;

pub(super) struct Throttle<'a> {
    kafka: &'a Kafka,
    gauge: Option<Gauge>,
    due: Instant,
    /// Records by topic since the last check.
    taken: BTreeMap<String, usize>,
    /// Each with the chainer's partition that it feeds.
    paused: Vec<(String, i32, Paused)>,
}

impl<'a> Throttle<'a> {
    pub fn new(kafka: &'a Kafka) -> Self {
        metrics::throttled(0);
        Self { kafka, gauge: None, due: Instant::now(), taken: BTreeMap::new(), paused: Vec::new() }
    }

    pub fn took(&mut self, topic: &str, records: usize) {
        *self.taken.entry(topic.to_owned()).or_default() += records;
    }

    pub fn adjust(&mut self, member: &Member) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + CHECK_EVERY;
        let own = format!("{}.", self.kafka.address.topic(Topic::Requests));
        let fed =
            |topic: &str| Some(self.kafka.partition_of(&Tenant::parse_unreserved(topic.strip_prefix(&own)?).ok()?));
        let floods: Vec<_> = std::mem::take(&mut self.taken)
            .into_iter()
            .filter(|(_, records)| *records >= FLOOD_LEAST)
            .filter_map(|(topic, _)| Some((fed(&topic)?, topic)))
            .collect();
        if floods.is_empty() && self.paused.is_empty() {
            return;
        }
        let gauge = self.gauge.take().map_or_else(|| Gauge::new(self.kafka, Topic::Decisions), Ok);
        let lags = gauge.and_then(|gauge| self.gauge.insert(gauge).read()).unwrap_or_else(|error| {
            tracing::warn!("floods are not held back, since the chainer's progress is unknown: {error}");
            self.due = Instant::now() + CHECK_AGAIN;
            Vec::new()
        });
        let backlog =
            |partition: i32| lags.iter().find(|lag| lag.partition == partition).map_or(0, |lag| lag.records());
        self.paused
            .extract_if(.., |(_, partition, _)| backlog(*partition) < BACKLOG_LOW)
            .for_each(|(.., paused)| member.resume(&paused));
        for (partition, topic) in floods.into_iter().filter(|(partition, _)| backlog(*partition) > BACKLOG_HIGH) {
            let paused = member.pause(&topic);
            self.paused.push((topic, partition, paused));
        }
        metrics::throttled(
            self.paused.iter().map(|(topic, ..)| topic).collect::<std::collections::BTreeSet<_>>().len(),
        );
    }
}
