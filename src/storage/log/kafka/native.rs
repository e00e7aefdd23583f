//! The calls into librdkafka that the safe client lacks. This is the only unsafe code in the crate.
#![allow(unsafe_code)]

use crate::domain::{Context, Error, Result, time::Time};
use crate::storage::lock;
use rdkafka::{
    ClientContext,
    bindings::{
        self as rd,
        rd_kafka_resp_err_t::{
            RD_KAFKA_RESP_ERR__BAD_COMPRESSION as BAD_COMPRESSION, RD_KAFKA_RESP_ERR__PARTITION_EOF as PARTITION_EOF,
            RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED as GROUP_AUTHORIZATION_FAILED,
            RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND as GROUP_ID_NOT_FOUND, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR,
        },
    },
    client::Client,
    message::BorrowedMessage,
    producer::{Producer, ProducerContext, ThreadedProducer},
};
use std::{
    ffi::{CStr, CString},
    ptr, slice,
    sync::Mutex,
    time::Duration,
};

/// The last header of this name. The safe client panics on a key that is not UTF-8, which any producer can send.
pub fn header<'a>(message: &'a BorrowedMessage, name: &CStr) -> Option<&'a [u8]> {
    let mut headers = ptr::null_mut();
    let mut value = ptr::null();
    let mut size = 0;
    // SAFETY: the message owns its headers and their values, and outlives the slice.
    unsafe {
        if rd::rd_kafka_message_headers(message.ptr(), &mut headers) != NO_ERROR {
            return None;
        }
        if rd::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) != NO_ERROR || value.is_null() {
            return None;
        }
        Some(slice::from_raw_parts(value.cast(), size))
    }
}

/// Sends what is queued at once, and gives whether every record was delivered or failed within `wait`. The safe
/// client's flush works in steps of 100 ms, and may leave records lingering.
pub fn flush<C: ProducerContext + 'static>(producer: &ThreadedProducer<C>, wait: Duration) -> bool {
    // SAFETY: the client outlives the call, which any thread may make.
    unsafe { rd::rd_kafka_flush(producer.client().native_ptr(), wait.as_millis() as i32) == NO_ERROR }
}

/// Lets another thread give a client its OAUTHBEARER tokens. The owner must call `close` before it drops the client.
pub(super) struct TokenSlot {
    client: Mutex<Option<NativePointer>>,
}

struct NativePointer(*mut rd::rd_kafka_t);

// SAFETY: librdkafka's calls on a client may be made from any thread.
unsafe impl Send for NativePointer {}

impl TokenSlot {
    pub fn of<C: ClientContext>(client: &Client<C>) -> Self {
        Self { client: Mutex::new(Some(NativePointer(client.native_ptr()))) }
    }

    /// Once this returns, the client is not used again.
    pub fn close(&self) {
        *lock(&self.client) = None;
    }

    /// `extensions` holds names and values in turn.
    pub fn set(&self, token: &str, expires_at: Time, extensions: &[String]) -> Result<()> {
        let c_text = |text: &str| CString::new(text).or_input("a token or an extension holds a zero byte");
        let token = c_text(token)?;
        let extensions = extensions.iter().map(|text| c_text(text)).collect::<Result<Vec<_>>>()?;
        let mut extension_pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let mut reason = [0_u8; 512];
        let client = lock(&self.client);
        let Some(NativePointer(client)) = *client else { return Ok(()) };
        // SAFETY: the lock keeps the client open. Every text outlives the call, which copies them.
        let code = unsafe {
            rd::rd_kafka_oauthbearer_set_token(
                client,
                token.as_ptr(),
                expires_at.0,
                c"precedent".as_ptr(),
                extension_pointers.as_mut_ptr(),
                extension_pointers.len(),
                reason.as_mut_ptr().cast(),
                reason.len(),
            )
        };
        if code == NO_ERROR {
            return Ok(());
        }
        let reason = CStr::from_bytes_until_nul(&reason).unwrap_or_default().to_string_lossy();
        Err(Error::input(format!("the token for Kafka cannot be used: {reason}"))
            .with_hint("set sasl.mechanism=OAUTHBEARER and a security.protocol with SASL"))
    }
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
    // SAFETY: the client outlives the call. The message is checked before it is read, and destroyed once.
    unsafe {
        let message = rd::rd_kafka_consumer_poll(client.native_ptr(), wait.as_millis() as i32);
        if message.is_null() {
            return Fetched::Nothing;
        }
        let fetched = match (*message).err {
            NO_ERROR | PARTITION_EOF => Fetched::RecordOrEnd,
            BAD_COMPRESSION => Fetched::Unreadable { batch_start: (*message).offset },
            _ => Fetched::Nothing,
        };
        rd::rd_kafka_message_destroy(message);
        fetched
    }
}

