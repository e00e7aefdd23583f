//! Implements the traits of `broker` for a real cluster.

use super::{
    Address,
    admin::DEFAULT_REPLICAS,
    broker::{Broker, Commit, Cursor, Entry, Headers, Producer},
    handle::Kafka,
    metadata::{self, TopicLookup},
    native,
    reader::Reader,
    submit::SENT_AT,
    topic::{NOTICES, Topic},
    writer::Writer,
};
use crate::domain::{Result, Tenant, time::Time};
use crate::storage::threads;
use crate::storage::trail::Flow;
use rdkafka::{Message, Timestamp, consumer::Consumer, message::BorrowedMessage};
use std::time::Duration;
use std::{panic::resume_unwind, sync::Arc, thread::JoinHandle};

/// How long `topic_id_at_once` waits for the cluster.
const AT_ONCE_TIMEOUT: Duration = Duration::from_millis(250);

impl Broker for Kafka {
    fn address(&self) -> &Address {
        &self.address
    }

    fn partition_count(&self) -> i32 {
        self.partitions
    }

    fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        Kafka::offsets(self, topic, partition)
    }

    fn topic_id(&self, topic: Topic) -> Result<String> {
        Kafka::topic_id(self, &self.address.topic(topic))
    }

    fn topic_id_at_once(&self, topic: Topic) -> Option<String> {
        let name = self.address.topic(topic);
        native::topic_id(self.connection.probe.client(), &name, AT_ONCE_TIMEOUT).ok()
    }

    fn cursor(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Box<dyn Cursor>> {
        let reader = self.reader(group, topic, partition, offset)?;
        Ok(Box::new(reader))
    }

    fn transactional(&self, name: &str) -> Result<Box<dyn Producer>> {
        let writer = Writer::transactional(&self.address, name)?;
        Ok(Box::new(writer))
    }

    /// A tenant that may have a requests topic of its own never gets the shared topic, which other tenants read.
    fn notices_topic(&self, tenant: &Tenant) -> Result<Option<String>> {
        let own_requests = format!("{}.{tenant}", self.address.topic(Topic::Requests));
        let lookup = metadata::find_topic(&self.connection.probe, &self.address, &own_requests)?;
        let shared = self.address.name(NOTICES);
        let topic = if matches!(lookup, TopicLookup::Missing) { shared } else { format!("{shared}.{tenant}") };
        if let Err(error) = self.provide_answers(&topic)? {
            tracing::error!("votes of {tenant} are recorded, but no notices of them are sent: {error}");
            return Ok(None);
        }
        Ok(Some(topic))
    }

    fn provide_answers(&self, topic: &str) -> Result<Result<()>> {
        let provided = match metadata::find_topic(&self.connection.probe, &self.address, topic)? {
            TopicLookup::Found { .. } => Ok(()),
            TopicLookup::Forbidden(error) => Err(error),
            TopicLookup::Missing => create_answers_topic(&self.address, topic),
        };
        Ok(provided)
    }
}

fn create_answers_topic(address: &Address, topic: &str) -> Result<()> {
    let partitions = 1;
    address.create(&[(topic.to_owned(), Topic::Answers)], partitions, DEFAULT_REPLICAS)?;
    Ok(())
}

fn entry<'a>(message: &'a BorrowedMessage) -> Entry<'a> {
    Entry { offset: message.offset(), key: message.key().unwrap_or_default(), payload: message.payload() }
}

/// When the broker took the record, by its own clock.
fn appended_at(message: &BorrowedMessage) -> Option<Time> {
    match message.timestamp() {
        Timestamp::LogAppendTime(millis) => Some(Time(millis)),
        // Any other kind of timestamp comes from the writer's clock.
        _ => None,
    }
}

/// When the record was sent, by its writer's clock.
fn sent_at(message: &BorrowedMessage) -> Option<Time> {
    let bytes = native::header(message, SENT_AT)?;
    let millis = i64::from_be_bytes(bytes.try_into().ok()?);
    Some(Time(millis))
}

impl Cursor for Reader {
    fn seek(&mut self, topic: Topic, partition: i32, offset: i64) -> Result<()> {
        Reader::seek(self, topic, partition, offset)
    }

    fn next_offset(&self) -> i64 {
        Reader::next_offset(self)
    }

    fn next(&mut self, wait: Duration, take: &mut dyn FnMut(Entry)) -> Result<()> {
        let times = self.poll(wait, |message| {
            take(entry(message));
            (appended_at(message), sent_at(message))
        })?;
        self.last_times = times.unwrap_or_default();
        Ok(())
    }

    fn times(&self) -> (Option<Time>, Option<Time>) {
        self.last_times
    }

    fn read_to(&mut self, end: i64, each: &mut dyn FnMut(Entry) -> Flow) -> Result<()> {
        Reader::read_to(self, end, |message| each(entry(message)))
    }

    fn report(&self, offset: i64) {
        self.commit(offset);
    }
}

impl Producer for Writer {
    fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: &str,
        value: Option<&[u8]>,
        headers: Headers,
    ) -> Result<()> {
        Writer::send(self, topic, partition, key, value, headers)
    }

    fn transact(&self, write: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        Writer::transact(self, write)
    }

    fn start_commit(self: Arc<Self>, write: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Commit>> {
        self.begin()?;
        write()?;
        Ok(Box::new(CommitThread(threads::spawn("commit", move || self.commit()))))
    }
}

struct CommitThread(JoinHandle<Result<()>>);

impl Commit for CommitThread {
    fn has_ended(&mut self) -> bool {
        self.0.is_finished()
    }

    fn wait(self: Box<Self>) -> Result<()> {
        self.0.join().unwrap_or_else(|cause| resume_unwind(cause))
    }
}
