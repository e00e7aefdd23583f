//! The one writer of a partition's chains on Kafka: it reads submissions, answers them and commits.
//!
//! Between two commits everything is in memory. `Worker::start_commit` is the only write, and says what a crash leaves.
//! While one commit is under way, the worker answers the next batch. If that commit fails, both are dropped.

use super::{
    Chainer,
    checks::{decline_failed_lookup, decline_wrong_clock, retry_later},
    lookups::{LookedUp, Lookups},
    parked::{ParkedSubmission, ParkedTenant},
    queue::Backfilled,
    recent::RecentDecisions,
    recover::recover_state,
};
use crate::domain::{
    Error, Result, Tenant,
    clock::Clocks,
    decision::MemoryCounterStore,
    event::Event,
    message::{Answer, Intent, SourceOffset, Status, Submission},
    proposal::message,
    stop,
    view::Details,
};
use crate::encoding::avro::Record;
use crate::jobs::query::backfill::Basis;
use crate::storage::{
    archive::Archive,
    log::{
        StateStore,
        kafka::{
            Topic, batch_of,
            broker::{Broker, Cursor},
            state::{Outgoing, Partition, StartedCommit},
        },
        memory::MemoryStateStore,
    },
    metrics::{Answered, Asked},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

/// The most bytes of submissions in one transaction.
const BATCH_BYTES_MAX: usize = 16 << 20;
/// Once this many submissions are parked, further proposals of the parked tenants are put off. The worker so keeps
/// reading, and comes to a stop that lies behind them.
const PARKED_PROPOSALS_MAX: usize = 10_000;
/// Once this many submissions are parked, the whole partition waits for the backfill.
const PARKED_MAX: usize = 2 * PARKED_PROPOSALS_MAX;
/// How long a round waits for its first record.
const WAIT_WHEN_IDLE: Duration = Duration::from_millis(100);
/// The same while a tenant is parked. It is short, so that the end of the backfill is noticed soon.
const WAIT_WHEN_PARKED: Duration = Duration::from_millis(5);
/// The same while a commit is under way, so that the next one starts soon after it.
const WAIT_WHEN_COMMITTING: Duration = Duration::from_millis(1);
/// How often the worker makes sure that the decisions topic is still the one that its offsets belong to.
const TOPIC_CHECK_EVERY: Duration = Duration::from_secs(1);

/// The one writer of a partition's chains. After any error its state is unknown, and it must be replaced by a new one.
pub struct Worker<'a> {
    chainer: &'a Chainer<'a>,
    broker: Arc<dyn Broker>,
    archive: &'a Archive,
    /// Reads the partition of the decisions topic.
    reader: Box<dyn Cursor>,
    partition: Partition,
    state_store: MemoryStateStore,
    /// The answers that the next commit sends.
    outgoing: Vec<Outgoing>,
    /// What the next commit adds to the metrics.
    answered: Answered,
    in_flight: Option<InFlight>,
    /// How far the decisions topic had been read when the last commit that landed was started.
    committed_offset: i64,
    parked: BTreeMap<Tenant, ParkedTenant>,
    /// Each is kept until it is used or its chain grows, since a submission that is declined activates nothing.
    finished_backfills: BTreeMap<Tenant, FinishedBackfill>,
    stalled_history: BTreeMap<Tenant, StalledBatch>,
    topic_checked_at: Instant,
    number: i32,
    /// It is made when the first message needs it, so that a fleet which sends none pays nothing for it.
    recent: Option<RecentDecisions>,
    lookups: Lookups,
    /// The offsets of the messages whose search in the trail has ended, until they are answered.
    looked_up: BTreeSet<i64>,
}

/// A commit that is under way, and what holds once it has landed.
struct InFlight {
    commit: StartedCommit,
    answered: Answered,
    next_offset: i64,
}

struct FinishedBackfill {
    basis: Basis,
    counters: MemoryCounterStore,
}