/// A topic's UUID, in hexadecimal.
pub(super) fn topic_id<C: ClientContext>(client: &Client<C>, topic: &str, timeout: Duration) -> Result<String> {
    let name = CString::new(topic).or_input("a topic's name holds a zero byte")?;
    // SAFETY: each object is made here, checked before it is read, and destroyed once, after its last use.
    let id = unsafe {
        let names = rd::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        rd::rd_kafka_DescribeTopics(client.native_ptr(), names, ptr::null(), queue);
        let event = rd::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let id = topic_id_in(event);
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

/// # Safety
///
/// `event` must be null, or a live event that answers `DescribeTopics`.
unsafe fn topic_id_in(event: *mut rd::rd_kafka_event_t) -> Option<String> {
    // SAFETY: the event owns all that is read here, and the list is read only if it has one item.
    unsafe {
        if event.is_null() || rd::rd_kafka_event_error(event) != NO_ERROR {
            return None;
        }
        let result = rd::rd_kafka_event_DescribeTopics_result(event);
        let mut count = 0;
        let topics = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count != 1 || !rd::rd_kafka_TopicDescription_error(*topics).is_null() {
            return None;
        }
        let uuid = rd::rd_kafka_TopicDescription_topic_id(*topics);
        let high = rd::rd_kafka_Uuid_most_significant_bits(uuid);
        let low = rd::rd_kafka_Uuid_least_significant_bits(uuid);
        Some(format!("{high:016x}{low:016x}"))
    }
}

enum GroupDescription {
    Members(usize),
    Forbidden,
    Unavailable,
}

/// How many members a group has, or `None` if this account may not know. This asks the group's coordinator, whereas the
/// safe client asks every broker and fails if one is down. The client must be closed afterwards, as
/// `metadata::member_count` does.
pub(super) fn member_count<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<Option<usize>> {
    let name = CString::new(group).or_input("a group's name holds a zero byte")?;
    // SAFETY: each object is made here, checked before it is read, and destroyed once, after its last use.
    let description = unsafe {
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        rd::rd_kafka_DescribeConsumerGroups(client.native_ptr(), &mut name.as_ptr(), 1, ptr::null(), queue);
        let event = rd::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let description = group_description_in(event);
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        description
    };
    match description {
        GroupDescription::Members(count) => Ok(Some(count)),
        GroupDescription::Forbidden => Ok(None),
        GroupDescription::Unavailable => {
            Err(Error::failed(format!("cannot describe the group {group}")).with_hint("check that the cluster is up"))
        }
    }
}

/// # Safety
///
/// `event` must be null, or a live event that answers `DescribeConsumerGroups`.
unsafe fn group_description_in(event: *mut rd::rd_kafka_event_t) -> GroupDescription {
    // SAFETY: the event owns all that is read here, and the list is read only if it has one item.
    unsafe {
        if event.is_null() || rd::rd_kafka_event_error(event) != NO_ERROR {
            return GroupDescription::Unavailable;
        }
        let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event);
        let mut count = 0;
        let groups = rd::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count != 1 {
            return GroupDescription::Unavailable;
        }
        let error = rd::rd_kafka_ConsumerGroupDescription_error(*groups);
        match rd::rd_kafka_error_code(error) {
            NO_ERROR => GroupDescription::Members(rd::rd_kafka_ConsumerGroupDescription_member_count(*groups)),
            GROUP_ID_NOT_FOUND => GroupDescription::Members(0),
            GROUP_AUTHORIZATION_FAILED => GroupDescription::Forbidden,
            _ => GroupDescription::Unavailable,
        }
    }
}
