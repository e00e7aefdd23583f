//! What the chainer, the archiver and readers of the tail ask of a cluster. The simulation puts another behind it.

use super::{Address, Kafka, Reader, Topic, Writer, native, submit::SENT_AT, topics};
use crate::domain::{Result, time::Time};
use crate::storage::trail::Flow;
use rdkafka::{Message, Timestamp, consumer::Consumer, message::BorrowedMessage};
use std::time::Duration;

/// A committed record.
pub struct Entry<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    pub payload: Option<&'a [u8]>,
}

pub trait Broker: Send + Sync {
    fn address(&self) -> &Address;

    fn partition_count(&self) -> i32;

    /// The first offset that is kept, and the one after the last that was written.
    fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)>;

    /// Tells a topic from an earlier one of the same name.
    fn topic_id(&self, topic: Topic) -> Result<String>;

    /// `topic_id`, if the cluster answers without holding the caller up.
    fn topic_id_at_once(&self, topic: Topic) -> Option<String> {
        self.topic_id(topic).ok()
    }

    /// A reader of one partition, from an offset or the first that is still kept.
    fn cursor(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Box<dyn Cursor>>;

    /// Fences whoever had this name, and settles their open transaction.
    fn transactional(&self, name: &str) -> Result<Box<dyn Producer>>;

    /// Makes an answers topic if it is missing. An `Err` inside is why it cannot be made.
    fn provide_answers(&self, topic: &str) -> Result<Result<()>>;

    /// Runs slow work beside the caller's.
    fn background(&self, work: Box<dyn FnOnce() + Send>) {
        std::thread::spawn(work);
    }

    /// Gives that work a moment.
    fn wait(&self) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub trait Cursor: Send {
    /// Moves to a place that is known to be kept.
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

    /// Reports progress, for those who watch lag. No promise rests on it.
    fn report(&self, offset: i64);
}

pub type Headers<'a> = &'a [(&'a str, &'a [u8])];

pub trait Producer: Send + Sync {
    /// Queues a record. With no partition, the key chooses one; with no value, it deletes the key.
    fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: &str,
        value: Option<&[u8]>,
        headers: Headers,
    ) -> Result<()>;

    /// Commits all that `write` sends, or none. After an error the commit may have landed, and this producer is spent.
    fn transact(&self, write: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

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
        native::topic_id(self.probe.client(), &self.address.topic(topic), Duration::from_millis(250)).ok()
    }

    fn cursor(&self, group: &str, topic: Topic, partition: i32, offset: i64) -> Result<Box<dyn Cursor>> {
        Ok(Box::new(self.reader(group, topic, partition, offset)?))
    }

    fn transactional(&self, name: &str) -> Result<Box<dyn Producer>> {
        Ok(Box::new(Writer::transactional(&self.address, name)?))
    }

    fn provide_answers(&self, topic: &str) -> Result<Result<()>> {
        Ok(match topics::find(&self.probe, &self.address, topic)? {
            Ok(None) => self.address.create(&[(topic.to_owned(), Topic::Answers)], 1, -1).map(drop),
            found => found.map(drop),
        })
    }
}

fn entry<'a>(message: &'a BorrowedMessage) -> Entry<'a> {
    Entry { offset: message.offset(), key: message.key().unwrap_or_default(), payload: message.payload() }
}

fn times_of(message: &BorrowedMessage) -> (Option<Time>, Option<Time>) {
    // Any other kind of timestamp comes from the writer's own clock.
    let appended = match message.timestamp() {
        Timestamp::LogAppendTime(millis) => Some(Time(millis)),
        _ => None,
    };
    let sent = native::header(message, SENT_AT).and_then(|bytes| bytes.try_into().ok());
    (appended, sent.map(|bytes| Time(i64::from_be_bytes(bytes))))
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
            times_of(message)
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
}