/// A tenant's last batch of history in which a record was told to retry. History must come in order, so the rest of
/// the batch gets the same answer.
struct StalledBatch {
    id: Vec<u8>,
    answer: Answer,
}

/// A record of the decisions topic.
struct InputRecord {
    offset: i64,
    bytes: usize,
    has_unknown_schema: bool,
    submission: Result<Submission>,
}

impl<'a> Worker<'a> {
    /// Takes over partition `number`: it fences the previous writer, and goes on from that writer's last commit.
    pub fn start(chainer: &'a Chainer<'a>, broker: Arc<dyn Broker>, archive: &'a Archive, number: i32) -> Result<Self> {
        // A commit that failed may still have landed, so every start asks the log where the chains stand.
        let mut partition = Partition::take_over_on(broker.clone(), number)?;
        let mut state_store = recover_state(&mut partition, number, &broker, archive, chainer)?;
        state_store.measure();
        for (tenant, why) in state_store.halted() {
            tracing::error!(%tenant, "this chain is halted: {why}");
        }
        // Of a parked submission only the offset was committed, so reading starts at the first of those.
        let position = &partition.position;
        let first_offset = position.parked.first().copied().unwrap_or(position.next);
        let reader = broker.cursor("chainer-progress", Topic::Decisions, number, first_offset)?;
        Ok(Self {
            chainer,
            broker,
            archive,
            reader,
            partition,
            state_store,
            outgoing: Vec::new(),
            answered: Answered::default(),
            in_flight: None,
            committed_offset: first_offset,
            parked: BTreeMap::new(),
            finished_backfills: BTreeMap::new(),
            stalled_history: BTreeMap::new(),
            topic_checked_at: Instant::now(),
            number,
            recent: None,
            lookups: Lookups::default(),
            looked_up: BTreeSet::new(),
        })
    }

    /// Reads up to `most` waiting submissions, and commits what comes of them.
    pub fn round(&mut self, most: usize) -> Result<()> {
        self.start_round(most)?;
        self.finish_commit()
    }

    /// As `round`, but its commit may still be under way. The next round reads on meanwhile, and gives its error.
    #[doc(hidden)]
    pub fn start_round(&mut self, most: usize) -> Result<()> {
        let records = self.read_batch(most)?;
        self.finish_commit()?;
        // This comes before the commit, so that nothing read from a new topic at the old one's offsets is recorded.
        if self.topic_checked_at.elapsed() >= TOPIC_CHECK_EVERY {
            self.partition.check_topic()?;
            self.topic_checked_at = Instant::now();
        }
        let has_resumed = self.resume_parked_tenants()?;
        let has_looked_up = self.finish_lookups()?;
        if records > 0 || has_resumed || has_looked_up || self.partition.wants_snapshot() {
            return self.start_commit();
        }
        self.committed_offset = self.reader.next_offset();
        if self.partition.position.parked.len() >= PARKED_MAX {
            self.broker.wait();
        }
        Ok(())
    }

    /// Sets the cap on the memory of the partition's state.
    pub(super) fn set_state_bytes_max(&mut self, bytes: usize) {
        self.state_store.set_bytes_max(bytes);
    }

    pub(super) fn state_bytes(&self) -> usize {
        self.state_store.bytes_used()
    }

    pub(super) fn halted_chains(&self) -> usize {
        self.state_store.halted().len()
    }

    pub(super) fn committed_offset(&self) -> i64 {
        self.committed_offset
    }

    /// Tells those who watch lag how far the worker has read. Recovery never uses this offset.
    pub(super) fn report_progress(&self, offset: i64) {
        self.reader.report(offset);
    }

