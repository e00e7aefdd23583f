//! The chainer on Kafka: one worker for each partition of the decisions topic.

use super::{Chainer, fold::rebuild_apart, fold_recorded, retry, wrong_clock};
use crate::domain::{
    Error, Result, Tenant,
    clock::Clocks,
    decision::MemoryCounterStore,
    message::{Answer, Intent, Status, Submission},
};
use crate::encoding::avro::Record;
use crate::jobs::{
    PolicyCache,
    query::backfill::{Backfill, Basis},
};
use crate::storage::{
    Shutdown,
    archive::Archive,
    log::{
        Log, StateStore,
        kafka::{
            Kafka, Topic, batch_of,
            broker::{Broker, Cursor},
            group,
            state::{Outgoing, Partition},
            trail_on,
        },
        memory::MemoryStateStore,
    },
    metrics::{Answered, Asked, Halted},
};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

const BATCH_RECORDS_MAX: usize = 5000;
const BATCH_BYTES_MAX: usize = 16 << 20;
/// Past this many waiting submissions, the partition waits with the tenant that is being seeded.
const PARKED_MAX: usize = 10_000;
/// Evaluators hold a flood back by what is reported, so it must be fresh. An idle report keeps it from expiring.
const REPORT_BUSY: Duration = Duration::from_millis(100);
const REPORT_IDLE: Duration = Duration::from_secs(30);
/// How often the chainer makes sure that the decisions topic is still the one that its offsets belong to.
const TOPIC_CHECK_EVERY: Duration = Duration::from_secs(1);

pub fn run(kafka: &Kafka, archive: &Archive, shutdown: &Shutdown) -> Result<()> {
    let compiled = PolicyCache::default();
    let chainer = Chainer { compiled: &compiled, key: kafka.request_key()? };
    group::for_own_partitions(kafka, "chainer", Topic::Decisions, shutdown, |number, shutdown| {
        let (mut worker, halted) =
            (Worker::start(&chainer, Arc::new(kafka.clone()), archive, number)?, Halted::new("chainer", number));
        halted.set(worker.state_store.halted().len());
        let mut reported = (-1, Instant::now());
        while !shutdown.requested() {
            worker.round(BATCH_RECORDS_MAX)?;
            let next = worker.reader.next_offset();
            if reported.1.elapsed() > if next == reported.0 { REPORT_IDLE } else { REPORT_BUSY } {
                worker.reader.report(next);
                reported = (next, Instant::now());
            }
        }
        Ok(())
    })
}

/// The one writer of a partition's chains. After any error it is spent.
pub struct Worker<'a> {
    chainer: &'a Chainer<'a>,
    broker: Arc<dyn Broker>,
    archive: &'a Archive,
    reader: Box<dyn Cursor>,
    partition: Partition,
    state_store: MemoryStateStore,
    outgoing: Vec<Outgoing>,
    answered: Answered,
    parked: BTreeMap<Tenant, Parked>,
    /// Finished seedings. One is kept until it is used, since a submission that is declined activates nothing.
    backfilled: BTreeMap<Tenant, (Basis, MemoryCounterStore)>,
    /// The last batch of history in which a record was told to retry, and that answer. History must come in order,
    /// so the rest of the batch gets it too.
    held_back: BTreeMap<Tenant, (Vec<u8>, Answer)>,
    topic_checked: Instant,
}

/// A tenant whose new limits are being seeded, and its submissions with their offsets.
struct Parked {
    queue: VecDeque<(i64, Submission)>,
    basis: Basis,
    /// It starts once the events that it must see are committed.
    backfill: Option<Backfill>,
    running: Option<mpsc::Receiver<Result<MemoryCounterStore>>>,
}

impl<'a> Worker<'a> {
    pub fn start(chainer: &'a Chainer<'a>, broker: Arc<dyn Broker>, archive: &'a Archive, number: i32) -> Result<Self> {
        // A commit that failed may still have landed, so every start asks the log where the chains stand.
        let mut partition = Partition::take_over_on(broker.clone(), number)?;
        let restored = partition.restore(|state_store, event| fold_recorded(state_store, chainer.compiled, &event))?;
        let (is_empty, mut state_store) = (restored.is_none(), restored.unwrap_or_default());
        state_store.share = Some((number, broker.partition_count()));
        if is_empty || !state_store.halted().is_empty() {
            let rebuilt = trail_on(&broker, archive, None)
                .and_then(|trail| rebuild_apart(&mut state_store, &trail, chainer.compiled, is_empty));
            match rebuilt {
                Ok(()) => partition.commit(&mut state_store, &[], true)?,
                Err(error) if is_empty => return Err(error),
                // The other chains do not need the archive, so they go on from the snapshot.
                Err(error) => {
                    tracing::warn!("the halted chains cannot be tried again now: {error}");
                    state_store = partition
                        .restore(|state_store, event| fold_recorded(state_store, chainer.compiled, &event))?
                        .ok_or(error)?;
                    state_store.share = Some((number, broker.partition_count()));
                }
            }
        }
        state_store.halted().iter().for_each(|(tenant, why)| tracing::error!(%tenant, "this chain is halted: {why}"));
        let first = partition.position.parked.first().copied().unwrap_or(partition.position.next);
        let reader = broker.cursor("chainer-progress", Topic::Decisions, number, first)?;
        let (outgoing, answered, parked, backfilled, held_back) = Default::default();
        Ok(Self {
            chainer,
            broker,
            archive,
            reader,
            partition,
            state_store,
            outgoing,
            answered,
            parked,
            backfilled,
            held_back,
            topic_checked: Instant::now(),
        })
    }

