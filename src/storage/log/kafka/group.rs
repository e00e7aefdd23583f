//! Consumer groups: sharing partitions among the processes of a stage.

pub use crate::compat::types::storage_log_kafka_group::*;

use super::{
    Address, Kafka, Topic,
    client::{self, Context},
    native,
    oversized::{self, UnreadableBatch},
};
use crate::domain::Result;
use crate::storage::{Shutdown, lock, threads};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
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

/// Longer than a rebalance takes that must wait for a dead member.
const IDLE_MAX: Duration = Duration::from_secs(15);

/// How many members a group has; `None` if this account may not know. Each question gets a client of its own, since
/// librdkafka aborts the process if the coordinator comes back after a question to it has timed out.
pub(super) fn members(address: &Address, group: &str, timeout: Duration) -> Result<Option<usize>> {
    let probe = client::probe(address)?;
    let members = native::members(probe.client(), group, timeout);
    client::close(Some(probe), Duration::from_secs(1));
    members
}

pub struct Member {
    consumer: Option<BaseConsumer<Context>>,
    kafka: Kafka,
    group: String,
    /// When it last had a share, or a reason to have none.
    content: Mutex<Instant>,
    /// Whether a fetch has met a batch that cannot be unpacked since this was last asked.
    met_unreadable: AtomicBool,
}

pub struct Paused(TopicPartitionList);

impl Member {
    fn join(kafka: &Kafka, stage: &str, topics: &str, start: &str) -> Result<Self> {
        let consumer = client::consumer(&kafka.address, stage, |config| {
            config.set("partition.assignment.strategy", "cooperative-sticky").set("auto.offset.reset", start);
            // Only offsets that were stored by hand are committed.
            config.set("enable.auto.commit", "true").set("auto.commit.interval.ms", "1000");
            // It is also how long a rebalance waits for a member that is alive but stuck.
            let patience = (3 * kafka.address.timeout).clamp(Duration::from_secs(30), Duration::from_secs(300));
            // The client refuses one that is shorter than the session.
            let session = config.get("session.timeout.ms").and_then(|millis| millis.parse().ok()).unwrap_or(0);
            config.set("max.poll.interval.ms", patience.as_millis().max(session).to_string());
            config.set("topic.metadata.refresh.interval.ms", "3000");
        })?;
        consumer.subscribe(&[topics]).map_err(|error| consumer.context().explain(&kafka.address, error))?;
        Ok(Self {
            consumer: Some(consumer),
            kafka: kafka.clone(),
            group: kafka.address.name(stage),
            content: Instant::now().into(),
            met_unreadable: AtomicBool::new(false),
        })
    }

    /// Takes a share of every requests topic, those made later too.
    pub fn of_requests(kafka: &Kafka) -> Result<Self> {
        let pattern = format!("^{}(\\..+)?$", kafka.address.topic(Topic::Requests).replace('.', "\\."));
        Self::join(kafka, "evaluator", &pattern, "earliest")
    }

    fn consumer(&self) -> &BaseConsumer<Context> {
        self.consumer.as_ref().expect("it is taken only on drop")
    }

    pub fn poll(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        match self.consumer().poll(wait) {
            Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::BadCompression) => {
                self.met_unreadable.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Some(Err(error)) if client::is_lasting(&error) => {
                Err(self.consumer().context().explain(&self.kafka.address, error))
            }
            polled => Ok(polled.and_then(Result::ok)),
        }
    }

