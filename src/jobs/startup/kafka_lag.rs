//! Measures how far each stage is behind on Kafka.

use crate::domain::{Result, time::Time};
use crate::storage::{
    log::kafka::{
        Kafka, Topic,
        lag::{Gauge, Lag},
    },
    metrics::Readings,
};
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Gauges {
    by_topic: BTreeMap<Topic, Gauge>,
    /// For each partition, an offset and when the first event from there on was written.
    oldest: BTreeMap<i32, (i64, Time)>,
}

impl Gauges {
    pub fn read(&mut self, kafka: &Kafka, reads_events: bool, readings: &mut Readings) {
        for (stage, topic) in
            [("evaluator", Topic::Requests), ("chainer", Topic::Decisions), ("archiver", Topic::Audit)]
        {
            let lags =
                self.lags(kafka, topic).inspect_err(|error| tracing::debug!(stage, "the lag is unknown: {error}"));
            for lag in lags.unwrap_or_default() {
                if topic == Topic::Audit
                    && reads_events
                    && let Ok(oldest) = self.oldest(kafka, &lag)
                {
                    readings.add_unarchived(lag.partition, oldest);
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
