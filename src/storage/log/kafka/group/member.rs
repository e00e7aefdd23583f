//! One process's membership of a consumer group.

use crate::domain::{Error, Result};
use crate::storage::{
    lock,
    log::kafka::{
        Address, Kafka, Topic,
        client::{self, ConsumerHandle},
        metadata,
        oversized::{self, UnreadableBatch},
    },
};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::BorrowedMessage,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

/// How long a member may have no partition before `is_stranded` looks into it. This is longer than a rebalance that
/// must wait for a dead member.
const UNASSIGNED_MAX: Duration = Duration::from_secs(15);
const MEMBER_COUNT_TIMEOUT: Duration = Duration::from_secs(2);

/// Bounds on `max.poll.interval.ms`, which is also how long a rebalance waits for a member that is alive but stuck.
const POLL_INTERVAL_MIN: Duration = Duration::from_secs(30);
const POLL_INTERVAL_MAX: Duration = Duration::from_secs(300);

/// Leaving the group hands the partitions over at once, so it is worth a short wait.
const LEAVE_WAIT: Duration = Duration::from_secs(3);

/// How long `assigned_partitions` polls, which lets the client take part in rebalances.
const REBALANCE_WAIT: Duration = Duration::from_millis(50);

pub struct Member {
    consumer: ConsumerHandle,
    kafka: Kafka,
    group: String,
    /// When the member last had a partition, or `is_stranded` last looked into why it has none.
    last_checked: Mutex<Instant>,
    /// Whether a fetch has met a batch that cannot be unpacked since the last call of `unreadable_batches`.
    met_unreadable: AtomicBool,
}

/// The partitions that `Member::pause` stopped.
pub struct Paused(TopicPartitionList);

impl Member {
    /// Joins a stage's group. `topics` is a name or a pattern, and `offset_reset` is Kafka's `auto.offset.reset`.
    pub(super) fn join(kafka: &Kafka, stage: &str, topics: &str, offset_reset: &str) -> Result<Self> {
        let config = member_config(&kafka.address, stage, offset_reset);
        let consumer = client::consumer(&config, &kafka.address)?;
        consumer.subscribe(&[topics]).map_err(|error| consumer.context().explain(&kafka.address, error))?;
        Ok(Self {
            consumer: ConsumerHandle::new(consumer, LEAVE_WAIT),
            kafka: kafka.clone(),
            group: kafka.address.name(stage),
            last_checked: Mutex::new(Instant::now()),
            met_unreadable: AtomicBool::new(false),
        })
    }

    /// Joins the evaluators, which share every requests topic, including those that are made later.
    pub fn of_requests(kafka: &Kafka) -> Result<Self> {
        let escaped_name = kafka.address.topic(Topic::Requests).replace('.', "\\.");
        let pattern = format!("^{escaped_name}(\\..+)?$");
        Self::join(kafka, "evaluator", &pattern, "earliest")
    }

    /// Waits up to `wait` for a record. An error that the client recovers from by itself counts as no record.
    pub fn poll(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        match self.consumer.poll(wait) {
            Some(Ok(message)) => Ok(Some(message)),
            Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::BadCompression) => {
                self.met_unreadable.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Some(Err(error)) if client::is_permanent(&error) => Err(self.explain(error)),
            Some(Err(_)) | None => Ok(None),
        }
    }

    /// Whether `unreadable_batches` has anything to look for.
    pub(crate) fn has_met_unreadable(&self) -> bool {
        self.met_unreadable.load(Ordering::Relaxed)
    }

