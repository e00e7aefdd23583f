//! Producers and consumers. Their settings must stay those of src/storage/log/kafka/{client,writer}.rs.

use crate::{Result, or_exit};
use precedent::storage::log::kafka::flush;
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, DeliveryResult},
    producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer},
};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(60);

type Settings<'a> = &'a [(&'a str, &'a str)];

const CONSUMER: Settings = &[
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "500"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "8192"),
];

/// Idempotence implies `acks=all`.
const PRODUCER: Settings = &[
    ("enable.idempotence", "true"),
    ("message.max.bytes", "8388608"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    ("compression.type", "lz4"),
    ("queue.buffering.max.kbytes", "65536"),
    ("retry.backoff.ms", "10"),
];

#[derive(clap::Args)]
pub struct Cluster {
    #[arg(long, env = "PRECEDENT_KAFKA")]
    kafka: String,
    #[arg(long, env = "PRECEDENT_TOPIC_PREFIX")]
    topic_prefix: String,
}

impl Cluster {
    pub fn name(&self, part: &str) -> String {
        format!("{}.{part}", self.topic_prefix)
    }

    fn config(&self, usual: Settings, own: Settings) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.kafka).set("socket.nagle.disable", "true");
        for (name, value) in usual.iter().chain(own) {
            config.set(*name, *value);
        }
        config
    }

    pub fn consumer(&self, group: &str, own: Settings) -> Result<BaseConsumer> {
        Ok(self.config(CONSUMER, own).set("group.id", self.name(group)).create()?)
    }

    pub fn writer(&self, own: Settings) -> Result<Writer> {
        Ok(Writer(self.config(PRODUCER, own).create_with_context(Reports)?))
    }

    /// Every partition of a topic, each at its end.
    pub fn ends(&self, topic: &str) -> Result<TopicPartitionList> {
        let (probe, mut ends) = (self.consumer("probe", &[])?, TopicPartitionList::new());
        let metadata = probe.fetch_metadata(Some(topic), PATIENCE)?;
        for partition in metadata.topics().iter().flat_map(|found| found.partitions()) {
            // A new partition has no leader for a moment.
            let ask = || probe.fetch_watermarks(topic, partition.id(), PATIENCE);
            let pause = |_: &_| std::thread::sleep(Duration::from_millis(100));
            let (_, end) = (0..100).find_map(|_| ask().inspect_err(pause).ok()).map_or_else(ask, Ok)?;
            ends.add_partition_offset(topic, partition.id(), Offset::Offset(end))?;
        }
        if ends.count() == 0 { Err(format!("there is no topic {topic}").into()) } else { Ok(ends) }
    }
}

/// Waits for a record, then takes those that are ready, up to `most`. Gives how many it took.
pub fn take_batch(
    consumer: &BaseConsumer,
    most: usize,
    mut each: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<usize> {
    let mut wait = Duration::from_millis(100);
    for taken in 0..most {
        let Some(message) = consumer.poll(std::mem::take(&mut wait)) else { return Ok(taken) };
        each(&message?)?;
    }
    Ok(most)
}

/// Ends the program if a record is lost.
struct Reports;

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        or_exit(result.as_ref().map(drop).map_err(|(error, _)| error.clone().into()));
    }
}

pub struct Writer(ThreadedProducer<Reports>);

impl Writer {
    pub fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> Result<()> {
        while let Err((error, back)) = self.0.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            record = back;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Waits until all that was sent is durable.
    pub fn drain(&self) {
        while !flush(&self.0, PATIENCE) {}
    }

    /// Writes nothing, but leaves the client ready to, so that its start-up is not taken for latency.
    pub fn connect(&self, topic: &str) -> Result<()> {
        self.0.client().fetch_metadata(Some(topic), PATIENCE)?;
        // The client asks for its producer id on a timer of half a second.
        std::thread::sleep(Duration::from_millis(600));
        Ok(())
    }

    pub fn fence(&self) -> Result<()> {
        Ok(self.0.init_transactions(PATIENCE)?)
    }

    pub fn begin(&self) -> Result<()> {
        Ok(self.0.begin_transaction()?)
    }

    pub fn commit(&self) -> Result<()> {
        self.drain();
        Ok(self.0.commit_transaction(PATIENCE)?)
    }
}
