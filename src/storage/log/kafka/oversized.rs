//! Finds a batch of requests that the client cannot unpack: one that expands past its limit, or is corrupt.
//!
//! The client fails on such a batch at every fetch, and says only where it starts. A second consumer finds its end by
//! reading from later offsets until the failure is no longer this batch's.

use super::{
    Kafka, client,
    native::{self, Fetched},
};
use crate::domain::{Error, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};
use std::{
    ops::Range,
    time::{Duration, Instant},
};

pub(crate) struct UnreadableBatch {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
}

/// The unreadable batch that comes next from an offset, if a readable record does not come first.
pub(super) fn find(kafka: &Kafka, topic: &str, partition: i32, next: i64) -> Result<Option<UnreadableBatch>> {
    let address = &kafka.address;
    let watermarks = kafka.probe.fetch_watermarks(topic, partition, address.timeout);
    let (first, end) = watermarks.map_err(|error| kafka.probe.context().explain(address, error))?;
    let batch_at = |offset: i64| if offset < end { unreadable_at(kafka, topic, partition, offset) } else { Ok(None) };
    let Some(start) = batch_at(next.max(first))? else { return Ok(None) };
    // Each try unpacks the batch up to the limit, so the steps double until one is past it, and then halve.
    let mut inside = start.max(next);
    let mut step = 1;
    while batch_at(inside + step)? == Some(start) {
        inside += step;
        step *= 2;
    }
    let mut outside = end.min(inside + step);
    while outside - inside > 1 {
        let middle = inside.midpoint(outside);
        if batch_at(middle)? == Some(start) {
            inside = middle;
        } else {
            outside = middle;
        }
    }
    Ok(Some(UnreadableBatch { topic: topic.to_owned(), partition, offsets: start.max(next)..outside }))
}

/// Where the batch starts that a read from this offset fails on; `None` if the read gives a record or the end.
fn unreadable_at(kafka: &Kafka, topic: &str, partition: i32, offset: i64) -> Result<Option<i64>> {
    let address = &kafka.address;
    let consumer = client::consumer(address, "evaluator", |config| _ = config.set("enable.partition.eof", "true"))?;
    let mut place = TopicPartitionList::new();
    let added = place.add_partition_offset(topic, partition, Offset::Offset(offset));
    added.and_then(|()| consumer.assign(&place)).map_err(|error| consumer.context().explain(address, error))?;
    let deadline = Instant::now() + address.timeout;
    let mut fetched = Fetched::Nothing;
    while fetched == Fetched::Nothing && Instant::now() < deadline {
        fetched = native::fetch(consumer.client(), Duration::from_millis(100));
    }
    client::close(Some(consumer), Duration::ZERO);
    match fetched {
        Fetched::Unreadable { batch_start } => Ok(Some(batch_start)),
        Fetched::RecordOrEnd => Ok(None),
        Fetched::Nothing => Err(Error::failed(format!("reading {topic} stalls at offset {offset}"))),
    }
}