    /// Writes the new events, their answers, the position on the decisions topic and any snapshot in one transaction.
    ///
    /// A crash before the transaction commits leaves none of them: the next worker reads the same submissions again.
    /// A crash afterwards leaves all of them, and the next worker goes on from the new position. After an error either
    /// may be the case, which is why this worker must not be used again.
    fn start_commit(&mut self) -> Result<()> {
        self.finish_commit()?;
        let was_rebuilt = false;
        let commit = self.partition.start_commit(&mut self.state_store, &self.outgoing, was_rebuilt)?;
        let answered = mem::take(&mut self.answered);
        self.in_flight = Some(InFlight { commit, answered, next_offset: self.reader.next_offset() });
        self.outgoing.clear();
        self.drop_outdated_backfills()?;
        if self.parked.is_empty() && self.lookups.is_empty() {
            return Ok(());
        }

        // A backfill or a look-up reads the trail, so it can start only once the tenant's earlier events are committed.
        self.finish_commit()?;
        for parked in self.parked.values_mut() {
            parked.start_backfill(&self.broker, self.archive, self.chainer.digester());
        }
        self.lookups.start(&self.broker, self.archive);
        Ok(())
    }

    /// Waits for the commit that is under way, if there is one.
    pub(super) fn finish_commit(&mut self) -> Result<()> {
        let Some(InFlight { commit, answered, next_offset }) = self.in_flight.take() else { return Ok(()) };
        commit.wait()?;
        answered.committed();
        self.committed_offset = next_offset;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.start_commit()?;
        self.finish_commit()
    }
}

// Reading the decisions topic.
impl Worker<'_> {
    /// Reads records until the batch is full, or none waits and no commit is under way. It answers or parks each, and
    /// gives how many it read.
    fn read_batch(&mut self, records_max: usize) -> Result<usize> {
        let mut records = 0;
        let mut bytes = 0;
        while records < records_max && bytes < BATCH_BYTES_MAX && self.may_park_more() {
            if self.in_flight.as_mut().is_some_and(|in_flight| in_flight.commit.has_ended()) {
                self.finish_commit()?;
            }
            let expected_offset = self.reader.next_offset();
            let record = match self.read_record(self.wait_after(records))? {
                Some(record) => record,
                None if self.in_flight.is_some() => continue,
                None => break,
            };
            if record.offset < expected_offset {
                return Err(Error::failed("the decisions topic has gone back, as when it is made anew"));
            }
            if record.has_unknown_schema && record.offset >= self.partition.position.next {
                // Passing over the record would lose a decision, so the partition stops just before it.
                self.commit_before_halting()?;
                return Err(unknown_schema(record.offset));
            }
            records += 1;
            bytes += record.bytes;
            self.accept(record.offset, record.submission)?;
        }
        Ok(records)
    }

    /// How long to wait for a record, once the batch has this many.
    fn wait_after(&self, records: usize) -> Duration {
        if self.in_flight.is_some() {
            WAIT_WHEN_COMMITTING
        } else if records > 0 {
            Duration::ZERO
        } else if self.parked.is_empty() && self.lookups.is_empty() {
            WAIT_WHEN_IDLE
        } else {
            WAIT_WHEN_PARKED
        }
    }

    /// After a restart, all that was parked must be read again, however much it is.
    fn may_park_more(&self) -> bool {
        let position = &self.partition.position;
        let is_reading_again = self.reader.next_offset() < position.next;
        is_reading_again || position.parked.len() < PARKED_MAX
    }

    fn read_record(&mut self, wait: Duration) -> Result<Option<InputRecord>> {
        let mut record = None;
        self.reader.next(wait, &mut |entry| {
            let payload = entry.payload.unwrap_or_default();
            record = Some(InputRecord {
                offset: entry.offset,
                bytes: payload.len(),
                has_unknown_schema: Submission::codec().is_of_another_schema(payload),
                submission: Submission::decode(payload),
            });
        })?;
        Ok(record)
    }

    /// Sends the answers to what came before the record at which the partition halts.
    fn commit_before_halting(&mut self) -> Result<()> {
        self.finish_commit()?;
        self.partition.check_topic()?;
        if !self.outgoing.is_empty() {
            self.commit()?;
        }
        Ok(())
    }

    /// Moves the position past a record, and hands its submission on unless it is unreadable or was answered before.
    fn accept(&mut self, offset: i64, submission: Result<Submission>) -> Result<()> {
        let position = &mut self.partition.position;
        let is_new = offset >= position.next;
        position.next = position.next.max(offset + 1);
        let submission = match submission {
            Ok(submission) => submission,
            Err(error) => {
                tracing::error!(offset, "passing over a record on the decisions topic: {error}");
                return Ok(());
            }
        };
        if !is_new {
            // The record is read again after a restart. If it was parked, it passed the checks below the first time.
            if position.parked.contains(&offset) {
                self.answer_or_park(offset, submission)?;
            }
            return Ok(());
        }
        if let Some(origin) = &submission.origin
            && let Some(source) = &origin.place
            && !self.advance_source(source)
        {
            return Ok(());
        }
        let (appended_at, sent_at) = self.reader.times();
        if let Some(appended_at) = appended_at {
            let clocks = Clocks { writer: sent_at, reference: appended_at };
            if let Some(declined) = decline_wrong_clock(&mut self.state_store, &submission, clocks)? {
                return self.stage_answer(submission, |_, _| Ok(declined));
            }
        }
        self.answer_or_park(offset, submission)
    }

    /// Notes that a request has been taken from its requests partition. Gives false if it was taken before.
    ///
    /// An evaluator repeats work after a crash, but always in order, so the highest offset is enough to tell a repeat.
    fn advance_source(&mut self, source: &SourceOffset) -> bool {
        let name = format!("{}/{}", source.topic_id, source.partition);
        let last_taken = self.partition.position.sources.entry(name).or_insert(-1);
        if source.offset <= *last_taken {
            return false;
        }
        *last_taken = source.offset;
        true
    }
}

