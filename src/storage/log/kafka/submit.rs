//! Hands submissions to the chainer and waits for its replies. Many threads may share one submitter.

use super::{Kafka, Topic, Writer};
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::Event,
    message::{Answer, Intent, Origin, Submission, check_expected_policy},
    view::Details,
};
use crate::encoding::avro::{Record, Reply};
use crate::storage::{Shutdown, keys, lock, log::Log, now, threads};
use rdkafka::Message;
use std::{
    collections::HashMap,
    ffi::CStr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

/// The header with the writer's clock at sending, in milliseconds as eight big-endian bytes.
pub(super) const SENT_AT: &CStr = c"sent-at";

type Waiting = Arc<Mutex<HashMap<u64, mpsc::Sender<(usize, Answer)>>>>;

pub(super) struct Submitter {
    writer: Writer,
    /// Starts every correlation: the partition to reply on, then random bytes.
    client: [u8; 16],
    batches: AtomicU64,
    waiting: Waiting,
    shutdown: Shutdown,
    /// Held while the default policy is changed, since two writers of one name would fence each other.
    changing_default: Mutex<()>,
}

/// The partition of the replies topic that a correlation asks for.
pub(super) fn reply_partition(correlation: &[u8], partitions: i32) -> i32 {
    i32::from(correlation.first().copied().unwrap_or(0)) % partitions
}

/// The part of a correlation that the submissions of one call share.
pub fn batch_of(correlation: &[u8]) -> &[u8] {
    &correlation[..correlation.len().saturating_sub(size_of::<u64>())]
}

impl Submitter {
    pub fn start(kafka: &Kafka) -> Result<Self> {
        let (client, waiting, shutdown) = (keys::random()?.key().0, Waiting::default(), Shutdown::default());
        let partition = reply_partition(&client, kafka.partitions);
        let mut reader =
            kafka.reader("reader", Topic::Replies, partition, kafka.offsets(Topic::Replies, partition)?.1)?;
        let submitter = Self {
            writer: Writer::prompt(&kafka.address)?,
            client,
            batches: AtomicU64::new(0),
            waiting: waiting.clone(),
            shutdown: shutdown.clone(),
            changing_default: Mutex::new(()),
        };
        threads::spawn("replies", move || {
            let deliver = |payload: &[u8]| {
                // Other clients' replies are passed over undecoded.
                memchr::memmem::find(payload.get(..48)?, &client)?;
                let reply = Reply::decode(payload).ok()?;
                let (batch, index) = reply.correlation.strip_prefix(&client)?.split_first_chunk()?;
                let sender = lock(&waiting).get(&u64::from_be_bytes(*batch))?.clone();
                sender.send((u64::from_be_bytes(index.try_into().ok()?) as usize, reply.answer)).ok()
            };
            while !shutdown.requested() {
                if let Err(error) = reader.poll(Duration::from_millis(100), |message| deliver(message.payload()?)) {
                    tracing::warn!("{error}");
                    shutdown.pause(Duration::from_secs(1));
                }
            }
        });
        Ok(submitter)
    }

    /// A long outage can leave the producer unable to keep its order, after which it takes no record.
    pub fn is_spent(&self) -> bool {
        self.writer.is_spent()
    }

    pub fn submit(&self, kafka: &Kafka, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        let (number, (sender, receiver)) = (self.batches.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        lock(&self.waiting).insert(number, sender);
        let answers = self.send(kafka, number, batch).and_then(|(wanted, all)| {
            let mut answers = self.collect(kafka, &receiver, all)?;
            // A default policy is answered by every partition; the first refusal speaks for them all.
            if let Some(refusal) = answers.split_off(wanted).into_iter().find(|answer| answer.error.is_some()) {
                answers.fill(refusal);
            }
            Ok(answers)
        });
        lock(&self.waiting).remove(&number);
        answers
    }

    /// Gives how many submissions there were, and how many replies will come.
    fn send(&self, kafka: &Kafka, number: u64, batch: Vec<Submission>) -> Result<(usize, usize)> {
        let (topic, wanted, mut all) = (kafka.address.topic(Topic::Decisions), batch.len(), batch.len());
        for (index, mut submission) in batch.into_iter().enumerate() {
            let (home, is_default) =
                (kafka.partition_of(&submission.draft.tenant), submission.intent == Intent::SetDefault);
            let change = is_default.then(|| submission.draft.clone());
            let mut send = |writer: &Writer, partition: i32, index: usize| {
                let correlation = [&self.client[..], &number.to_be_bytes(), &(index as u64).to_be_bytes()].concat();
                submission.origin = Some(Origin { correlation, ..Origin::default() });
                let headers = [(SENT_AT.to_str().unwrap_or_default(), &now().0.to_be_bytes()[..])];
                writer.send(
                    &topic,
                    Some(partition),
                    submission.draft.tenant.as_str(),
                    Some(&submission.encode()?),
                    &headers,
                )
            };
            let Some(change) = change else {
                send(&self.writer, home, index)?;
                continue;
            };
            let _alone = lock(&self.changing_default);
            // One name for all who do this, so that two changes reach every partition in the same order.
            self.writer.drain()?;
            let writer = Writer::transactional(&kafka.address, Tenant::defaults().as_str())?;
            self.check_expected_default(kafka, &change)?;
            writer.transact(|| {
                send(&writer, home, index)?;
                (0..kafka.partitions)
                    .filter(|other| *other != home)
                    .zip(all..)
                    .try_for_each(|(other, index)| send(&writer, other, index))
            })?;
            all += kafka.partitions as usize - 1;
        }
        Ok((wanted, all))
    }

    /// Every partition must take a default policy or none, so the writer checks `expected` for them all. It has fenced
    /// earlier writers, and a later one fences it, so no change can come between this check and its commit.
    fn check_expected_default(&self, kafka: &Kafka, change: &Event) -> Result<()> {
        if change.expected_policy().is_none() {
            return Ok(());
        }
        // The chainer refuses this record, but only after it has published every earlier change.
        let barrier = Submission::new(Intent::Record, Event::draft(Tenant::defaults(), "", now()));
        self.submit(kafka, vec![barrier])?;
        kafka.refresh()?;
        let in_force = Digest::of(&*kafka.policy(&Tenant::defaults())?);
        check_expected_policy(change, &in_force.to_string())
    }

    fn collect(&self, kafka: &Kafka, receiver: &mpsc::Receiver<(usize, Answer)>, count: usize) -> Result<Vec<Answer>> {
        let (mut answers, mut left, mut heard) = (vec![None; count], count, Instant::now());
        while left > 0 {
            if let Ok((index, answer)) = receiver.recv_timeout(Duration::from_millis(100)) {
                left -= usize::from(answers.get_mut(index).is_some_and(|slot| slot.replace(answer).is_none()));
                heard = Instant::now();
            } else if heard.elapsed() > kafka.address.timeout {
                return Err(self.writer.failure().unwrap_or_else(|| {
                    Error::failed(format!(
                        "the chainer gave no answer within {} s, so nothing may go ahead; check that Kafka and `precedent run chainer` are up, then send it again with the same id",
                        kafka.address.timeout.as_secs()
                    ))
                    .public()
                }));
            } else {
                kafka.check_up()?;
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.shutdown.request();
    }
}
