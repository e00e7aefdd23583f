//! How far each stage is behind, as the cluster has it, so that a stage that is not running shows too.

use super::{
    Kafka, Topic,
    client::{self, Context},
};
use crate::domain::{Result, time::Time};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(2);

/// What a stage has not yet read of one partition.
pub struct Lag {
    pub topic: String,
    pub partition: i32,
    pub unread: std::ops::Range<i64>,
}

impl Lag {
    /// Transaction markers count as records.
    pub fn records(&self) -> i64 {
        (self.unread.end - self.unread.start).max(0)
    }
}

/// Reads the progress that the stage which consumes a kind of topic has reported.
pub struct Gauge {
    consumer: Option<BaseConsumer<Context>>,
    kafka: Kafka,
    topic: Topic,
}

impl Gauge {
    /// `topic` is the requests, the decisions or the audit topic.
    pub fn new(kafka: &Kafka, topic: Topic) -> Result<Self> {
        let group = match topic {
            Topic::Requests => "evaluator",
            Topic::Decisions => "chainer-progress",
            _ => "archiver-progress",
        };
        let consumer =
            client::consumer(&kafka.address, group, |config| _ = config.set("isolation.level", "read_uncommitted"))?;
        Ok(Self { consumer: Some(consumer), kafka: kafka.clone(), topic })
    }

    pub fn read(&self) -> Result<Vec<Lag>> {
        let (consumer, name) =
            (self.consumer.as_ref().expect("it is taken only on drop"), self.kafka.address.topic(self.topic));
        // Complaints queue up until they are polled.
        (0..100).take_while(|_| consumer.poll(Duration::ZERO).is_some()).count();
        let read = || {
            let mut places = TopicPartitionList::new();
            if self.topic == Topic::Requests {
                let is_wanted = |topic: &str| {
                    topic.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                };
                for topic in
                    consumer.fetch_metadata(None, PATIENCE)?.topics().iter().filter(|topic| is_wanted(topic.name()))
                {
                    topic
                        .partitions()
                        .iter()
                        .for_each(|partition| _ = places.add_partition(topic.name(), partition.id()));
                }
            } else {
                places.add_partition_range(&name, 0, self.kafka.partitions - 1);
            }
            let edge = |edge: Offset| {
                let mut asked = places.clone();
                asked.set_all_offsets(edge).and_then(|()| consumer.offsets_for_times(asked, PATIENCE))
            };
            let lists =
                [consumer.committed_offsets(places.clone(), PATIENCE)?, edge(Offset::Beginning)?, edge(Offset::End)?];
            let lag = |topic: &str, partition: i32| {
                let [done, first, end] = lists.each_ref().map(|list| {
                    list.find_partition(topic, partition).filter(|found| found.error().is_ok())?.offset().to_raw()
                });
                Some(Lag {
                    topic: topic.to_owned(),
                    partition,
                    unread: done?.max(first?)..end.filter(|end| *end >= 0)?,
                })
            };
            Ok(places.elements().iter().filter_map(|place| lag(place.topic(), place.partition())).collect())
        };
        read().map_err(|error: rdkafka::error::KafkaError| consumer.context().explain(&self.kafka.address, error))
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        client::close(self.consumer.take(), Duration::ZERO);
    }
}

impl Kafka {
    /// When the first committed event among these offsets of the audit topic was written. `None` if there is none.
    pub fn first_written(&self, partition: i32, offsets: std::ops::Range<i64>) -> Result<Option<Time>> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let (mut reader, end) =
            (self.reader("reader", Topic::Audit, partition, offsets.start)?, Instant::now() + PATIENCE);
        while reader.next_offset() < offsets.end && Instant::now() < end {
            if let Some(written) = reader.poll(Duration::from_millis(20), |message| message.timestamp().to_millis())? {
                return Ok(written.map(Time));
            }
        }
        Ok(None)
    }
}