// Parking the tenants that need a backfill.
impl Worker<'_> {
    /// Answers a submission, or parks it if its tenant must wait for a backfill.
    fn answer_or_park(&mut self, offset: i64, mut submission: Submission) -> Result<()> {
        let tenant = submission.draft.tenant.clone();
        // A stop overtakes all that is parked, since a backfill may be waiting for an archive that is down.
        let is_stop = stop::is_change(&submission.draft);
        if submission.intent == Intent::SetDefault {
            if !is_stop {
                self.wait_for_parked_tenants(offset)?;
            }
        } else if !self.state_store.owns(&tenant) {
            tracing::error!(offset, %tenant, "passing over a record on the wrong partition of the decisions topic");
            return Ok(());
        }
        let parked_offsets = &self.partition.position.parked;
        let has_no_room = parked_offsets.len() >= PARKED_PROPOSALS_MAX && !parked_offsets.contains(&offset);
        if has_no_room && submission.intent == Intent::Decide && self.parked.contains_key(&tenant) {
            let declined =
                Answer::declined(Status::Retry, "the tenant's new limits are still being counted; ask again");
            return self.stage_answer(submission, |_, _| Ok(declined));
        }
        if !is_stop && let Some(parked) = self.parked.get_mut(&tenant) {
            self.partition.position.parked.insert(offset);
            parked.submissions.push(ParkedSubmission { offset, submission });
            return Ok(());
        }
        if !self.looked_up.contains(&offset) && !self.resolve_from_recent(&mut submission.draft)? {
            return self.park_for_lookup(offset, submission);
        }
        let Some(backfill) = self.chainer.backfill(&mut self.state_store, &submission)? else {
            return self.answer(offset, submission, Ok(&MemoryCounterStore::default()));
        };

        let basis = backfill.basis();
        if let Some(finished) = self.finished_backfills.remove(&tenant)
            && finished.basis == basis
        {
            self.answer(offset, submission, Ok(&finished.counters))?;
            let is_still_needed = self.state_store.tenant_store(&tenant)?.head().tip.seq == backfill.last;
            if is_still_needed {
                self.finished_backfills.insert(tenant, finished);
            }
            return Ok(());
        }
        let mut parked = ParkedTenant::new(backfill, basis);
        self.partition.position.parked.insert(offset);
        parked.submissions.push(ParkedSubmission { offset, submission });
        self.parked.insert(tenant, parked);
        Ok(())
    }

    /// Answers every parked submission before the change of the default policy at `change_offset`. They came before
    /// the change, and must be decided under the policy of their own time.
    fn wait_for_parked_tenants(&mut self, change_offset: i64) -> Result<()> {
        while !self.parked.is_empty() {
            // The position is past the change already. Marking the change as parked makes the next worker read it again
            // after a crash.
            self.partition.position.parked.insert(change_offset);
            self.commit()?;
            while !self.resume_parked_tenants()? {
                self.broker.wait();
            }
        }
        Ok(())
    }

    /// Goes on with the tenants whose backfill has ended. Gives whether there were any.
    fn resume_parked_tenants(&mut self) -> Result<bool> {
        let mut results = Vec::new();
        for (tenant, parked) in &self.parked {
            if let Some(backfilled) = parked.take_result() {
                results.push((tenant.clone(), backfilled));
            }
        }
        let has_any = !results.is_empty();
        // All of them leave the map first, since answering can park a tenant again or look for results once more.
        let mut unparked = Vec::new();
        for (tenant, _) in &results {
            unparked.push(self.parked.remove(tenant).expect("the result came from a parked tenant"));
        }
        for ((tenant, backfilled), parked) in results.into_iter().zip(unparked) {
            self.resume_tenant(tenant, parked, backfilled)?;
        }
        Ok(has_any)
    }

    /// Drops the counters whose activation was declined, once their chain has grown and they can never be used.
    fn drop_outdated_backfills(&mut self) -> Result<()> {
        for (tenant, finished) in mem::take(&mut self.finished_backfills) {
            if self.state_store.tenant_store(&tenant)?.head().tip.seq == finished.basis.last {
                self.finished_backfills.insert(tenant, finished);
            }
        }
        Ok(())
    }

    fn resume_tenant(&mut self, tenant: Tenant, parked: ParkedTenant, backfilled: Backfilled) -> Result<()> {
        let failure = match backfilled {
            Ok(counters) => {
                tracing::info!(%tenant, waiting = parked.submissions.len(), "the new limits are counted");
                self.finished_backfills.insert(tenant, FinishedBackfill { basis: parked.basis, counters });
                None
            }
            Err(error) => {
                tracing::warn!(%tenant, "the new limits cannot be counted: {error}");
                Some(error)
            }
        };
        for ParkedSubmission { offset, submission } in parked.submissions {
            // One failure answers every submission that needs a backfill. Each would otherwise start its own, and fail.
            if let Some(error) = &failure
                && self.chainer.backfill(&mut self.state_store, &submission)?.is_some()
            {
                self.answer(offset, submission, Err(error))?;
            } else {
                self.answer_or_park(offset, submission)?;
            }
        }
        Ok(())
    }
}