    /// Takes up to `most` waiting submissions, and commits what comes of them.
    pub fn round(&mut self, most: usize) -> Result<()> {
        let (mut records, mut bytes) = (0, 0);
        let mut wait = Duration::from_millis(if self.parked.is_empty() { 100 } else { 5 });
        while records < most
            && bytes < BATCH_BYTES_MAX
            && self.partition.position.parked.len() < PARKED_MAX.max(self.unread_parked(self.reader.next_offset()))
        {
            let expected = self.reader.next_offset();
            let mut read = None;
            self.reader.next(wait, &mut |entry| {
                let payload = entry.payload.unwrap_or_default();
                let is_newer = Submission::codec().is_of_another_schema(payload);
                read = Some((entry.offset, payload.len(), is_newer, Submission::decode(payload)));
            })?;
            let Some((offset, length, is_newer, submission)) = read else { break };
            if offset < expected {
                return Err(Error::failed("the decisions topic has gone back, as when it is made anew"));
            }
            if is_newer && offset >= self.partition.position.next {
                return self.halt_at(offset);
            }
            (records, bytes, wait) = (records + 1, bytes + length, Duration::ZERO);
            self.read(offset, submission)?;
        }
        // It comes before the commit, so that nothing read from a new topic at the old one's offsets is recorded.
        if self.topic_checked.elapsed() >= TOPIC_CHECK_EVERY {
            self.partition.check_topic()?;
            self.topic_checked = Instant::now();
        }
        let resumed = self.resume()?;
        if records > 0 || resumed || self.partition.wants_snapshot() {
            self.commit()?;
        } else if self.partition.position.parked.len() >= PARKED_MAX {
            self.broker.wait();
        }
        Ok(())
    }

    /// Answers what came before a record of an unknown schema, and stops there. Passing over it would lose a decision.
    fn halt_at(&mut self, offset: i64) -> Result<()> {
        self.partition.check_topic()?;
        if !self.outgoing.is_empty() {
            self.commit()?;
        }
        Err(Error::damaged(format!(
            "the record at offset {offset} of the decisions topic has an Avro schema that this version does not know, so its partition is halted; upgrade the chainer"
        )))
    }

    fn commit(&mut self) -> Result<()> {
        self.partition.commit(&mut self.state_store, &self.outgoing, false)?;
        self.outgoing.clear();
        std::mem::take(&mut self.answered).committed();
        self.start_backfills();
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
        let (appended, sent) = self.reader.times();
        // A record that is read again was parked, so it has passed this check.
        if let Some(reference) = appended
            && is_new
            && let Some(answer) =
                wrong_clock(&mut self.state_store, &submission, Some(Clocks { writer: sent, reference }))?
        {
            return self.answer(submission, |_, _| Ok(answer));
        }
        self.take(offset, submission)
    }

    fn take(&mut self, offset: i64, submission: Submission) -> Result<()> {
        let tenant = submission.draft.tenant.clone();
        if submission.intent == Intent::SetDefault {
            // Parked submissions came before it, and must be decided under the policy of their own time.
            while !self.parked.is_empty() {
                self.partition.position.parked.insert(offset);
                self.commit()?;
                while !self.resume()? {
                    self.broker.wait();
                }
            }
        } else if !self.state_store.owns(&tenant) {
            tracing::error!(offset, %tenant, "passing over a record on the wrong partition of the decisions topic");
            return Ok(());
        }
        if !self.parked.contains_key(&tenant)
            && let Some(backfill) = self.chainer.backfill(&mut self.state_store, &submission)?
        {
            let basis = backfill.basis();
            if let Some((_, counters)) = self.backfilled.remove(&tenant).filter(|(counted, _)| *counted == basis) {
                self.step(offset, submission, Ok(&counters))?;
                if self.state_store.tenant_store(&tenant)?.head().tip.seq == backfill.last {
                    self.backfilled.insert(tenant, (basis, counters));
                }
                return Ok(());
            }
            self.parked.insert(
                tenant.clone(),
                Parked { queue: VecDeque::new(), basis, backfill: Some(backfill), running: None },
            );
        }
        match self.parked.get_mut(&tenant) {
            Some(parked) => {
                self.partition.position.parked.insert(offset);
                parked.queue.push_back((offset, submission));
                Ok(())
            }
            None => self.step(offset, submission, Ok(&MemoryCounterStore::default())),
        }
    }

