//! Keeps each partition's tail between requests, so that a request reads only the records that are new since the last.

use super::{
    archive_offset::ArchiveOffset,
    broker::{Broker, Cursor},
    partition_tail::PartitionTail,
    tail::{TailBuilder, partitions_to_read},
    topic::Topic,
};
use crate::domain::{Result, Tenant};
use crate::storage::{archive::Archive, lock, log::Tail};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// How often the archive is asked how far it has come. A tail that begins earlier than it needs to is still right.
const ARCHIVE_CHECK_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct FollowedTails {
    broker: Arc<dyn Broker>,
    archive: Archive,
    /// By partition. A follower is made on first use, and is dropped after an error.
    followers: Vec<Mutex<Option<Follower>>>,
}

struct Follower {
    topic_id: String,
    tail: PartitionTail,
    cursor: Option<Box<dyn Cursor>>,
    archive_checked_at: Instant,
}

impl FollowedTails {
    pub fn new(broker: Arc<dyn Broker>, archive: Archive) -> Self {
        let followers = (0..broker.partition_count()).map(|_| Mutex::default()).collect();
        Self { broker, archive, followers }
    }

    /// The tail as it is now. With `only`, other tenants are left out.
    pub fn open(&self, only: Option<&Tenant>) -> Result<Tail> {
        let topic_id = self.broker.topic_id(Topic::Audit)?;
        let mut builder = TailBuilder::new(self.broker.clone(), self.archive.clone());
        for partition in partitions_to_read(self.broker.partition_count(), only) {
            let mut slot = lock(&self.followers[partition as usize]);
            let follower = self.catch_up(slot.take(), &topic_id, partition)?;
            builder.add(&follower.tail, only);
            *slot = Some(follower);
        }
        Ok(builder.finish())
    }

    /// Reads a partition to its end. It starts again once the archive has moved on, which frees the archived records.
    fn catch_up(&self, kept: Option<Follower>, topic_id: &str, partition: i32) -> Result<Follower> {
        let mut kept = kept.filter(|follower| follower.topic_id == topic_id);
        if let Some(follower) = &mut kept
            && follower.archive_checked_at.elapsed() >= ARCHIVE_CHECK_EVERY
        {
            follower.archive_checked_at = Instant::now();
            let archived = ArchiveOffset::load(&self.archive, topic_id, partition)?;
            if archived.offset != follower.tail.archived.offset {
                kept = None;
            }
        }
        let (first, end) = self.broker.offsets(Topic::Audit, partition)?;
        let mut follower = match kept {
            Some(follower) if first <= follower.tail.end => follower,
            _ => self.start(topic_id, partition, first)?,
        };
        if follower.tail.end < end {
            let cursor = match &mut follower.cursor {
                Some(cursor) => cursor,
                empty => empty.insert(follower.tail.open_cursor(&*self.broker)?),
            };
            follower.tail.read_to(&mut **cursor, end)?;
        }
        Ok(follower)
    }

    fn start(&self, topic_id: &str, partition: i32, first_kept: i64) -> Result<Follower> {
        let archived = ArchiveOffset::load(&self.archive, topic_id, partition)?;
        let tail = PartitionTail::new(&*self.broker, partition, archived, first_kept);
        Ok(Follower { topic_id: topic_id.to_owned(), tail, cursor: None, archive_checked_at: Instant::now() })
    }
}
