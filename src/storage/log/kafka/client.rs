//! Producers and consumers, with the settings that the promises rest on.

use super::{Address, Kafka, Topic, native};
use crate::domain::{Context as _, Error, Result, time::Time};
use crate::storage::{lock, trail::Flow};
use rdkafka::{
    ClientConfig, ClientContext, Message, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, DeliveryResult, Header, OwnedHeaders},
    producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer},
};
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

/// A policy of 1 MiB travels with its source, and a decision with its request.
pub(super) const RECORD_BYTES_MAX: &str = "8388608";

#[derive(Default)]
pub struct Context {
    /// What the client last complained of. It says more than the time-out that follows.
    complaint: Mutex<String>,
    /// The first failure among the records that were sent.
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            *lock(&self.complaint) = reason.to_owned();
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.failure).get_or_insert(error.clone());
        }
    }
}

impl Context {
    pub(super) fn explain(&self, address: &Address, cause: impl std::fmt::Display) -> Error {
        let complaint = std::mem::take(&mut *lock(&self.complaint));
        let detail = if complaint.is_empty() { String::new() } else { format!(" ({complaint})") };
        Error::failed(format!("cannot work with Kafka at {}: {cause}{detail}", address.brokers))
            .with_hint("check that the brokers are up, and --kafka and --kafka-property")
    }
}

const BAD_SETTINGS: &str = "the Kafka settings are invalid; check --kafka-property";

pub(super) fn probe(address: &Address) -> Result<BaseConsumer<Context>> {
    address
        .config()
        .set("isolation.level", "read_uncommitted")
        .create_with_context(Context::default())
        .or_input(BAD_SETTINGS)
}

