//! Says exactly where a request came from, so that the chainer can tell when an evaluator sends it twice.

use crate::domain::{Error, Result, message::SourceOffset};
use crate::storage::log::kafka::Kafka;
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// How long a topic's id is trusted. A topic that is made again gets a new id, and its offsets start over.
const TOPIC_ID_AGE_MAX: Duration = Duration::from_secs(30);

/// The ids of the requests topics that have been read.
pub(super) struct Sources<'a> {
    kafka: &'a Kafka,
    by_name: BTreeMap<String, KnownTopic>,
}

struct KnownTopic {
    id: String,
    checked_at: Instant,
    /// The last offset that was read, by partition.
    last_offsets: BTreeMap<i32, i64>,
}

impl KnownTopic {
    /// Whether the id can be trusted for this record. An offset that does not rise may mean that the topic is new.
    fn is_current(&self, partition: i32, offset: i64) -> bool {
        self.checked_at.elapsed() < TOPIC_ID_AGE_MAX
            && self.last_offsets.get(&partition).is_some_and(|last| *last < offset)
    }
}

impl<'a> Sources<'a> {
    pub fn new(kafka: &'a Kafka) -> Self {
        Self { kafka, by_name: BTreeMap::new() }
    }

    /// The source of the record that was just read at this offset.
    pub fn source_offset(&mut self, topic: &str, partition: i32, offset: i64) -> Result<SourceOffset> {
        let is_current = self.by_name.get(topic).is_some_and(|known| known.is_current(partition, offset));
        if !is_current {
            self.fetch_id(topic)?;
        }
        let known = self.by_name.get_mut(topic).expect("it was just put there");
        known.last_offsets.insert(partition, offset);
        Ok(SourceOffset { topic: topic.to_owned(), topic_id: known.id.clone(), partition, offset })
    }

    fn fetch_id(&mut self, topic: &str) -> Result<()> {
        let id = self.kafka.topic_id(topic)?;
        // The chainer tells a repeat by topic id and offset. With all ids zero, it would drop other topics' requests.
        if id.bytes().all(|digit| digit == b'0') {
            return Err(Error::failed(format!(
                "the cluster gives {topic} no id; use brokers that have topic ids, such as Kafka 2.8 or later"
            )));
        }
        let previous = self.by_name.remove(topic);
        let last_offsets = previous.map(|known| known.last_offsets).unwrap_or_default();
        self.by_name.insert(topic.to_owned(), KnownTopic { id, checked_at: Instant::now(), last_offsets });
        Ok(())
    }
}
