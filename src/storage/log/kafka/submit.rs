//! Hands submissions to the chainer and waits for its replies. Many threads may share one submitter.

use super::{
    client::READER_GROUP,
    config::ConfigCache,
    connection::Connection,
    correlation::{self, ReplyId, SubmitterId},
    reader::Reader,
    topic::Topic,
    writer::Writer,
};
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Event, LaterKind},
    message::{Answer, Intent, Origin, Submission, check_expected_policy},
    policy,
    view::Details,
};
use crate::encoding::avro::{Record, Reply};
use crate::storage::{Shutdown, keys, lock, log::memory::partition_of, now, threads};
use rdkafka::Message;
use std::{
    collections::HashMap,
    ffi::CStr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    time::{Duration, Instant},
};

/// The header with the writer's clock at sending, in milliseconds as eight big-endian bytes.
pub(super) const SENT_AT: &CStr = c"sent-at";

/// The submitter's id lies within this many bytes from the start of an encoded reply.
const REPLY_PREFIX_BYTES: usize = 48;

/// How long a wait for a reply lasts before the waiting thread checks whether to give up.
const REPLY_WAIT: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The channel of each batch that waits for replies, by batch number. An answer is sent with its index in the batch.
type Waiting = Mutex<HashMap<u64, Sender<(usize, Answer)>>>;

pub(super) struct Submitter {
    writer: Writer,
    connection: Arc<Connection>,
    config: Arc<ConfigCache>,
    decisions_topic: String,
    id: SubmitterId,
    next_batch: AtomicU64,
    waiting: Arc<Waiting>,
    /// Stops the thread that reads the replies.
    shutdown: Shutdown,
    /// Held while the default policy is changed, since two writers of one name would fence each other.
    changing_default: Mutex<()>,
}

impl Submitter {
    pub fn start(connection: &Arc<Connection>, config: &Arc<ConfigCache>) -> Result<Self> {
        let id = keys::random()?.key().0;
        let partition = correlation::reply_partition(&id, connection.partitions);
        let end = connection.end_offset(Topic::Replies, partition)?;
        let reader = connection.reader(READER_GROUP, Topic::Replies, partition, end)?;
        let submitter = Self {
            writer: Writer::prompt(&connection.address)?,
            connection: connection.clone(),
            config: config.clone(),
            decisions_topic: connection.address.topic(Topic::Decisions),
            id,
            next_batch: AtomicU64::new(0),
            waiting: Arc::default(),
            shutdown: Shutdown::default(),
            changing_default: Mutex::new(()),
        };
        let waiting = submitter.waiting.clone();
        let shutdown = submitter.shutdown.clone();
        threads::spawn("replies", move || read_replies(reader, &id, &waiting, &shutdown));
        Ok(submitter)
    }

    /// Whether this submitter can send no more, and must be replaced.
    pub fn has_fatal_error(&self) -> bool {
        self.writer.has_fatal_error()
    }

    pub fn submit(&self, submissions: Vec<Submission>) -> Result<Vec<Answer>> {
        let batch = self.next_batch.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel();
        lock(&self.waiting).insert(batch, sender);
        let answers = self.send_and_wait(batch, submissions, &receiver);
        lock(&self.waiting).remove(&batch);
        answers
    }

    fn send_and_wait(
        &self,
        batch: u64,
        submissions: Vec<Submission>,
        receiver: &Receiver<(usize, Answer)>,
    ) -> Result<Vec<Answer>> {
        let submission_count = submissions.len();
        let reply_count = self.send_batch(batch, submissions)?;
        let mut answers = self.wait_for_answers(receiver, reply_count)?;
        // Every partition answers a change of the default policy. If one refuses, its refusal is the batch's answer.
        let extra_answers = answers.split_off(submission_count);
        if let Some(refusal) = extra_answers.into_iter().find(|answer| answer.error.is_some()) {
            answers.fill(refusal);
        }
        Ok(answers)
    }

    /// Gives how many replies will come. The first are those of the submissions, in order. After them come the replies
    /// of the other partitions to each change of the default policy.
    fn send_batch(&self, batch: u64, submissions: Vec<Submission>) -> Result<usize> {
        let mut reply_count = submissions.len();
        for (index, mut submission) in submissions.into_iter().enumerate() {
            let reply = ReplyId { batch, index };
            if submission.intent == Intent::SetDefault {
                self.send_to_every_partition(&mut submission, reply, reply_count)?;
                reply_count += self.connection.partitions as usize - 1;
            } else {
                let partition = self.partition_for(&submission);
                self.send(&self.writer, &mut submission, partition, reply)?;
            }
        }
        Ok(reply_count)
    }

