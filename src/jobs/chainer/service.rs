//! The chainer on Kafka: one worker for each partition of the decisions topic.

use super::{Chainer, Seeding, fold_recorded, rebuild};
use crate::domain::{
    Error, Result, Tenant,
    decision::MemoryTally,
    message::{Intent, Submission},
};
use crate::encoding::avro::Record;
use crate::jobs::policies::Compiled;
use crate::storage::{
    Stop,
    archive::Archive,
    log::{
        Ledger, Log,
        kafka::{
            Kafka, Message, Topic, group,
            state::{Outgoing, Partition},
        },
        memory::MemoryLedger,
    },
    trail::Trail,
};
use std::{
    collections::{BTreeMap, VecDeque},
    thread::JoinHandle,
    time::{Duration, Instant},
};

const BATCH_RECORDS_MAX: usize = 5000;
const BATCH_BYTES_MAX: usize = 16 << 20;
/// Past this many waiting submissions, the partition waits with the tenant that is being seeded.
const PARKED_MAX: usize = 10_000;

pub fn run(kafka: &Kafka, archive: &Archive, stop: &Stop) -> Result<()> {
    let compiled = Compiled::default();
    let chainer = Chainer { compiled: &compiled, key: kafka.request_key()? };
    group::for_own_partitions(kafka, "chainer", Topic::Decisions, stop, |number, stop| {
        // A commit that failed may still have landed, so every start asks the log where the chains stand.
        let mut partition = Partition::take_over(kafka, number)?;
        let restored = partition.restore(|ledger, event| fold_recorded(ledger, &compiled, &event))?;
        let (rebuilt, mut ledger) = (restored.is_none(), restored.unwrap_or_default());
        ledger.share = Some((number, kafka.partitions));
        if rebuilt {
            rebuild(&mut ledger, &Trail::open(kafka, archive, None)?, &compiled)?;
            partition.commit(&mut ledger, &[], true)?;
        }
        Worker { chainer: &chainer, kafka, archive, partition, ledger, outgoing: Vec::new(), parked: BTreeMap::new() }
            .run(number, stop)
    })
}

struct Worker<'a> {
    chainer: &'a Chainer<'a>,
    kafka: &'a Kafka,
    archive: &'a Archive,
    partition: Partition,
    ledger: MemoryLedger,
    outgoing: Vec<Outgoing>,
    parked: BTreeMap<Tenant, Parked>,
}

/// A tenant whose new limits are being seeded, and its submissions with their offsets.
struct Parked {
    queue: VecDeque<(i64, Submission)>,
    /// It starts once the events that it must see are committed.
    seeding: Option<Seeding>,
    running: Option<JoinHandle<Result<MemoryTally>>>,
}