    /// The batches at which this member's partitions are stuck. The caller must first mark as `done` every record that
    /// `poll` has given.
    pub(crate) fn unreadable_batches(&self) -> Result<Vec<UnreadableBatch>> {
        if !self.met_unreadable.swap(false, Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let positions = self.consumer.position().map_err(|error| self.explain(error))?;
        let commits = self.consumer.committed(self.kafka.address.timeout).map_err(|error| self.explain(error))?;
        let mut batches = Vec::new();
        for position in positions.elements() {
            let topic = position.topic();
            let partition = position.partition();
            let committed = commits.find_partition(topic, partition).map(|commit| commit.offset());
            let next = next_offset(position.offset(), committed);
            if let Some(batch) = oversized::find(&self.kafka.connection, topic, partition, next)? {
                batches.push(batch);
            }
        }
        Ok(batches)
    }

    /// Goes on after a batch that cannot be read.
    pub(crate) fn skip(&self, batch: &UnreadableBatch) -> Result<()> {
        let next = batch.offsets.end;
        self.consumer
            .seek(&batch.topic, batch.partition, Offset::Offset(next), self.kafka.address.timeout)
            .map_err(|error| self.explain(error))?;
        self.done(&BTreeMap::from([((batch.topic.clone(), batch.partition), next)]));
        Ok(())
    }

    /// Whether this member has long had no partition, though there are enough for all. A client that was suspended can
    /// fail to rejoin its group without reporting an error, and then it must be replaced.
    pub fn is_stranded(&self) -> bool {
        let mut last_checked = lock(&self.last_checked);
        if self.consumer.assignment().is_ok_and(|assigned| assigned.count() > 0) {
            *last_checked = Instant::now();
        }
        if last_checked.elapsed() < UNASSIGNED_MAX {
            return false;
        }
        *last_checked = Instant::now();
        match metadata::member_count(&self.kafka.address, &self.group, MEMBER_COUNT_TIMEOUT) {
            Ok(Some(members)) => members <= self.kafka.partitions as usize,
            Ok(None) => false,
            Err(error) => {
                tracing::warn!("this process has no partition, and cannot tell why: {error}");
                false
            }
        }
    }

    /// Marks the records before each offset as done. The offsets are keyed by topic and partition.
    pub fn done(&self, next_offsets: &BTreeMap<(String, i32), i64>) {
        for ((topic, partition), offset) in next_offsets {
            // This fails for a partition that has moved to another member, which then repeats the records.
            let _ = self.store_offset(topic, *partition, *offset);
        }
    }

    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        self.consumer.store_offsets(&offsets)
    }

    /// Stops reading those of a topic's partitions that have given a record, and returns them for `resume`. Pausing any
    /// other partition would drop what the client has fetched of it.
    pub fn pause(&self, topic: &str) -> Paused {
        let positions = self.consumer.position().unwrap_or_default();
        let mut partitions = TopicPartitionList::new();
        for position in positions.elements_for_topic(topic) {
            if matches!(position.offset(), Offset::Offset(1..)) {
                partitions.add_partition(topic, position.partition());
            }
        }
        let _ = self.consumer.pause(&partitions);
        Paused(partitions)
    }

    pub fn resume(&self, paused: &Paused) {
        let Paused(partitions) = paused;
        let _ = self.consumer.resume(partitions);
    }

    /// The partitions that are this member's now. They are paused, since their workers read them with other consumers.
    pub(super) fn assigned_partitions(&self) -> Result<BTreeSet<i32>> {
        self.poll(REBALANCE_WAIT)?;
        let assigned = self.consumer.assignment().unwrap_or_default();
        let _ = self.consumer.pause(&assigned);
        Ok(assigned.elements().iter().map(|element| element.partition()).collect())
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.consumer.explain(&self.kafka.address, error)
    }
}

fn member_config(address: &Address, stage: &str, offset_reset: &str) -> ClientConfig {
    let mut config = client::consumer_config(address, stage);
    config.set("partition.assignment.strategy", "cooperative-sticky");
    config.set("auto.offset.reset", offset_reset);
    // The client commits only the offsets that `Member::done` has stored.
    config.set("enable.auto.commit", "true");
    config.set("auto.commit.interval.ms", "1000");
    let poll_interval = (3 * address.timeout).clamp(POLL_INTERVAL_MIN, POLL_INTERVAL_MAX);
    // The client refuses a poll interval that is shorter than the session's time-out.
    let session_millis = config.get("session.timeout.ms").and_then(|millis| millis.parse().ok()).unwrap_or(0);
    let poll_interval_millis = poll_interval.as_millis().max(session_millis);
    config.set("max.poll.interval.ms", poll_interval_millis.to_string());
    config.set("topic.metadata.refresh.interval.ms", "3000");
    config
}

/// Where a partition is read next: at the client's position, or else at the group's committed offset, or else at 0.
fn next_offset(position: Offset, committed: Option<Offset>) -> i64 {
    if let Offset::Offset(next) = position {
        return next;
    }
    if let Some(Offset::Offset(next)) = committed {
        return next;
    }
    0
}