// Finding the decisions that messages name.
impl Worker<'_> {
    /// Ties a message to the decision that it names. Gives false if that is not among the recent ones.
    fn resolve_from_recent(&mut self, draft: &mut Event) -> Result<bool> {
        let Some(name) = message::unresolved_name(draft) else { return Ok(true) };
        if self.recent.is_none() {
            // Each event must be either committed or staged.
            self.finish_commit()?;
            let mut recent = RecentDecisions::load(&*self.broker, self.number)?;
            self.partition.staged_events().for_each(|event| recent.add(&event));
            self.recent = Some(recent);
        }
        let Some(decision) = self.recent.as_ref().and_then(|recent| recent.find(&draft.tenant, name)) else {
            return Ok(false);
        };
        message::resolve(draft, &decision);
        Ok(true)
    }

    fn park_for_lookup(&mut self, offset: i64, submission: Submission) -> Result<()> {
        if !self.lookups.has_room_for(&submission.draft.tenant) {
            let cause = Error::failed("too many messages wait for that");
            return self.decline_lookup(offset, submission, &cause);
        }
        self.partition.position.parked.insert(offset);
        self.lookups.add(ParkedSubmission { offset, submission });
        Ok(())
    }

    /// Goes on with the messages whose search has ended. Gives whether there were any.
    fn finish_lookups(&mut self) -> Result<bool> {
        let finished = self.lookups.take_finished();
        let has_any = !finished.is_empty();
        for LookedUp { message: ParkedSubmission { offset, submission }, failure } in finished {
            if let Some(cause) = failure {
                self.decline_lookup(offset, submission, &cause)?;
            } else {
                self.looked_up.insert(offset);
                self.answer_or_park(offset, submission)?;
            }
        }
        Ok(has_any)
    }

    fn decline_lookup(&mut self, offset: i64, submission: Submission, cause: &Error) -> Result<()> {
        self.partition.position.parked.remove(&offset);
        self.stage_answer(submission, |_, submission| Ok(decline_failed_lookup(submission.intent, cause)))
    }
}

