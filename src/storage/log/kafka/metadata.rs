//! Asks the cluster about its topics and groups.

use super::{
    Address,
    client::{self, Context},
    native,
};
use crate::domain::{Error, Result};
use rdkafka::{
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
    metadata::Metadata,
};
use std::time::Duration;

/// The longest that the two tries of `fetch` may take together.
const FETCH_TIMEOUT_MAX: Duration = Duration::from_secs(8);
/// How often `fetch` polls for the reason of a failure.
const ERROR_POLLS: usize = 20;
const CLOSE_WAIT: Duration = Duration::from_secs(1);

pub(super) enum TopicLookup {
    Found {
        partitions: i32,
    },
    Missing,
    /// This account may not see the topic.
    Forbidden(Error),
}

/// The metadata of one topic, or of all.
pub(super) fn fetch(probe: &BaseConsumer<Context>, address: &Address, topic: Option<&str>) -> Result<Metadata> {
    let timeout = address.timeout.min(FETCH_TIMEOUT_MAX) / 2;
    if let Ok(metadata) = probe.fetch_metadata(topic, timeout) {
        return Ok(metadata);
    }
    // The first request may have gone to a broker that has just died.
    let error = match probe.fetch_metadata(topic, timeout) {
        Ok(metadata) => return Ok(metadata),
        Err(error) => error,
    };
    // The reason, such as a refused connection or password, reaches the context only when the client is polled.
    for _ in 0..ERROR_POLLS {
        let _ = probe.poll(Duration::ZERO);
    }
    Err(probe.context().explain(address, error))
}

pub(super) fn find_topic(probe: &BaseConsumer<Context>, address: &Address, topic: &str) -> Result<TopicLookup> {
    let metadata = fetch(probe, address, Some(topic))?;
    let Some(found) = metadata.topics().first() else { return Ok(TopicLookup::Missing) };
    if let Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed) = found.error().map(RDKafkaErrorCode::from) {
        let error = probe.context().explain(address, format_args!("{topic}: {code}"));
        return Ok(TopicLookup::Forbidden(error));
    }
    match found.partitions().len() {
        0 => Ok(TopicLookup::Missing),
        count => Ok(TopicLookup::Found { partitions: count as i32 }),
    }
}

/// A topic's number of partitions, or `None` if there is no such topic.
pub(super) fn partition_count(probe: &BaseConsumer<Context>, address: &Address, topic: &str) -> Result<Option<i32>> {
    match find_topic(probe, address, topic)? {
        TopicLookup::Found { partitions } => Ok(Some(partitions)),
        TopicLookup::Missing => Ok(None),
        TopicLookup::Forbidden(error) => Err(error),
    }
}

/// The error for a topic whose partition count is not the one that the chains were written with.
pub(super) fn wrong_partition_count(topic: &str, found: i32, wanted: i32) -> Error {
    let cause = format!(
        "{topic} has {found} partitions, but the chains are laid out over {wanted}, and another count would fork them"
    );
    let steps = "stop the stages, run `precedent archive`, run `precedent topics create` with a new --topic-prefix, \
                 and start the stages with that prefix; they rebuild their state from the archive";
    Error::failed(cause).with_hint_after(". To change it: ", steps)
}

/// How many members a group has, or `None` if this account may not know. Each call uses a client of its own, since
/// librdkafka aborts the process if the group's coordinator comes back after a request to it has timed out.
pub(super) fn member_count(address: &Address, group: &str, timeout: Duration) -> Result<Option<usize>> {
    let probe = client::probe(address)?;
    let count = native::member_count(probe.client(), group, timeout);
    client::close(probe, CLOSE_WAIT);
    count
}
