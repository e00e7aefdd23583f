//! Moves records from requests to decisions to audit, unread, asking of the broker what the gate's two stages ask.
//!
//! It saves the positions from which a successor would go on, but has no code to start from them.

use crate::clients::{Cluster, take_batch};
use crate::{Result, or_exit};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    message::{Header, Headers, OwnedHeaders},
    producer::BaseRecord,
};
use std::collections::BTreeMap;

const FORWARD_RECORDS_MAX: usize = 2000;
const COMMIT_RECORDS_MAX: usize = 5000;
const UNTIL_DRAINED: (&str, &str) = ("linger.ms", "500");

/// At least once, and in order: an offset is stored only when all before it are durable.
pub fn forward(cluster: &Cluster) -> Result<()> {
    let (requests, decisions) = (cluster.name("requests"), cluster.name("decisions"));
    let consumer =
        cluster.consumer("forward", &[("enable.auto.commit", "true"), ("auto.commit.interval.ms", "1000")])?;
    consumer.subscribe(&[&requests])?;
    let writer = cluster.writer(&[("enable.gapless.guarantee", "true"), ("message.timeout.ms", "0"), UNTIL_DRAINED])?;
    loop {
        let mut done = BTreeMap::new();
        take_batch(&consumer, FORWARD_RECORDS_MAX, |message| {
            let tenant = message.key().unwrap_or_default().split(|byte| *byte == b'/').next().unwrap_or_default();
            let place = [i64::from(message.partition()), message.offset()].map(i64::to_be_bytes);
            let origin = OwnedHeaders::new().insert(Header { key: "origin", value: Some(place.as_flattened()) });
            done.insert(message.partition(), message.offset() + 1);
            writer.send(
                BaseRecord::to(&decisions).key(tenant).payload(message.payload().unwrap_or_default()).headers(origin),
            )
        })?;
        writer.drain();
        for (partition, next) in done {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&requests, partition, Offset::Offset(next))?;
            consumer.store_offsets(&list)?;
        }
    }
}

/// Exactly once: a worker for each partition drops repeats, and commits the records with its position.
pub fn commit(cluster: &Cluster) -> Result<()> {
    let partitions = cluster.ends(&cluster.name("decisions"))?.count() as i32;
    std::thread::scope(|scope| {
        for partition in 0..partitions {
            scope.spawn(move || or_exit(commit_partition(cluster, partition)));
        }
    });
    Ok(())
}

fn commit_partition(cluster: &Cluster, partition: i32) -> Result<()> {
    let [decisions, audit, state] = ["decisions", "audit", "state"].map(|name| cluster.name(name));
    let name = cluster.name(&format!("commit.{partition}"));
    let writer = cluster.writer(&[("transactional.id", &name), ("transaction.timeout.ms", "15000"), UNTIL_DRAINED])?;
    writer.fence()?;
    let (consumer, mut start) = (cluster.consumer("commit", &[])?, TopicPartitionList::new());
    start.add_partition_offset(&decisions, partition, Offset::Beginning)?;
    consumer.assign(&start)?;
    let mut sources = BTreeMap::<i64, i64>::new();
    loop {
        let mut next = None;
        take_batch(&consumer, COMMIT_RECORDS_MAX, |message| {
            if next.replace(message.offset() + 1).is_none() {
                writer.begin()?;
            }
            let origin = message.headers().and_then(|headers| headers.get(0).value).unwrap_or_default();
            let ([source, offset], _) = origin.as_chunks() else { return Err("a record has no origin".into()) };
            let (last, offset) =
                (sources.entry(i64::from_be_bytes(*source)).or_insert(-1), i64::from_be_bytes(*offset));
            if offset <= *last {
                return Ok(());
            }
            *last = offset;
            let payload = message.payload().unwrap_or_default();
            writer.send(BaseRecord::to(&audit).partition(partition).key(origin).payload(payload))
        })?;
        if let Some(next) = next {
            let position = serde_json::to_vec(&(next, &sources))?;
            writer.send(BaseRecord::to(&state).partition(partition).key(&b"position"[..]).payload(&position[..]))?;
            writer.commit()?;
        }
    }
}