// Answering a submission.
impl Worker<'_> {
    /// Runs the chainer's step on a submission, unless its chain is halted.
    fn answer(
        &mut self,
        offset: i64,
        submission: Submission,
        backfilled: Result<&MemoryCounterStore, &Error>,
    ) -> Result<()> {
        self.partition.position.parked.remove(&offset);
        self.looked_up.remove(&offset);
        self.stage_answer(submission, |worker, submission| {
            let tenant = &submission.draft.tenant;
            if let Some(why) = worker.state_store.halted().get(tenant) {
                let what = format!("the chain of {tenant} is halted, so nothing may go ahead");
                return Ok(retry_later(&what, submission.intent, format_args!("{why}; then restart the chainer")));
            }
            worker.chainer.answer(&mut worker.state_store, submission, backfilled)
        })
    }

    /// Puts the answer that `make_answer` gives, and its events, into the next commit. For a record of a stalled batch
    /// of history, `make_answer` is not called.
    fn stage_answer(
        &mut self,
        mut submission: Submission,
        make_answer: impl FnOnce(&mut Self, Submission) -> Result<Answer>,
    ) -> Result<()> {
        let mut origin = submission.origin.take();
        // The evaluator keeps a refused record's bytes if no policy that it knows of withholds anything. The policy in
        // force may be newer than those.
        if let Some(origin) = &mut origin
            && !origin.record.is_empty()
        {
            let policy = self.chainer.next_policy(&mut self.state_store, &submission)??;
            if policy.record.withholds() {
                origin.record.clear();
            }
        }
        let tenant = submission.draft.tenant.clone();
        let request_id = message::senders_id(&submission.draft);
        let traceparent = submission.draft.traceparent().map(String::from);
        let recorded_at = submission.draft.recorded_at;
        let asked = Asked::of(&submission);
        let history_batch = match &origin {
            Some(origin) if submission.intent == Intent::Ingest => Some(batch_of(&origin.correlation)),
            _ => None,
        };

        let answer = match self.stalled_history.get(&tenant) {
            Some(stalled) if history_batch == Some(stalled.id.as_slice()) => stalled.answer.clone(),
            _ => make_answer(self, submission)?,
        };
        if let Some(batch) = history_batch
            && answer.status == Status::Retry
        {
            self.stalled_history.insert(tenant.clone(), StalledBatch { id: batch.to_vec(), answer: answer.clone() });
        }

        self.answered.add(asked, &answer);
        if let Some(recent) = &mut self.recent {
            self.state_store.events.iter().for_each(|event| recent.add(event));
        }
        if let Some(origin) = origin {
            if let Some(traceparent) = traceparent {
                self.partition.stage_traceparent(self.outgoing.len(), traceparent);
            }
            self.outgoing.push(Outgoing { origin, tenant, request_id, recorded_at, answer });
        }
        self.partition.stage(&mut self.state_store)
    }
}

fn unknown_schema(offset: i64) -> Error {
    Error::damaged(format!(
        "the record at offset {offset} of the decisions topic has an Avro schema that this version does not know, so its partition is halted; upgrade the chainer"
    ))
}