pub(super) fn consumer(
    address: &Address,
    group: &str,
    adjust: impl FnOnce(&mut ClientConfig),
) -> Result<BaseConsumer<Context>> {
    let mut config = address.config();
    for (name, default) in [("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "500")] {
        if config.get(name).is_none() {
            config.set(name, default);
        }
    }
    config
        .set("group.id", address.name(group))
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.wait.max.ms", "100")
        // The default is a second's pause whenever the queue has been full.
        .set("fetch.queue.backoff.ms", "5")
        .set("queued.max.messages.kbytes", "8192");
    adjust(&mut config);
    config.create_with_context(Context::default()).or_input(BAD_SETTINGS)
}

/// Closes a consumer without waiting, since closing can hang while the cluster is down.
pub(super) fn close(consumer: Option<BaseConsumer<Context>>, wait: Duration) {
    let (closing, end) = (std::thread::spawn(move || drop(consumer)), Instant::now() + wait);
    while !closing.is_finished() && Instant::now() < end {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Reads committed records from chosen offsets.
pub struct Reader {
    consumer: Option<BaseConsumer<Context>>,
    address: Address,
    place: (String, i32),
    /// The offset of the next record to look for.
    next: i64,
    /// What `Cursor::times` gives.
    pub(super) last_times: (Option<Time>, Option<Time>),
}

impl Reader {
    /// `group` only names the account's right to read, and is where `commit` reports to.
    pub fn new(address: &Address, group: &str) -> Result<Self> {
        let consumer = consumer(address, group, |config| {
            _ = config.set("enable.partition.eof", "true").set("auto.offset.reset", "earliest")
        })?;
        Ok(Self {
            consumer: Some(consumer),
            address: address.clone(),
            place: (String::new(), 0),
            next: 0,
            last_times: (None, None),
        })
    }

    pub(super) fn consumer(&self) -> &BaseConsumer<Context> {
        self.consumer.as_ref().expect("it is taken only on drop")
    }

    fn fail(&self, cause: impl std::fmt::Display) -> Error {
        self.consumer().context().explain(&self.address, cause)
    }

    /// This reader's partition at an offset.
    pub(super) fn at(&self, offset: i64) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.place.0, self.place.1, Offset::Offset(offset))
            .map_err(|error| self.fail(error))?;
        Ok(list)
    }

    pub fn seek(&mut self, topic: Topic, partition: i32, offset: i64) -> Result<()> {
        (self.place, self.next) = ((self.address.topic(topic), partition), offset);
        self.consumer().assign(&self.at(offset)?).map_err(|error| self.fail(error))
    }

    pub fn next_offset(&self) -> i64 {
        self.next
    }

    /// Waits up to `wait` for a record. Trouble that the client gets over by itself is no error.
    pub fn poll<T>(&mut self, wait: Duration, read: impl FnOnce(&BorrowedMessage) -> T) -> Result<Option<T>> {
        let consumer = self.consumer.as_ref().expect("it is taken only on drop");
        match consumer.poll(wait) {
            Some(Ok(message)) => {
                self.next = message.offset() + 1;
                return Ok(Some(read(&message)));
            }
            Some(Err(error)) if is_lasting(&error) => return Err(self.fail(error)),
            // A notice of an earlier end may stand before records that are waiting.
            Some(Err(_)) if wait.is_zero() => return self.poll(wait, read),
            // The last offset is usually a transaction's marker, which is passed but never delivered.
            Some(Err(KafkaError::PartitionEOF(_))) | None if !wait.is_zero() => {
                let passed = consumer.position().ok().and_then(|list| list.elements().first()?.offset().to_raw());
                self.next = self.next.max(passed.unwrap_or(0));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Gives the records before `end`, and perhaps one more, waiting for transactions that are open below it.
    pub fn read_to(&mut self, end: i64, mut each: impl FnMut(&BorrowedMessage) -> Flow) -> Result<()> {
        let mut last_progress = (self.next, Instant::now());
        while self.next < end {
            if self.poll(Duration::from_millis(20), &mut each)?.transpose()? == Some(false) {
                break;
            }
            if self.next > last_progress.0 {
                last_progress = (self.next, Instant::now());
            } else if last_progress.1.elapsed() > self.address.timeout + 2 * TRANSACTION_TIMEOUT {
                return Err(self.fail(format_args!("reading {} stalls at offset {}", self.place.0, self.next)));
            }
        }
        Ok(())
    }

    /// Reports progress, for tools that watch lag. Nothing depends on it.
    pub fn commit(&self, offset: i64) {
        if let Ok(list) = self.at(offset) {
            drop(self.consumer().commit(&list, rdkafka::consumer::CommitMode::Async));
        }
    }
}

pub(super) fn is_lasting(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{BadCompression, BadMessage, GroupAuthorizationFailed, TopicAuthorizationFailed};
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(TopicAuthorizationFailed | GroupAuthorizationFailed | BadMessage | BadCompression)
        )
}

impl Drop for Reader {
    fn drop(&mut self) {
        close(self.consumer.take(), Duration::ZERO);
    }
}

/// How long a dead writer's open transaction can hold readers back.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

/// For writers that always `drain`: their records wait for that. The client spins on a core for as long as a partition
/// has one batch under way and another due, so records had better leave together.
const LINGER_UNTIL_DRAINED: &str = "500";

/// Writes in order, with no repeats, to every in-sync replica.
pub struct Writer {
    producer: ThreadedProducer<Context>,
    address: Address,
}

impl Writer {
    fn with(address: &Address, linger: &str, adjust: impl FnOnce(&mut ClientConfig)) -> Result<Self> {
        let mut config = address.config();
        config
            .set("enable.idempotence", "true")
            .set("message.max.bytes", RECORD_BYTES_MAX)
            .set("partitioner", "murmur2_random");
        for (name, default) in [
            ("linger.ms", linger),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", "65536"),
            ("retry.backoff.ms", "10"),
        ] {
            if config.get(name).is_none() {
                config.set(name, default);
            }
        }
        adjust(&mut config);
        Ok(Self {
            producer: config.create_with_context(Context::default()).or_input(BAD_SETTINGS)?,
            address: address.clone(),
        })
    }

    /// Gives up on a record when its caller has.
    pub fn prompt(address: &Address) -> Result<Self> {
        Self::with(address, "1", |config| _ = config.set("message.timeout.ms", address.timeout.as_millis().to_string()))
    }

    /// Never lets a record through after one that was lost, so that the chainer can drop repeats by offset alone.
    pub fn gapless(address: &Address) -> Result<Self> {
        Self::with(address, LINGER_UNTIL_DRAINED, |config| {
            _ = config.set("enable.gapless.guarantee", "true").set("message.timeout.ms", "0")
        })
    }

    /// Fences whoever had this name, and settles their open transaction.
    pub fn transactional(address: &Address, name: &str) -> Result<Self> {
        let timeout = TRANSACTION_TIMEOUT.as_millis().to_string();
        let writer = Self::with(address, LINGER_UNTIL_DRAINED, |config| {
            _ = config.set("transactional.id", address.name(name)).set("transaction.timeout.ms", timeout)
        })?;
        writer.producer.init_transactions(address.timeout).map_err(|error| writer.fail(error))?;
        Ok(writer)
    }

    fn fail(&self, cause: impl std::fmt::Display) -> Error {
        self.producer.context().explain(&self.address, cause)
    }

    /// Queues a record. With no partition, the key chooses one; with no value, it deletes the key.
    pub fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: &str,
        value: Option<&[u8]>,
        headers: &[(&str, &[u8])],
    ) -> Result<()> {
        let mut record = BaseRecord::<str, [u8]>::to(topic).key(key);
        (record.partition, record.payload) = (partition, value);
        if !headers.is_empty() {
            let add = |all: OwnedHeaders, (key, value): &(&str, &[u8])| all.insert(Header { key, value: Some(*value) });
            record.headers = Some(headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add));
        }
        let mut full_since = None;
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), back))
                    if full_since.get_or_insert_with(Instant::now).elapsed() < self.address.timeout =>
                {
                    record = back;
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err((error, _)) => return Err(self.fail(format_args!("cannot write to {topic}: {error}"))),
            }
        }
    }

    /// Sends all that was queued, and waits until it is durable.
    pub fn drain(&self) -> Result<()> {
        let end = Instant::now() + self.address.timeout;
        loop {
            let has_landed = native::flush(&self.producer, Duration::from_millis(50));
            match self.failure() {
                Some(error) => return Err(error),
                None if has_landed => return Ok(()),
                None if Instant::now() > end => return Err(self.fail("records are not acknowledged in time")),
                None => {}
            }
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.producer.client().fatal_error().is_some()
    }

    /// The first record that could not be delivered since this was last asked.
    pub fn failure(&self) -> Option<Error> {
        let failure = lock(&self.producer.context().failure).take();
        failure.map(|error| self.fail(error))
    }

    /// Commits all that `write` sends, or none. After an error the commit may have landed, and this writer is spent.
    pub fn transact(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.producer.begin_transaction().map_err(|error| self.fail(error))?;
        write()?;
        self.drain()?;
        self.producer.commit_transaction(self.address.timeout).map_err(|error| self.fail(error))
    }
}

impl Kafka {
    /// A reader of one partition, from an offset or the first that is still kept.
    pub fn reader(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Reader> {
        let mut reader = Reader::new(&self.address, group)?;
        reader.seek(topic, partition, offset.max(self.offsets(topic, partition)?.0))?;
        Ok(reader)
    }
}