    fn step(
        &mut self,
        offset: i64,
        submission: Submission,
        backfilled: Result<&MemoryCounterStore, &Error>,
    ) -> Result<()> {
        self.partition.position.parked.remove(&offset);
        self.answer(submission, |worker, submission| {
            let tenant = &submission.draft.tenant;
            match worker.state_store.halted().get(tenant) {
                Some(why) => {
                    let what = format!("the chain of {tenant} is halted, so nothing may go ahead");
                    Ok(retry(&what, submission.intent, format_args!("{why}; then restart the chainer")))
                }
                None => worker.chainer.step_with(&mut worker.state_store, submission, backfilled),
            }
        })
    }

    /// Queues the answer that `decide` gives, unless the submission is history that must wait for an earlier record.
    fn answer(
        &mut self,
        mut submission: Submission,
        decide: impl FnOnce(&mut Self, Submission) -> Result<Answer>,
    ) -> Result<()> {
        let mut origin = submission.origin.take();
        // The evaluator kept a refused record because no policy that it knew of withholds anything.
        if let Some(origin) = &mut origin
            && !origin.record.is_empty()
            && self.chainer.next_policy(&mut self.state_store, &submission)??.record.withholds()
        {
            origin.record.clear();
        }
        let draft = &submission.draft;
        let (tenant, request_id, recorded_at) = (draft.tenant.clone(), draft.request_id.clone(), draft.recorded_at);
        let asked = Asked::of(&submission);
        let batch =
            origin.as_ref().filter(|_| submission.intent == Intent::Ingest).map(|origin| batch_of(&origin.correlation));
        let held_back = self.held_back.get(&tenant).filter(|(held, _)| Some(&held[..]) == batch);
        let answer = match held_back {
            Some((_, answer)) => answer.clone(),
            None => decide(self, submission)?,
        };
        if let Some(batch) = batch.filter(|_| answer.status == Status::Retry) {
            self.held_back.insert(tenant.clone(), (batch.to_vec(), answer.clone()));
        }
        self.answered.add(asked, &answer);
        self.outgoing.extend(origin.map(|origin| Outgoing { origin, tenant, request_id, recorded_at, answer }));
        self.partition.stage(&mut self.state_store)
    }

    fn start_backfills(&mut self) {
        for parked in self.parked.values_mut() {
            if let Some(backfill) = parked.backfill.take() {
                let (broker, archive, (done, running)) = (self.broker.clone(), self.archive.clone(), mpsc::channel());
                parked.running = Some(running);
                tracing::info!(tenant = %backfill.tenant, "counting new limits from the trail; the tenant waits");
                self.broker.background(Box::new(move || {
                    drop(done.send(
                        trail_on(&broker, &archive, Some(&backfill.tenant)).and_then(|trail| backfill.run(&trail)),
                    ))
                }));
            }
        }
    }

    /// Goes on with the tenants whose seeding has ended. Gives whether there were any.
    fn resume(&mut self) -> Result<bool> {
        let ended = |(tenant, parked): (&Tenant, &Parked)| match parked.running.as_ref()?.try_recv() {
            Ok(backfilled) => Some((tenant.clone(), backfilled)),
            Err(mpsc::TryRecvError::Empty) => None,
            Err(mpsc::TryRecvError::Disconnected) => Some((tenant.clone(), Err(Error::failed("seeding broke down")))),
        };
        let ready: Vec<_> = self.parked.iter().filter_map(ended).collect();
        let any = !ready.is_empty();
        let queues: Vec<_> = ready.iter().filter_map(|(tenant, _)| self.parked.remove(tenant)).collect();
        for ((tenant, backfilled), Parked { queue, basis, .. }) in ready.into_iter().zip(queues) {
            match &backfilled {
                Ok(_) => tracing::info!(%tenant, waiting = queue.len(), "the new limits are counted"),
                Err(error) => tracing::warn!(%tenant, "the new limits cannot be counted: {error}"),
            }
            let failure = backfilled.map(|counters| self.backfilled.insert(tenant, (basis, counters))).err();
            for (offset, submission) in queue {
                match &failure {
                    // One failure answers for all who wait, who would otherwise each fail in turn.
                    Some(error) if self.chainer.backfill(&mut self.state_store, &submission)?.is_some() => {
                        self.step(offset, submission, Err(error))?
                    }
                    _ => self.take(offset, submission)?,
                }
            }
        }
        Ok(any)
    }
}
