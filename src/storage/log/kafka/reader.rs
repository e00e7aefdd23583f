//! Reads the committed records of one partition from a chosen offset.

use super::{
    Address,
    client::{self, ConsumerHandle},
    topic::Topic,
    writer::TRANSACTION_TIMEOUT,
};
use crate::domain::{Error, Result, time::Time};
use crate::storage::trail::Flow;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    error::KafkaError,
    message::BorrowedMessage,
};
use std::{
    fmt::Display,
    time::{Duration, Instant},
};

/// How long each poll of `read_to` waits. It is short, since a transaction's last marker is noticed only when a poll ends.
const POLL_WAIT: Duration = Duration::from_millis(1);

/// Reads committed records from chosen offsets.
pub struct Reader {
    consumer: ConsumerHandle,
    address: Address,
    topic: String,
    partition: i32,
    /// The offset of the next record to look for.
    next: i64,
    /// The value of `Cursor::times`.
    pub(super) last_times: (Option<Time>, Option<Time>),
}

impl Reader {
    /// The reader does not join `group`. The name is what the account has a right to read with, and where `commit`
    /// reports to.
    pub fn new(address: &Address, group: &str) -> Result<Self> {
        let mut config = client::consumer_config(address, group);
        config.set("enable.partition.eof", "true");
        config.set("auto.offset.reset", "earliest");
        let consumer = client::consumer(&config, address)?;
        Ok(Self {
            consumer: ConsumerHandle::new(consumer, Duration::ZERO),
            address: address.clone(),
            topic: String::new(),
            partition: 0,
            next: 0,
            last_times: (None, None),
        })
    }

    pub fn seek(&mut self, topic: Topic, partition: i32, offset: i64) -> Result<()> {
        self.topic = self.address.topic(topic);
        self.partition = partition;
        self.next = offset;
        let assignment = self.partition_at(offset)?;
        self.consumer.assign(&assignment).map_err(|error| self.explain(error))
    }

    pub fn next_offset(&self) -> i64 {
        self.next
    }

    /// Waits up to `wait` for a record. An error that the client recovers from by itself counts as no record.
    pub fn poll<T>(&mut self, wait: Duration, read: impl FnOnce(&BorrowedMessage) -> T) -> Result<Option<T>> {
        loop {
            match self.consumer.poll(wait) {
                // A record that was fetched before a `seek` has another partition's offset. Taking that as the position
                // would skip records of this partition.
                Some(Ok(message)) if message.partition() != self.partition || message.topic() != self.topic => {
                    tracing::debug!(partition = message.partition(), "dropped a record from before a seek");
                }
                Some(Ok(message)) => {
                    self.next = message.offset() + 1;
                    return Ok(Some(read(&message)));
                }
                Some(Err(error)) if client::is_permanent(&error) => return Err(self.explain(error)),
                // An old end-of-partition notice may stand in the queue before records that are waiting.
                Some(Err(_)) if wait.is_zero() => continue,
                // The last offset is usually a transaction's marker, which the client passes but never delivers.
                Some(Err(KafkaError::PartitionEOF(_))) | None if !wait.is_zero() => {
                    let passed = self.client_position().unwrap_or(0);
                    self.next = self.next.max(passed);
                    return Ok(None);
                }
                _ => return Ok(None),
            }
        }
    }

    /// Gives the records before `end`, and perhaps one more, waiting for transactions that are open below it.
    pub fn read_to(&mut self, end: i64, mut each: impl FnMut(&BorrowedMessage) -> Flow) -> Result<()> {
        let mut furthest = self.next;
        let mut advanced_at = Instant::now();
        while self.next < end {
            if let Some(flow) = self.poll(POLL_WAIT, &mut each)? {
                let wants_more = flow?;
                if !wants_more {
                    break;
                }
            }
            if self.next > furthest {
                furthest = self.next;
                advanced_at = Instant::now();
            } else if advanced_at.elapsed() > self.address.timeout + 2 * TRANSACTION_TIMEOUT {
                return Err(self.explain(format_args!("reading {} stalls at offset {}", self.topic, self.next)));
            }
        }
        Ok(())
    }

    /// Reports progress, for tools that watch lag. No guarantee depends on it, so a failure is ignored.
    pub fn commit(&self, offset: i64) {
        if let Ok(offsets) = self.partition_at(offset) {
            let _ = self.consumer.commit(&offsets, CommitMode::Async);
        }
    }

    /// A list that holds this reader's partition at an offset.
    fn partition_at(&self, offset: i64) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, self.partition, Offset::Offset(offset))
            .map_err(|error| self.explain(error))?;
        Ok(list)
    }

    fn client_position(&self) -> Option<i64> {
        let positions = self.consumer.position().ok()?;
        positions.find_partition(&self.topic, self.partition)?.offset().to_raw()
    }

    fn explain(&self, cause: impl Display) -> Error {
        self.consumer.explain(&self.address, cause)
    }
}