impl Worker<'_> {
    fn run(mut self, number: i32, stop: &Stop) -> Result<()> {
        let position = &self.partition.position;
        let mut reader = self.kafka.reader(
            "chainer-progress",
            Topic::Decisions,
            number,
            position.parked.first().copied().unwrap_or(position.next),
        )?;
        let mut reported = Instant::now();
        while !stop.requested() {
            let (mut records, mut bytes) = (0, 0);
            let mut wait = Duration::from_millis(if self.parked.is_empty() { 100 } else { 5 });
            while records < BATCH_RECORDS_MAX
                && bytes < BATCH_BYTES_MAX
                && self.partition.position.parked.len() < PARKED_MAX.max(self.unread_parked(reader.next_offset()))
            {
                let read = reader.poll(wait, |message| {
                    (message.offset(), message.payload_len(), Submission::decode(message.payload().unwrap_or_default()))
                })?;
                let Some((offset, length, submission)) = read else { break };
                (records, bytes, wait) = (records + 1, bytes + length, Duration::ZERO);
                self.read(offset, submission)?;
            }
            let resumed = self.resume()?;
            if records > 0 || resumed || self.partition.wants_snapshot() {
                self.partition.commit(&mut self.ledger, &self.outgoing, false)?;
                self.outgoing.clear();
                self.start_seeding();
            } else if self.partition.position.parked.len() >= PARKED_MAX {
                stop.pause(wait);
            }
            if reported.elapsed() > Duration::from_secs(5) {
                reader.commit(reader.next_offset());
                reported = Instant::now();
            }
        }
        Ok(())
    }

    /// After a restart, what was parked must be read again however much it is.
    fn unread_parked(&self, next: i64) -> usize {
        if next < self.partition.position.next { usize::MAX } else { 0 }
    }

    fn read(&mut self, offset: i64, submission: Result<Submission>) -> Result<()> {
        let position = &mut self.partition.position;
        let is_new = offset >= position.next;
        position.next = position.next.max(offset + 1);
        let submission = match submission {
            Ok(submission) if is_new || position.parked.contains(&offset) => submission,
            Ok(_) => return Ok(()),
            Err(error) => {
                tracing::error!(offset, "passing over a record on the decisions topic: {error}");
                return Ok(());
            }
        };
        // An evaluator repeats work after a crash, but always in order.
        if let Some(place) = submission.origin.as_ref().and_then(|origin| origin.place.as_ref()).filter(|_| is_new) {
            let taken = position.sources.entry(format!("{}/{}", place.topic_id, place.partition)).or_insert(-1);
            if std::mem::replace(taken, place.offset.max(*taken)) >= place.offset {
                return Ok(());
            }
        }
        self.take(offset, submission)
    }

    fn take(&mut self, offset: i64, submission: Submission) -> Result<()> {
        let tenant = submission.draft.tenant.clone();
        if submission.intent == Intent::SetDefault {
            // Parked submissions came before it, and must be decided under the policy of their own time.
            while !self.parked.is_empty() {
                self.partition.position.parked.insert(offset);
                self.partition.commit(&mut self.ledger, &std::mem::take(&mut self.outgoing), false)?;
                self.start_seeding();
                while !self.resume()? {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
        } else if !self.ledger.owns(&tenant) {
            tracing::error!(offset, %tenant, "passing over a record on the wrong partition of the decisions topic");
            return Ok(());
        }
        if !self.parked.contains_key(&tenant)
            && let Some(seeding) = self.chainer.seeding(&mut self.ledger, &submission)?
        {
            self.parked
                .insert(tenant.clone(), Parked { queue: VecDeque::new(), seeding: Some(seeding), running: None });
        }
        match self.parked.get_mut(&tenant) {
            Some(parked) => {
                self.partition.position.parked.insert(offset);
                parked.queue.push_back((offset, submission));
                Ok(())
            }
            None => self.step(offset, submission, Ok(MemoryTally::default())),
        }
    }

    fn step(&mut self, offset: i64, mut submission: Submission, seeded: Result<MemoryTally>) -> Result<()> {
        self.partition.position.parked.remove(&offset);
        let (origin, draft) = (submission.origin.take(), &submission.draft);
        let (tenant, request_id, recorded_at) = (draft.tenant.clone(), draft.request_id.clone(), draft.recorded_at);
        let answer = self.chainer.step(&mut self.ledger, submission, seeded)?;
        self.outgoing.extend(origin.map(|origin| Outgoing { origin, tenant, request_id, recorded_at, answer }));
        Ok(())
    }

    fn start_seeding(&mut self) {
        for parked in self.parked.values_mut() {
            if let Some(seeding) = parked.seeding.take() {
                let (kafka, archive) = (self.kafka.clone(), self.archive.clone());
                parked.running = Some(std::thread::spawn(move || {
                    seeding.run(&Trail::open(&kafka, &archive, Some(&seeding.tenant))?)
                }));
            }
        }
    }

    /// Goes on with the tenants whose seeding has ended. Gives whether there were any.
    fn resume(&mut self) -> Result<bool> {
        let ready: Vec<_> = self
            .parked
            .extract_if(.., |_, parked| parked.running.as_ref().is_some_and(JoinHandle::is_finished))
            .collect();
        let any = !ready.is_empty();
        for (_, Parked { queue, running, .. }) in ready {
            let mut seeded =
                running.map(|running| running.join().unwrap_or_else(|_| Err(Error::failed("seeding broke down"))));
            for (offset, submission) in queue {
                match seeded.take() {
                    Some(seeded) => self.step(offset, submission, seeded)?,
                    None => self.take(offset, submission)?,
                }
            }
        }
        Ok(any)
    }
}
