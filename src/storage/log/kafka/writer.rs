//! Producers, with the settings that the log's guarantees rest on.

use super::{
    Address,
    client::{self, BAD_SETTINGS, Context},
    native,
    oauth::SignedIn,
    topic::RECORD_BYTES_MAX,
};
use crate::domain::{Context as _, Error, Result};
use rdkafka::{
    ClientConfig,
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{BaseRecord, Producer, ThreadedProducer},
};
use std::{
    fmt::Display,
    thread,
    time::{Duration, Instant},
};

/// How long a dead writer's open transaction can hold readers back.
pub(super) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

/// The `linger.ms` of a writer whose caller waits for each answer.
const LINGER_BRIEFLY: &str = "1";

/// The `linger.ms` of a writer that always calls `drain`, which then sends all its records together. The client spins
/// on a core for as long as a partition has one batch under way and another due, so few large batches are best.
const LINGER_UNTIL_DRAINED: &str = "500";

const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(2);

/// How long `drain` waits between its checks for a failed delivery.
const FLUSH_WAIT: Duration = Duration::from_millis(50);

/// Writes in order, with no repeats, to every in-sync replica.
pub struct Writer {
    producer: SignedIn<ThreadedProducer<Context>>,
    address: Address,
}

impl Writer {
    /// A writer that gives up on a record after the address's time-out, by when its caller has stopped waiting.
    pub fn prompt(address: &Address) -> Result<Self> {
        let mut config = producer_config(address, LINGER_BRIEFLY);
        config.set("message.timeout.ms", address.timeout.as_millis().to_string());
        Self::create(address, &config)
    }

    /// A writer that never lets a record through after a lost one, so that the chainer can drop repeats by offset
    /// alone.
    pub fn gapless(address: &Address) -> Result<Self> {
        let mut config = producer_config(address, LINGER_UNTIL_DRAINED);
        config.set("enable.gapless.guarantee", "true");
        config.set("message.timeout.ms", "0");
        Self::create(address, &config)
    }

    /// A writer of transactions. It fences any earlier writer of this name, and settles that writer's open transaction.
    pub fn transactional(address: &Address, name: &str) -> Result<Self> {
        let mut config = producer_config(address, LINGER_UNTIL_DRAINED);
        config.set("transactional.id", address.name(name));
        config.set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string());
        let writer = Self::create(address, &config)?;
        writer.producer.init_transactions(address.timeout).map_err(|error| writer.explain(error))?;
        Ok(writer)
    }

    fn create(address: &Address, config: &ClientConfig) -> Result<Self> {
        let producer: ThreadedProducer<Context> =
            config.create_with_context(Context::default()).or_input(BAD_SETTINGS)?;
        let producer = SignedIn::new(producer, Producer::client, address)?;
        Ok(Self { producer, address: address.clone() })
    }

    /// Queues a record. With no partition, the key chooses one. A record with no value deletes its key.
    pub fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: &str,
        value: Option<&[u8]>,
        headers: &[(&str, &[u8])],
    ) -> Result<()> {
        let mut record = BaseRecord::<str, [u8]>::to(topic).key(key);
        record.partition = partition;
        record.payload = value;
        if !headers.is_empty() {
            record.headers = Some(owned_headers(headers));
        }
        let mut full_since = None;
        while let Err((error, unsent)) = self.producer.send(record) {
            let is_queue_full = matches!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            let waited = full_since.get_or_insert_with(Instant::now).elapsed();
            if !is_queue_full || waited >= self.address.timeout {
                return Err(self.explain(format_args!("cannot write to {topic}: {error}")));
            }
            record = unsent;
            thread::sleep(QUEUE_FULL_PAUSE);
        }
        Ok(())
    }

    /// Sends all that was queued, and waits until it is durable.
    pub fn drain(&self) -> Result<()> {
        let deadline = Instant::now() + self.address.timeout;
        loop {
            let is_flushed = native::flush(&self.producer, FLUSH_WAIT);
            if let Some(error) = self.failure() {
                return Err(error);
            }
            if is_flushed {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(self.explain("records are not acknowledged in time"));
            }
        }
    }

    /// Whether the producer takes no more records, as when a long outage has left it unable to keep their order.
    pub(super) fn has_fatal_error(&self) -> bool {
        self.producer.client().fatal_error().is_some()
    }

    /// The error of the first record that could not be delivered since the last call.
    pub fn failure(&self) -> Option<Error> {
        let failure = self.producer.context().take_delivery_failure()?;
        Some(self.explain(failure))
    }

    /// Commits all that `write` sends, or none of it. After an error the commit may still have landed, and this writer
    /// must not be used again.
    pub fn transact(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.begin()?;
        write()?;
        self.commit()
    }

    pub(super) fn begin(&self) -> Result<()> {
        self.producer.begin_transaction().map_err(|error| self.explain(error))
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.drain()?;
        self.producer.commit_transaction(self.address.timeout).map_err(|error| self.explain(error))
    }

    fn explain(&self, cause: impl Display) -> Error {
        self.producer.context().explain(&self.address, cause)
    }
}

fn producer_config(address: &Address, linger_millis: &str) -> ClientConfig {
    let mut config = client::base_config(address);
    config.set("enable.idempotence", "true");
    config.set("message.max.bytes", RECORD_BYTES_MAX);
    config.set("partitioner", "murmur2_random");
    client::set_default(&mut config, "linger.ms", linger_millis);
    client::set_default(&mut config, "compression.type", "lz4");
    client::set_default(&mut config, "queue.buffering.max.kbytes", "65536");
    client::set_default(&mut config, "retry.backoff.ms", "10");
    config
}

fn owned_headers(headers: &[(&str, &[u8])]) -> OwnedHeaders {
    let mut owned = OwnedHeaders::new_with_capacity(headers.len());
    for &(key, value) in headers {
        owned = owned.insert(Header { key, value: Some(value) });
    }
    owned
}
