//! Finds a batch of requests that the client cannot unpack: one that expands past its limit, or is corrupt.
//!
//! The client fails on such a batch at every fetch, and says only where it starts. A second consumer finds its end by
//! reading from later offsets until the failure is no longer this batch's.

use super::{
    client,
    connection::Connection,
    native::{self, Fetched},
};
use crate::domain::{Error, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};
use std::{
    ops::Range,
    time::{Duration, Instant},
};

const POLL_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct UnreadableBatch {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
}

/// The unreadable batch that comes next from the offset `next`, unless a readable record comes first.
pub(super) fn find(connection: &Connection, topic: &str, partition: i32, next: i64) -> Result<Option<UnreadableBatch>> {
    let address = &connection.address;
    let watermarks = connection.probe.fetch_watermarks(topic, partition, address.timeout);
    let (first, end) = watermarks.map_err(|error| connection.probe.context().explain(address, error))?;
    let search = Search { connection, topic, partition, end };
    let Some(batch_start) = search.unreadable_batch_at(next.max(first))? else { return Ok(None) };
    let start = batch_start.max(next);
    let batch_end = search.end_of_batch(batch_start, start)?;
    Ok(Some(UnreadableBatch { topic: topic.to_owned(), partition, offsets: start..batch_end }))
}

struct Search<'a> {
    connection: &'a Connection,
    topic: &'a str,
    partition: i32,
    /// The partition's high watermark.
    end: i64,
}

impl Search<'_> {
    /// The first offset after a batch, given an offset `inside` it. Each try unpacks the batch up to the client's
    /// limit, so tries are kept few: the step doubles until it is past the batch, and a binary search follows.
    fn end_of_batch(&self, batch_start: i64, mut inside: i64) -> Result<i64> {
        let mut step = 1;
        while self.unreadable_batch_at(inside + step)? == Some(batch_start) {
            inside += step;
            step *= 2;
        }
        let mut outside = self.end.min(inside + step);
        while outside - inside > 1 {
            let middle = inside.midpoint(outside);
            if self.unreadable_batch_at(middle)? == Some(batch_start) {
                inside = middle;
            } else {
                outside = middle;
            }
        }
        Ok(outside)
    }

    /// The start of the batch that a read from this offset fails on, or `None` if the read gives a record or the end.
    fn unreadable_batch_at(&self, offset: i64) -> Result<Option<i64>> {
        if offset >= self.end {
            return Ok(None);
        }
        match self.fetch_at(offset)? {
            Fetched::Unreadable { batch_start } => Ok(Some(batch_start)),
            Fetched::RecordOrEnd => Ok(None),
            Fetched::Nothing => Err(Error::failed(format!("reading {} stalls at offset {offset}", self.topic))),
        }
    }

    /// Reads from an offset with a new consumer, until it fetches something or the time-out passes.
    fn fetch_at(&self, offset: i64) -> Result<Fetched> {
        let address = &self.connection.address;
        let mut config = client::consumer_config(address, "evaluator");
        config.set("enable.partition.eof", "true");
        let consumer = client::consumer(&config, address)?;
        let explain = |error| consumer.context().explain(address, error);
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(self.topic, self.partition, Offset::Offset(offset)).map_err(explain)?;
        consumer.assign(&assignment).map_err(explain)?;

        let deadline = Instant::now() + address.timeout;
        let mut fetched = Fetched::Nothing;
        while fetched == Fetched::Nothing && Instant::now() < deadline {
            fetched = native::fetch(consumer.client(), POLL_WAIT);
        }
        client::close(consumer, Duration::ZERO);
        Ok(fetched)
    }
}
