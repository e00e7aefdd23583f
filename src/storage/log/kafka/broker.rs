//! What the chainer, the archiver and readers of the tail ask of a cluster, as traits. `broker_impl` implements them
//! for Kafka, and the simulation implements them in memory.

use super::{Address, topic::Topic};
use crate::domain::{Result, Tenant, time::Time};
use crate::storage::{pool::Pool, trail::Flow};
use std::{
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

const BACKGROUND_WAIT: Duration = Duration::from_millis(5);
/// The most backfills that one process runs at once. Each other parked tenant has one that waits its turn.
const BACKGROUND_THREADS_MAX: usize = 8;

static BACKGROUND: LazyLock<Pool> = LazyLock::new(|| Pool::new("backfill", BACKGROUND_THREADS_MAX));

/// A committed record.
pub struct Entry<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    pub payload: Option<&'a [u8]>,
}

/// A cluster.
pub trait Broker: Send + Sync {
    fn address(&self) -> &Address;

    fn partition_count(&self) -> i32;

    /// The first offset that is kept, and the one after the last that was written.
    fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)>;

    /// The id that tells a topic from an earlier one of the same name.
    fn topic_id(&self, topic: Topic) -> Result<String>;

    /// Like `topic_id`, but gives `None` rather than keep the caller waiting.
    fn topic_id_at_once(&self, topic: Topic) -> Option<String> {
        self.topic_id(topic).ok()
    }

    /// A reader of one partition. It starts at `offset`, or at the first offset that is still kept if that is later.
    fn cursor(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Box<dyn Cursor>>;

    /// A producer that fences any earlier one of this name, and settles that producer's open transaction.
    fn transactional(&self, name: &str) -> Result<Box<dyn Producer>>;

    /// Makes an answers topic if it is missing. The outer error is a failure to reach the cluster, and the inner
    /// error is the reason why the topic cannot be made or used.
    fn provide_answers(&self, topic: &str) -> Result<Result<()>>;

    /// Finds or makes the topic for this tenant's notices. With `None`, no notice is sent.
    fn notices_topic(&self, _tenant: &Tenant) -> Result<Option<String>> {
        Ok(None)
    }

    /// Runs slow work in the background, once a thread is free. Work that cannot be started is dropped.
    fn background(&self, work: Box<dyn FnOnce() + Send>) {
        if let Err(error) = BACKGROUND.run_in_turn(work) {
            tracing::warn!("work in the background is dropped: {error}");
        }
    }

    /// Pauses briefly, to let work in the background advance.
    fn wait(&self) {
        thread::sleep(BACKGROUND_WAIT);
    }
}

/// Reads the committed records of one partition.
pub trait Cursor: Send {
    /// Moves to an offset, which the caller knows to be still kept.
    fn seek(&mut self, topic: Topic, partition: i32, offset: i64) -> Result<()>;

    fn next_offset(&self) -> i64;

    /// Gives `take` the next record, if one comes within `wait`.
    fn next(&mut self, wait: Duration, take: &mut dyn FnMut(Entry)) -> Result<()>;

    /// When the broker took the record that `next` gave last, and when its writer says that it sent it.
    fn times(&self) -> (Option<Time>, Option<Time>) {
        (None, None)
    }

    /// Gives the records before `end`, and perhaps one more, waiting for transactions that are open below it.
    fn read_to(&mut self, end: i64, each: &mut dyn FnMut(Entry) -> Flow) -> Result<()>;

    /// Reports progress, for tools that watch lag. No guarantee depends on it.
    fn report(&self, offset: i64);
}

pub type Headers<'a> = &'a [(&'a str, &'a [u8])];

/// Writes records in transactions.
pub trait Producer: Send + Sync {
    /// Queues a record. With no partition, the key chooses one. A record with no value deletes its key.
    fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: &str,
        value: Option<&[u8]>,
        headers: Headers,
    ) -> Result<()>;

    /// Commits all that `write` sends, or none of it. After an error the commit may still have landed, and this
    /// producer must not be used again.
    fn transact(&self, write: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// As `transact`, but it may return before the commit has ended. Nothing more may be sent until it has.
    fn start_commit(self: Arc<Self>, write: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Commit>> {
        self.transact(write)?;
        Ok(Box::new(Landed))
    }
}

/// A transaction whose commit is under way.
pub trait Commit: Send {
    /// Whether `wait` would return at once.
    fn has_ended(&mut self) -> bool;

    /// After an error the commit may still have landed.
    fn wait(self: Box<Self>) -> Result<()>;
}

struct Landed;

impl Commit for Landed {
    fn has_ended(&mut self) -> bool {
        true
    }

    fn wait(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
