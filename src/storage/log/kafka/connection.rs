//! A connection to a cluster whose topics exist. It answers questions about them, and opens readers.

use super::{
    Address,
    client::{self, Context, SignedInConsumer},
    metadata, native,
    reader::Reader,
    topic::Topic,
};
use crate::domain::{Error, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

const OFFSETS_RETRY_PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The longest that `with_retries` gives one try.
const TRY_TIMEOUT_MAX: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    pub address: Address,
    pub partitions: i32,
    pub probe: SignedInConsumer,
    /// Whether no broker answers. Only the `outage` module sets it.
    pub is_down: AtomicBool,
}

impl Connection {
    /// Fails unless the decisions, audit and state topics have the same number of partitions.
    pub fn open(address: &Address) -> Result<Self> {
        let connection = Self::open_by(address, Topic::Decisions)?;
        for topic in [Topic::Audit, Topic::State] {
            let found = required_partition_count(&connection.probe, address, topic)?;
            if found != connection.partitions {
                return Err(metadata::wrong_partition_count(&address.topic(topic), found, connection.partitions));
            }
        }
        Ok(connection)
    }

    /// Takes the number of partitions from one topic, and checks no other.
    pub fn open_by(address: &Address, topic: Topic) -> Result<Self> {
        let probe = client::probe(address)?;
        let partitions = required_partition_count(&probe, address, topic)?;
        Ok(Self { address: address.clone(), partitions, probe, is_down: AtomicBool::new(false) })
    }

    /// Fails during an outage, so that a caller need not wait for a time-out.
    pub fn check_up(&self) -> Result<()> {
        if self.is_down.load(Ordering::Relaxed) {
            let message = format!("no Kafka broker at {} answers, so nothing may go ahead", self.address.brokers);
            return Err(Error::failed(message).with_hint("when one does, send it again with the same id"));
        }
        Ok(())
    }

    /// The first offset that is kept, and the one after the last that was written.
    pub fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        // The client asks for the two offsets separately. If one request fails while a leader moves, it can report the
        // other offset as both, and no error. So a partition counts as empty only if it seems so twice in a row.
        let mut previous = None;
        loop {
            let (first, end) = self.watermarks(topic, partition)?;
            if first < end || previous == Some(end) {
                return Ok((first, end));
            }
            previous = Some(end);
        }
    }

    fn watermarks(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        let topic = self.address.topic(topic);
        let deadline = Instant::now() + self.address.timeout;
        loop {
            self.check_up()?;
            let time_left = deadline.saturating_duration_since(Instant::now());
            match self.probe.fetch_watermarks(&topic, partition, time_left) {
                Ok(offsets) => return Ok(offsets),
                // A partition that is new, or whose leader is moving, has no leader for a moment.
                Err(error) if Instant::now() < deadline && !client::is_permanent(&error) => {
                    thread::sleep(OFFSETS_RETRY_PAUSE);
                }
                Err(error) => return Err(self.probe.context().explain(&self.address, error)),
            }
        }
    }

    /// The offset after the last that was written.
    pub fn end_offset(&self, topic: Topic, partition: i32) -> Result<i64> {
        let (_, end) = self.offsets(topic, partition)?;
        Ok(end)
    }

    /// A reader of one partition. It starts at `offset`, or at the first offset that is still kept if that is later.
    pub fn reader(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Reader> {
        let mut reader = Reader::new(&self.address, group)?;
        let (first, _) = self.offsets(topic, partition)?;
        reader.seek(topic, partition, offset.max(first))?;
        Ok(reader)
    }

    pub fn topic_id(&self, topic: &str) -> Result<String> {
        self.with_retries(|timeout| native::topic_id(self.probe.client(), topic, timeout))
    }

    /// How many processes run a stage, or `None` if this account may not know.
    pub fn member_count(&self, stage: &str) -> Result<Option<usize>> {
        let group = self.address.name(stage);
        self.with_retries(|timeout| metadata::member_count(&self.address, &group, timeout))
    }

    /// Repeats a request until the time-out, since it may have gone to a broker that has just died.
    fn with_retries<T>(&self, request: impl Fn(Duration) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.address.timeout;
        let try_timeout = self.address.timeout.min(TRY_TIMEOUT_MAX);
        loop {
            self.check_up()?;
            let result = request(try_timeout);
            if result.is_ok() || Instant::now() >= deadline {
                return result;
            }
            thread::sleep(RETRY_PAUSE);
        }
    }
}

fn required_partition_count(probe: &BaseConsumer<Context>, address: &Address, topic: Topic) -> Result<i32> {
    let name = address.topic(topic);
    let Some(count) = metadata::partition_count(probe, address, &name)? else {
        let message = format!("the topic {name} does not exist on {}", address.brokers);
        return Err(Error::failed(message).with_hint("run `precedent topics create`"));
    };
    Ok(count)
}
