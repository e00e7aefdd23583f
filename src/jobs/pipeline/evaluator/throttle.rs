//! Pauses a tenant's own requests topic while the tenant floods the chainer.
//!
//! The flood then waits on that topic, where no other tenant is behind it, and not on the shared decisions topic.
//! The shared requests topic is paused too, but only for a backlog that would delay a stop.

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
    panic::resume_unwind,
    thread::{self, JoinHandle},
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

/// The shared topic's backlog counts this many times less, since pausing that topic delays every tenant.
const SHARED_BACKLOG_DIVISOR: i64 = 3;
/// A chainer that has reported no progress for this long does not pause the shared topic.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Throttle<'a> {
    kafka: &'a Kafka,
    /// Measures the chainer's backlog. It is made at the first flood.
    gauge: Option<Gauge>,
    /// The measurement that is under way. It takes three requests to the cluster, which no batch should wait for.
    reading: Option<JoinHandle<Result<Reading>>>,
    next_check: Instant,
    /// How many records each topic has given since the last check.
    records_by_topic: BTreeMap<String, usize>,
    paused: Vec<PausedFlood>,
    /// How far each partition's chainer had read at the last check, and when that last changed.
    progress: BTreeMap<i32, (i64, Instant)>,
}

struct Reading {
    gauge: Gauge,
    lags: Vec<Lag>,
    /// The floods for which the reading was taken.
    floods: Vec<Flood>,
}

/// A topic that gives many records.
struct Flood {
    topic: String,
    /// The partition of the decisions topic to which its requests go. Those of the shared topic may go to any.
    chainer_partition: Option<i32>,
}

struct PausedFlood {
    flood: Flood,
    partitions: Paused,
}

impl<'a> Throttle<'a> {
    pub fn new(kafka: &'a Kafka) -> Self {
        metrics::throttled(0);
        Self {
            kafka,
            gauge: None,
            reading: None,
            next_check: Instant::now(),
            records_by_topic: BTreeMap::new(),
            paused: Vec::new(),
            progress: BTreeMap::new(),
        }
    }

    /// Notes that records were read from a topic.
    pub fn count(&mut self, topic: &str, records: usize) {
        *self.records_by_topic.entry(topic.to_owned()).or_default() += records;
    }

    /// Acts on a reading of the chainer's backlog that has come in, and starts the next one if it is due.
    pub fn adjust(&mut self, member: &Member) {
        if let Some(reading) = self.reading.take_if(|reading| reading.is_finished()) {
            match reading.join().unwrap_or_else(|cause| resume_unwind(cause)) {
                Ok(Reading { gauge, lags, floods }) => {
                    self.gauge = Some(gauge);
                    self.pause_and_resume(member, floods, &lags);
                }
                Err(error) => {
                    tracing::warn!("floods are not held back, since the chainer's progress is unknown: {error}");
                    self.next_check = Instant::now() + WAIT_AFTER_FAILURE;
                    // With no lags every backlog counts as zero, so all topics are resumed.
                    self.pause_and_resume(member, Vec::new(), &[]);
                }
            }
        }
        if self.reading.is_none() && Instant::now() >= self.next_check {
            self.next_check = Instant::now() + CHECK_EVERY;
            self.start_reading();
        }
    }

    fn start_reading(&mut self) {
        let floods = self.take_floods();
        if floods.is_empty() && self.paused.is_empty() {
            return;
        }
        let gauge = self.gauge.take();
        let kafka = self.kafka.clone();
        self.reading = Some(thread::spawn(move || {
            let gauge = gauge.map_or_else(|| Gauge::new(&kafka, Topic::Decisions), Ok)?;
            let lags = gauge.read()?;
            Ok(Reading { gauge, lags, floods })
        }));
    }

    fn pause_and_resume(&mut self, member: &Member, floods: Vec<Flood>, lags: &[Lag]) {
        let backlogs = self.backlogs(lags);
        let has_caught_up = |paused: &mut PausedFlood| backlogs.of(&paused.flood) < RESUME_BELOW_BACKLOG;
        for paused in self.paused.extract_if(.., has_caught_up) {
            member.resume(&paused.partitions);
        }
        for flood in floods {
            if backlogs.of(&flood) > PAUSE_ABOVE_BACKLOG {
                let partitions = member.pause(&flood.topic);
                self.paused.push(PausedFlood { flood, partitions });
            }
        }
        let paused_topics: BTreeSet<_> = self.paused.iter().map(|paused| &paused.flood.topic).collect();
        metrics::throttled(paused_topics.len());
    }

    /// The floods since the last check.
    fn take_floods(&mut self) -> Vec<Flood> {
        let shared_topic = self.kafka.address.topic(Topic::Requests);
        let mut floods = Vec::new();
        for (topic, records) in mem::take(&mut self.records_by_topic) {
            if records < FLOOD_RECORDS_MIN {
                continue;
            }
            if topic == shared_topic {
                floods.push(Flood { topic, chainer_partition: None });
            } else if let Some(name) = topic.strip_prefix(&format!("{shared_topic}."))
                && let Ok(tenant) = Tenant::parse_unreserved(name)
            {
                floods.push(Flood { topic, chainer_partition: Some(self.kafka.partition_of(&tenant)) });
            }
        }
        floods
    }

    fn backlogs(&mut self, lags: &[Lag]) -> Backlogs {
        let mut backlogs = Backlogs::default();
        for lag in lags {
            backlogs.by_partition.insert(lag.partition, lag.records());
            let first_seen = (lag.unread.start, Instant::now());
            let (offset, moved_at) = self.progress.entry(lag.partition).or_insert(first_seen);
            if *offset != lag.unread.start {
                *offset = lag.unread.start;
                *moved_at = Instant::now();
            }
            // A chainer that is down must not stop the tenants of the other partitions.
            if moved_at.elapsed() < STALLED_AFTER {
                backlogs.most_of_working = backlogs.most_of_working.max(lag.records());
            }
        }
        backlogs
    }
}

/// How many records wait for the chainers.
#[derive(Default)]
struct Backlogs {
    by_partition: BTreeMap<i32, i64>,
    /// The largest backlog of a chainer that is getting on with it.
    most_of_working: i64,
}

impl Backlogs {
    fn of(&self, flood: &Flood) -> i64 {
        match flood.chainer_partition {
            Some(partition) => self.by_partition.get(&partition).copied().unwrap_or(0),
            None => self.most_of_working / SHARED_BACKLOG_DIVISOR,
        }
    }
}
