//! Answers those who watch a service: whether it is ready, and how far the stages are behind.

use crate::domain::{Error, Result, time::Time};
use crate::jobs::{Backend, Workspace};
use crate::storage::{
    Shutdown, lock,
    log::kafka::{
        Kafka, Topic,
        lag::{Gauge, Lag},
    },
    metrics::{self, Readings},
    now, threads,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

pub struct Monitor {
    workspace: Arc<Workspace>,
    shutdown: Shutdown,
    /// Whether this process's account is meant to read the audit topic.
    reads_events: bool,
    gauges: Mutex<Gauges>,
}

#[derive(Default)]
struct Gauges {
    by_topic: BTreeMap<Topic, Gauge>,
    /// For each partition, an offset and when the first event from there on was written.
    oldest: BTreeMap<i32, (i64, Time)>,
}

fn seconds_since(time: Option<Time>) -> f64 {
    time.map_or(0.0, |time| (now().0 - time.0).max(0) as f64 / 1000.0)
}

impl Monitor {
    pub fn start(workspace: &Arc<Workspace>, shutdown: &Shutdown, reads_events: bool) -> Self {
        if let Backend::Kafka(kafka) = &workspace.backend {
            kafka.watch();
        }
        Self { workspace: workspace.clone(), shutdown: shutdown.clone(), reads_events, gauges: Mutex::default() }
    }

    fn check_log(&self) -> Result<()> {
        match &self.workspace.backend {
            Backend::Kafka(kafka) => kafka.check_up(),
            Backend::Embedded(log) if log.exists() => log.check_ready(),
            Backend::Embedded(_) => Ok(()),
        }
    }

    /// Why work should not be sent here now, if there is a reason.
    pub fn check_ready(&self) -> Result<()> {
        threads::check_alive()?;
        if self.shutdown.requested() {
            return Err(Error::failed("this process is stopping"));
        }
        self.check_log()
    }

    pub fn metrics(&self) -> String {
        let mut readings = Readings { log_up: self.check_log().is_ok(), ..Readings::default() };
        match &self.workspace.backend {
            Backend::Kafka(kafka) if readings.log_up => {
                lock(&self.gauges).read(kafka, self.reads_events, &mut readings)
            }
            Backend::Embedded(log) if log.exists() => {
                readings.lags.extend(log.backlog().map(|events| ("archiver", "log.db".to_owned(), 0, events as i64)));
                readings.unarchived.extend(log.oldest().map(|oldest| (0, seconds_since(oldest))));
            }
            _ => {}
        }
        metrics::render(&readings)
    }
}

impl Gauges {
    fn read(&mut self, kafka: &Kafka, reads_events: bool, readings: &mut Readings) {
        for (stage, topic) in
            [("evaluator", Topic::Requests), ("chainer", Topic::Decisions), ("archiver", Topic::Audit)]
        {
            let lags =
                self.lags(kafka, topic).inspect_err(|error| tracing::debug!(stage, "the lag is unknown: {error}"));
            for lag in lags.unwrap_or_default() {
                if topic == Topic::Audit && reads_events {
                    readings
                        .unarchived
                        .extend(self.oldest(kafka, &lag).map(|oldest| (lag.partition, seconds_since(oldest))));
                }
                readings.lags.push((stage, lag.topic.clone(), lag.partition, lag.records()));
            }
        }
    }

    fn lags(&mut self, kafka: &Kafka, topic: Topic) -> Result<Vec<Lag>> {
        let gauge = self.by_topic.remove(&topic).map_or_else(|| Gauge::new(kafka, topic), Ok)?;
        self.by_topic.entry(topic).or_insert(gauge).read()
    }

    fn oldest(&mut self, kafka: &Kafka, lag: &Lag) -> Result<Option<Time>> {
        if let Some((_, written)) = self.oldest.get(&lag.partition).filter(|(offset, _)| *offset == lag.unread.start) {
            return Ok(Some(*written));
        }
        let written = kafka.first_written(lag.partition, lag.unread.clone())?;
        self.oldest.extend(written.map(|written| (lag.partition, (lag.unread.start, written))));
        Ok(written)
    }
}
