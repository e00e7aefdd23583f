//! Measures how far each stage is behind. The figures come from the cluster, so they cover a stage that is not running.

use super::{
    client::{self, ConsumerHandle, READER_GROUP},
    handle::Kafka,
    topic::Topic,
};
use crate::domain::{Result, time::Time};
use rdkafka::{Message, Offset, TopicPartitionList, consumer::Consumer, error::KafkaResult};
use std::{
    ops::Range,
    time::{Duration, Instant},
};

/// How long each request to the cluster may take.
const TIMEOUT: Duration = Duration::from_secs(2);
const POLL_WAIT: Duration = Duration::from_millis(20);

/// What a stage has not yet read of one partition.
pub struct Lag {
    pub topic: String,
    pub partition: i32,
    pub unread: Range<i64>,
}

impl Lag {
    /// How many records are unread. Transaction markers count as records.
    pub fn records(&self) -> i64 {
        (self.unread.end - self.unread.start).max(0)
    }
}

/// Measures the lag of the stage that consumes one kind of topic, from the progress that the stage has reported.
pub struct Gauge {
    consumer: ConsumerHandle,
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
        let mut config = client::consumer_config(&kafka.address, group);
        config.set("isolation.level", "read_uncommitted");
        let consumer = client::consumer(&config, &kafka.address)?;
        Ok(Self { consumer: ConsumerHandle::new(consumer, Duration::ZERO), kafka: kafka.clone(), topic })
    }

    /// The lag of each partition whose offsets the cluster can tell now.
    pub fn read(&self) -> Result<Vec<Lag>> {
        client::drain_errors(&self.consumer);
        self.measure().map_err(|error| self.consumer.explain(&self.kafka.address, error))
    }

    fn measure(&self) -> KafkaResult<Vec<Lag>> {
        let partitions = self.partitions()?;
        let committed_offsets = self.consumer.committed_offsets(partitions.clone(), TIMEOUT)?;
        let first_offsets = self.resolve(&partitions, Offset::Beginning)?;
        let end_offsets = self.resolve(&partitions, Offset::End)?;
        let mut lags = Vec::new();
        for element in partitions.elements() {
            let topic = element.topic();
            let partition = element.partition();
            let Some(committed) = offset_in(&committed_offsets, topic, partition) else { continue };
            let Some(first) = offset_in(&first_offsets, topic, partition) else { continue };
            let Some(end) = offset_in(&end_offsets, topic, partition) else { continue };
            // librdkafka gives a negative number for an offset that it does not know.
            if end >= 0 {
                lags.push(Lag { topic: topic.to_owned(), partition, unread: committed.max(first)..end });
            }
        }
        Ok(lags)
    }

    /// The partitions that the stage reads. For requests, they include those of the tenants' own topics.
    fn partitions(&self) -> KafkaResult<TopicPartitionList> {
        let name = self.kafka.address.topic(self.topic);
        let mut partitions = TopicPartitionList::new();
        if self.topic != Topic::Requests {
            partitions.add_partition_range(&name, 0, self.kafka.partitions - 1);
            return Ok(partitions);
        }
        let metadata = self.consumer.fetch_metadata(None, TIMEOUT)?;
        for topic in metadata.topics() {
            let Some(suffix) = topic.name().strip_prefix(&name) else { continue };
            if suffix.is_empty() || suffix.starts_with('.') {
                for partition in topic.partitions() {
                    partitions.add_partition(topic.name(), partition.id());
                }
            }
        }
        Ok(partitions)
    }

    /// Asks for the number that a symbolic offset, such as the end, has in each partition.
    fn resolve(&self, partitions: &TopicPartitionList, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let mut request = partitions.clone();
        request.set_all_offsets(offset)?;
        self.consumer.offsets_for_times(request, TIMEOUT)
    }
}

fn offset_in(offsets: &TopicPartitionList, topic: &str, partition: i32) -> Option<i64> {
    let element = offsets.find_partition(topic, partition)?;
    if element.error().is_err() {
        return None;
    }
    element.offset().to_raw()
}

impl Kafka {
    /// When the first committed event among these offsets of the audit topic was written, or `None` if there is none.
    pub fn first_written(&self, partition: i32, offsets: Range<i64>) -> Result<Option<Time>> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let mut reader = self.reader(READER_GROUP, Topic::Audit, partition, offsets.start)?;
        let deadline = Instant::now() + TIMEOUT;
        while reader.next_offset() < offsets.end && Instant::now() < deadline {
            if let Some(timestamp) = reader.poll(POLL_WAIT, |message| message.timestamp())? {
                return Ok(timestamp.to_millis().map(Time));
            }
        }
        Ok(None)
    }
}
