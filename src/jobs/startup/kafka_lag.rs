//! Measures how far each stage is behind on Kafka.

use crate::domain::{Result, time::Time};
use crate::storage::{
    log::kafka::{
        Kafka, Topic,
        lag::{Gauge, Lag},
    },
    metrics::Readings,
};
use std::collections::{BTreeMap, btree_map::Entry};

/// Each stage, with the topic that it reads.
const STAGES: [(&str, Topic); 3] =
    [("evaluator", Topic::Requests), ("chainer", Topic::Decisions), ("archiver", Topic::Audit)];

#[derive(Default)]
pub(super) struct Gauges {
    by_topic: BTreeMap<Topic, Gauge>,
    /// By partition of the audit topic. Finding the time takes a read, so it is kept until the archiver moves on.
    oldest_unarchived: BTreeMap<i32, OldestEvent>,
}

/// When the first event from an offset on was written.
struct OldestEvent {
    from_offset: i64,
    written_at: Time,
}

impl Gauges {
    /// Adds what can be measured to `readings`. A stage whose lag cannot be read is left out.
    pub fn read(&mut self, kafka: &Kafka, may_read_events: bool, readings: &mut Readings) {
        for (stage, topic) in STAGES {
            let lags = match self.lags(kafka, topic) {
                Ok(lags) => lags,
                Err(error) => {
                    tracing::debug!(stage, "the lag is unknown: {error}");
                    continue;
                }
            };
            for lag in lags {
                if topic == Topic::Audit
                    && may_read_events
                    && let Ok(written_at) = self.oldest_unarchived(kafka, &lag)
                {
                    readings.add_unarchived(lag.partition, written_at);
                }
                readings.lags.push((stage, lag.topic.clone(), lag.partition, lag.records()));
            }
        }
    }

    fn lags(&mut self, kafka: &Kafka, topic: Topic) -> Result<Vec<Lag>> {
        let gauge = match self.by_topic.entry(topic) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Gauge::new(kafka, topic)?),
        };
        gauge.read()
    }

    /// When the event was written that has waited longest for the archiver, if any waits.
    fn oldest_unarchived(&mut self, kafka: &Kafka, lag: &Lag) -> Result<Option<Time>> {
        let from_offset = lag.unread.start;
        if let Some(known) = self.oldest_unarchived.get(&lag.partition)
            && known.from_offset == from_offset
        {
            return Ok(Some(known.written_at));
        }
        let Some(written_at) = kafka.first_written(lag.partition, lag.unread.clone())? else {
            return Ok(None);
        };
        self.oldest_unarchived.insert(lag.partition, OldestEvent { from_offset, written_at });
        Ok(Some(written_at))
    }
}
