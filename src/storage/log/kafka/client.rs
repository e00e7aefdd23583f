//! What every librdkafka client here has in common: its base settings, and how its errors are explained.

use super::{
    Address,
    oauth::{self, SignedIn},
};
use crate::domain::{Context as _, Error, Result};
use crate::storage::lock;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    message::DeliveryResult,
    producer::ProducerContext,
};
use std::{
    fmt::Display,
    ops::Deref,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

pub(super) const BAD_SETTINGS: &str = "the Kafka settings are invalid; check --kafka-property";

/// The group of a consumer that only reads. It joins no group, but an account's right to read is tied to a name.
pub(super) const READER_GROUP: &str = "reader";

/// The most errors that one call of `drain_errors` takes.
const DRAINED_ERRORS_MAX: usize = 100;

const CLOSE_CHECK_EVERY: Duration = Duration::from_millis(5);

/// Receives a client's callbacks, and keeps the errors among them.
#[derive(Default)]
pub(super) struct Context {
    /// The reason for the client's last error. It says more than the time-out that follows from it.
    last_reason: Mutex<String>,
    /// The first failure among the records that were sent.
    delivery_failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{message}");
        // librdkafka only logs a failed TLS handshake, and raises no error that names it.
        let mut last_reason = lock(&self.last_reason);
        if facility == "FAIL" && matches!(level, RDKafkaLogLevel::Error) && last_reason.is_empty() {
            *last_reason = message.to_owned();
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        let code = error.rdkafka_error_code();
        let names_no_cause = matches!(code, Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF));
        if !names_no_cause {
            *lock(&self.last_reason) = reason.to_owned();
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.delivery_failure).get_or_insert(error.clone());
        }
    }
}

impl Context {
    /// Makes an error of `cause`, with the reason that the client last reported.
    pub fn explain(&self, address: &Address, cause: impl Display) -> Error {
        let reason = std::mem::take(&mut *lock(&self.last_reason));
        let detail = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        Error::failed(format!("cannot work with Kafka at {}: {cause}{detail}", address.brokers))
            .with_hint("check that the brokers are up, and --kafka and --kafka-property")
    }

    pub fn take_delivery_failure(&self) -> Option<KafkaError> {
        lock(&self.delivery_failure).take()
    }
}

/// The settings of every client. The user's properties may override those that are set before them, and no others.
pub(super) fn base_config(address: &Address) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("client.id", "precedent");
    config.set("socket.nagle.disable", "true");
    config.set("reconnect.backoff.max.ms", "1000");
    config.extend(address.properties.iter().filter(|(name, _)| !oauth::takes_property(name)).cloned());
    config.set("bootstrap.servers", &address.brokers);
    config.set("allow.auto.create.topics", "false");
    config
}

/// Sets a property unless the user has.
pub(super) fn set_default(config: &mut ClientConfig, name: &str, value: &str) {
    if config.get(name).is_none() {
        config.set(name, value);
    }
}

/// The settings of a consumer that reads committed records.
pub(super) fn consumer_config(address: &Address, group: &str) -> ClientConfig {
    let mut config = base_config(address);
    set_default(&mut config, "session.timeout.ms", "6000");
    set_default(&mut config, "heartbeat.interval.ms", "500");
    config.set("group.id", address.name(group));
    config.set("isolation.level", "read_committed");
    config.set("enable.auto.commit", "false");
    config.set("enable.auto.offset.store", "false");
    config.set("check.crcs", "true");
    config.set("fetch.wait.max.ms", "100");
    // By default the client pauses for a second whenever its queue has been full.
    config.set("fetch.queue.backoff.ms", "5");
    config.set("queued.max.messages.kbytes", "8192");
    config
}

pub(super) type SignedInConsumer = SignedIn<BaseConsumer<Context>>;

pub(super) fn consumer(config: &ClientConfig, address: &Address) -> Result<SignedInConsumer> {
    let consumer: BaseConsumer<Context> = config.create_with_context(Context::default()).or_input(BAD_SETTINGS)?;
    SignedIn::new(consumer, Consumer::client, address)
}

/// A client for questions about the cluster. It sees past open transactions, so its high watermarks are the true ones.
pub(super) fn probe(address: &Address) -> Result<SignedInConsumer> {
    let mut config = base_config(address);
    config.set("isolation.level", "read_uncommitted");
    consumer(&config, address)
}

/// Empties the queue of errors of a consumer that reads no records. The queue grows until the consumer is polled.
pub(super) fn drain_errors(consumer: &BaseConsumer<Context>) {
    for _ in 0..DRAINED_ERRORS_MAX {
        if consumer.poll(Duration::ZERO).is_none() {
            return;
        }
    }
}

/// Whether trying again cannot mend this error.
pub(super) fn is_permanent(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{BadCompression, BadMessage, GroupAuthorizationFailed, TopicAuthorizationFailed};
    if matches!(error, KafkaError::MessageConsumptionFatal(_)) {
        return true;
    }
    let code = error.rdkafka_error_code();
    matches!(code, Some(TopicAuthorizationFailed | GroupAuthorizationFailed | BadMessage | BadCompression))
}

/// Closes a consumer on another thread and waits at most `wait`, since closing can hang while the cluster is down.
pub(super) fn close(consumer: SignedInConsumer, wait: Duration) {
    let closing = thread::spawn(move || drop(consumer));
    let deadline = Instant::now() + wait;
    while !closing.is_finished() && Instant::now() < deadline {
        thread::sleep(CLOSE_CHECK_EVERY);
    }
}

/// A consumer that is closed by `close` when it is dropped, so that dropping it cannot hang.
pub(super) struct ConsumerHandle {
    consumer: Option<SignedInConsumer>,
    close_wait: Duration,
}

impl ConsumerHandle {
    pub fn new(consumer: SignedInConsumer, close_wait: Duration) -> Self {
        Self { consumer: Some(consumer), close_wait }
    }

    pub fn explain(&self, address: &Address, cause: impl Display) -> Error {
        self.context().explain(address, cause)
    }
}

impl Deref for ConsumerHandle {
    type Target = BaseConsumer<Context>;

    fn deref(&self) -> &Self::Target {
        self.consumer.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            close(consumer, self.close_wait);
        }
    }
}