    /// The batches at which this member's partitions are stuck. All that `poll` gave must be marked as `done`.
    pub(crate) fn unreadable_batches(&self) -> Result<Vec<UnreadableBatch>> {
        if !self.met_unreadable.swap(false, Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let address = &self.kafka.address;
        let explain = |error| self.consumer().context().explain(address, error);
        let positions = self.consumer().position().map_err(explain)?;
        let committed = self.consumer().committed(address.timeout).map_err(explain)?;
        let mut batches = Vec::new();
        for position in positions.elements() {
            let (topic, partition) = (position.topic(), position.partition());
            let committed = committed.find_partition(topic, partition).map(|element| element.offset());
            let next = match (position.offset(), committed) {
                (Offset::Offset(next), _) | (_, Some(Offset::Offset(next))) => next,
                _ => 0,
            };
            batches.extend(oversized::find(&self.kafka, topic, partition, next)?);
        }
        Ok(batches)
    }

    /// Goes on after a batch that cannot be read.
    pub(crate) fn skip(&self, batch: &UnreadableBatch) -> Result<()> {
        let address = &self.kafka.address;
        let sought =
            self.consumer().seek(&batch.topic, batch.partition, Offset::Offset(batch.offsets.end), address.timeout);
        sought.map_err(|error| self.consumer().context().explain(address, error))?;
        self.done(&[((batch.topic.clone(), batch.partition), batch.offsets.end)].into());
        Ok(())
    }

    /// Whether it has long had no share though there are enough for all. A client that was suspended can lose its
    /// way back into the group, and says nothing; only a new one mends that.
    pub fn is_stranded(&self) -> bool {
        let mut content = lock(&self.content);
        if self.consumer().assignment().is_ok_and(|assigned| assigned.count() > 0) {
            *content = Instant::now();
        }
        if content.elapsed() < IDLE_MAX {
            return false;
        }
        *content = Instant::now();
        let members = members(&self.kafka.address, &self.group, Duration::from_secs(2));
        members.is_ok_and(|members| members.is_some_and(|members| members <= self.kafka.partitions as usize))
    }

    /// Marks offsets as done. One of a partition that has moved is dropped, and its records are repeated.
    pub fn done(&self, next_offsets: &BTreeMap<(String, i32), i64>) {
        for ((topic, partition), offset) in next_offsets {
            let mut list = TopicPartitionList::new();
            drop(
                list.add_partition_offset(topic, *partition, Offset::Offset(*offset))
                    .and_then(|()| self.consumer().store_offsets(&list)),
            );
        }
    }

    /// Stops reading a topic's partitions that have given a record, and gives them for `resume`. Pausing another
    /// would drop what the client has fetched of it.
    pub fn pause(&self, topic: &str) -> Paused {
        let mut list = TopicPartitionList::new();
        for element in self.consumer().position().unwrap_or_default().elements_for_topic(topic) {
            if matches!(element.offset(), Offset::Offset(1..)) {
                list.add_partition(topic, element.partition());
            }
        }
        drop(self.consumer().pause(&list));
        Paused(list)
    }

    pub fn resume(&self, paused: &Paused) {
        drop(self.consumer().resume(&paused.0));
    }

    /// The partitions that are this member's now. They are paused, since their workers read them.
    fn share(&self) -> Result<BTreeSet<i32>> {
        self.poll(Duration::from_millis(50))?;
        let assigned = self.consumer().assignment().unwrap_or_default();
        drop(self.consumer().pause(&assigned));
        Ok(assigned.elements().iter().map(|element| element.partition()).collect())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Leaving the group hands the partitions over at once, so it is worth a short wait.
        client::close(self.consumer.take(), Duration::from_secs(3));
    }
}

/// Runs a worker for each partition that falls to this process. The group only spreads the work: a worker that
/// outlives its turn must be harmless by itself.
pub fn for_own_partitions(
    kafka: &Kafka,
    stage: &str,
    topic: Topic,
    shutdown: &Shutdown,
    work: impl Fn(i32, &Shutdown) -> Result<()> + Sync,
) -> Result<()> {
    let join = || Member::join(kafka, stage, &kafka.address.topic(topic), "latest");
    let mut member = join()?;
    std::thread::scope(|scope| {
        let _guard = threads::PanicGuard;
        let mut workers: BTreeMap<i32, Shutdown> = BTreeMap::new();
        loop {
            if member.is_stranded() {
                tracing::warn!(stage, "joining the group anew, since no partition has come");
                member = join().unwrap_or(member);
            }
            // A partition whose worker has died must go to another process.
            let share = match threads::check_alive() {
                Err(error) => Err(error),
                Ok(()) if shutdown.requested() => Ok(BTreeSet::new()),
                Ok(()) => member.share(),
            };
            let mine = share.clone().unwrap_or_default();
            workers.extract_if(.., |partition, _| !mine.contains(partition)).for_each(|(_, worker)| worker.request());
            if share.is_err() || (shutdown.requested() && workers.is_empty()) {
                return share.map(drop);
            }
            for partition in mine {
                workers.entry(partition).or_insert_with(|| {
                    let (shutdown, work) = (Shutdown::default(), &work);
                    let own = shutdown.clone();
                    tracing::info!(stage, partition, "taking over");
                    threads::spawn_in(scope, &format!("{stage}-{partition}"), move || {
                        threads::keep_running(&format!("the {stage} of partition {partition}"), &own, || {
                            work(partition, &own)
                        })
                    });
                    shutdown
                });
            }
        }
    })
}