    /// Sends a change of the default policy in one transaction. The submission's own partition replies as `reply`, and
    /// the others with indexes from `first_extra_index` on.
    fn send_to_every_partition(
        &self,
        submission: &mut Submission,
        reply: ReplyId,
        first_extra_index: usize,
    ) -> Result<()> {
        let own_partition = self.partition_for(submission);
        let _changing_default = lock(&self.changing_default);
        self.writer.drain()?;
        // Every process uses the same transactional name, so that two changes reach all partitions in the same order.
        let writer = Writer::transactional(&self.connection.address, Tenant::defaults().as_str())?;
        self.check_expected_default(&submission.draft)?;
        writer.transact(|| {
            self.send(&writer, submission, own_partition, reply)?;
            let other_partitions = (0..self.connection.partitions).filter(|partition| *partition != own_partition);
            for (partition, index) in other_partitions.zip(first_extra_index..) {
                self.send(&writer, submission, partition, ReplyId { index, ..reply })?;
            }
            Ok(())
        })
    }

    fn partition_for(&self, submission: &Submission) -> i32 {
        partition_of(&submission.draft.tenant, self.connection.partitions)
    }

    fn send(&self, writer: &Writer, submission: &mut Submission, partition: i32, reply: ReplyId) -> Result<()> {
        let correlation = correlation::encode(&self.id, reply);
        submission.origin = Some(Origin { correlation, ..Origin::default() });
        let sent_at = now().0.to_be_bytes();
        let headers = [(SENT_AT.to_str().unwrap_or_default(), sent_at.as_slice())];
        let key = submission.draft.tenant.as_str();
        let value = submission.encode()?;
        writer.send(&self.decisions_topic, Some(partition), key, Some(&value), &headers)
    }

    /// Either every partition must take a default policy or none may, so the writer checks the expected policy for them
    /// all. It has fenced earlier writers, and a later one fences it, so no change can come between this check and its
    /// commit.
    fn check_expected_default(&self, change: &Event) -> Result<()> {
        if change.expected_policy().is_none() {
            return Ok(());
        }
        // The chainer refuses this record, but only after it has published every earlier change.
        let barrier = Submission::new(Intent::Record, Event::draft(Tenant::defaults(), "", now()));
        self.submit(vec![barrier])?;
        self.config.refresh()?;
        let document = if LaterKind::of(change) == Some(LaterKind::BaselineActivated) {
            self.config.baseline()?.unwrap_or_else(|| policy::EMPTY.into())
        } else {
            self.config.policy(&Tenant::defaults())?
        };
        let in_force = Digest::of(&*document);
        check_expected_policy(change, &in_force.to_string())
    }

    /// Collects `count` answers in the order of their indexes. The time-out starts again at each reply.
    fn wait_for_answers(&self, receiver: &Receiver<(usize, Answer)>, count: usize) -> Result<Vec<Answer>> {
        let mut answers = vec![None; count];
        let mut missing = count;
        let mut last_reply = Instant::now();
        while missing > 0 {
            let Ok((index, answer)) = receiver.recv_timeout(REPLY_WAIT) else {
                if last_reply.elapsed() > self.connection.address.timeout {
                    return Err(self.no_answer());
                }
                self.connection.check_up()?;
                continue;
            };
            if let Some(slot) = answers.get_mut(index) {
                if slot.is_none() {
                    missing -= 1;
                }
                *slot = Some(answer);
            }
            last_reply = Instant::now();
        }
        Ok(answers.into_iter().flatten().collect())
    }

    fn no_answer(&self) -> Error {
        if let Some(undelivered) = self.writer.failure() {
            return undelivered;
        }
        let seconds = self.connection.address.timeout.as_secs();
        let message = format!(
            "the chainer gave no answer within {seconds} s, so nothing may go ahead; check that Kafka and \
             `precedent run chainer` are up, then send it again with the same id"
        );
        Error::failed(message).public()
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.shutdown.request();
    }
}

/// Passes each of a submitter's replies to the batch that waits for it.
fn read_replies(mut reader: Reader, submitter: &SubmitterId, waiting: &Waiting, shutdown: &Shutdown) {
    while !shutdown.requested() {
        let polled = reader.poll(REPLY_WAIT, |message| {
            if let Some(payload) = message.payload() {
                deliver(payload, submitter, waiting);
            }
        });
        if let Err(error) = polled {
            tracing::warn!("{error}");
            shutdown.pause(PAUSE_AFTER_FAILURE);
        }
    }
}

fn deliver(payload: &[u8], submitter: &SubmitterId, waiting: &Waiting) {
    // Other submitters share the partition. Their replies are passed over without being decoded.
    let Some(prefix) = payload.get(..REPLY_PREFIX_BYTES) else { return };
    if memchr::memmem::find(prefix, submitter).is_none() {
        return;
    }
    let Ok(reply) = Reply::decode(payload) else { return };
    let Some(id) = correlation::decode(submitter, &reply.correlation) else { return };
    let sender = lock(waiting).get(&id.batch).cloned();
    if let Some(sender) = sender {
        // The batch may have stopped waiting.
        let _ = sender.send((id.index, reply.answer));
    }
}
