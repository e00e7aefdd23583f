//! What the safe client lacks. This is the only unsafe code in the crate.
#![allow(unsafe_code)]

use crate::domain::{Context, Error, Result};
use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR as FINE},
    client::Client,
    message::BorrowedMessage,
    producer::{Producer, ProducerContext, ThreadedProducer},
};
use std::{
    ffi::{CStr, CString},
    ptr,
    time::Duration,
};

/// The last header of this name. The safe client panics on a key that is not UTF-8, which any producer can send.
pub fn header<'a>(message: &'a BorrowedMessage, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the message owns its headers and their values, and outlives the slice.
    unsafe {
        let found = rd::rd_kafka_message_headers(message.ptr(), &mut headers) == FINE
            && rd::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) == FINE;
        (found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
    }
}

/// Sends what is queued at once, and gives whether all of it was reported on within `wait`. The safe client's flush
/// works in steps of 100 ms, and may leave records lingering.
pub fn flush<C: ProducerContext + 'static>(producer: &ThreadedProducer<C>, wait: Duration) -> bool {
    // SAFETY: the client outlives the call, which any thread may make.
    unsafe { rd::rd_kafka_flush(producer.client().native_ptr(), wait.as_millis() as i32) == FINE }
}

/// What one poll of a consumer gave.
#[derive(PartialEq)]
pub(super) enum Fetched {
    Nothing,
    RecordOrEnd,
    Unreadable { batch_start: i64 },
}

/// Polls a consumer that has partitions assigned by hand. The safe client drops the offset that an error comes with.
pub(super) fn fetch<C: ClientContext>(client: &Client<C>, wait: Duration) -> Fetched {
    use rd::rd_kafka_resp_err_t::{
        RD_KAFKA_RESP_ERR__BAD_COMPRESSION as BAD_COMPRESSION, RD_KAFKA_RESP_ERR__PARTITION_EOF as END,
    };
    // SAFETY: the client outlives the call. The message is checked before it is read, and destroyed once.
    unsafe {
        let message = rd::rd_kafka_consumer_poll(client.native_ptr(), wait.as_millis() as i32);
        if message.is_null() {
            return Fetched::Nothing;
        }
        let fetched = match (*message).err {
            FINE | END => Fetched::RecordOrEnd,
            BAD_COMPRESSION => Fetched::Unreadable { batch_start: (*message).offset },
            _ => Fetched::Nothing,
        };
        rd::rd_kafka_message_destroy(message);
        fetched
    }
}

pub(super) fn topic_id<C: ClientContext>(client: &Client<C>, topic: &str, timeout: Duration) -> Result<String> {
    let name = CString::new(topic).or_input("a topic's name holds a zero byte")?;
    // SAFETY: each object is made here, checked before it is read, and destroyed once, after its last use.
    let id = unsafe {
        let (names, queue) = (
            rd::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1),
            rd::rd_kafka_queue_new(client.native_ptr()),
        );
        rd::rd_kafka_DescribeTopics(client.native_ptr(), names, ptr::null(), queue);
        let (event, mut id) = (rd::rd_kafka_queue_poll(queue, timeout.as_millis() as i32), None);
        if !event.is_null() && rd::rd_kafka_event_error(event) == FINE {
            let mut count = 0;
            let topics =
                rd::rd_kafka_DescribeTopics_result_topics(rd::rd_kafka_event_DescribeTopics_result(event), &mut count);
            if count == 1 && rd::rd_kafka_TopicDescription_error(*topics).is_null() {
                let uuid = rd::rd_kafka_TopicDescription_topic_id(*topics);
                id = Some(format!(
                    "{:016x}{:016x}",
                    rd::rd_kafka_Uuid_most_significant_bits(uuid),
                    rd::rd_kafka_Uuid_least_significant_bits(uuid)
                ));
            }
        }
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        rd::rd_kafka_TopicCollection_destroy(names);
        id
    };
    id.ok_or_else(|| {
        Error::failed(format!("cannot describe the topic {topic}"))
            .with_hint("check that the cluster is up and that this account may describe it")
    })
}

/// How many members a group has, by its coordinator; the safe client asks every broker, and fails if one is down.
/// `None` if this account may not know. The client must be closed afterwards, as `group::members` does.
pub(super) fn members<C: ClientContext>(client: &Client<C>, group: &str, timeout: Duration) -> Result<Option<usize>> {
    use rd::rd_kafka_resp_err_t::{
        RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED as FORBIDDEN, RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND as UNKNOWN,
    };
    let name = CString::new(group).or_input("a group's name holds a zero byte")?;
    // SAFETY: as in `topic_id`.
    let found = unsafe {
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        rd::rd_kafka_DescribeConsumerGroups(client.native_ptr(), &mut name.as_ptr(), 1, ptr::null(), queue);
        let (event, mut found) = (rd::rd_kafka_queue_poll(queue, timeout.as_millis() as i32), None);
        if !event.is_null() && rd::rd_kafka_event_error(event) == FINE {
            let mut count = 0;
            let groups = rd::rd_kafka_DescribeConsumerGroups_result_groups(
                rd::rd_kafka_event_DescribeConsumerGroups_result(event),
                &mut count,
            );
            if count == 1 {
                found = match rd::rd_kafka_error_code(rd::rd_kafka_ConsumerGroupDescription_error(*groups)) {
                    FINE => Some(Some(rd::rd_kafka_ConsumerGroupDescription_member_count(*groups))),
                    UNKNOWN => Some(Some(0)),
                    FORBIDDEN => Some(None),
                    _ => None,
                };
            }
        }
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        found
    };
    found.ok_or_else(|| {
        Error::failed(format!("cannot describe the group {group}")).with_hint("check that the cluster is up")
    })
}
