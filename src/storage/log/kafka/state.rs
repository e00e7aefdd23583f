//! Commits and restores the work of one chainer partition.
//!
//! One transaction writes the events, the changed settings, the answers and notices, the position and any part of a snapshot that
//! is due. The state is restored from the last snapshot and its tail, which is the events that were written after it.

pub use super::{answers::Outgoing, position::Position};

use super::{
    answers::AnswerRouter,
    broker::{Broker, Commit, Producer},
    handle::Kafka,
    notices::NoticeRouter,
    older_ids::Pieces,
    position::POSITION_KEY,
    publish::Unpublished,
    restore::{self, Saved},
    snapshots::{MustSave, Snapshots},
    topic::Topic,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    approval::HoldChange,
    event::{Event, Kind, Row},
};
use crate::encoding::avro::{Record, State};
use crate::storage::{
    log::{Controls, StateStore, memory::MemoryStateStore},
    metrics, slow,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The events of the next commit.
#[derive(Default)]
struct Staged {
    records: Vec<AuditRecord>,
    unpublished: Unpublished,
    /// The tenants that have an erasure among the events.
    erasing: BTreeSet<Tenant>,
    /// The trace contexts that answers repeat, by the answer's index in the commit.
    traceparents: BTreeMap<usize, String>,
}

struct AuditRecord {
    key: String,
    value: Vec<u8>,
}

/// A partition's transaction, from when its records are queued until it is known to have landed.
pub(crate) struct StartedCommit {
    commit: Box<dyn Commit>,
    hold_changes: Vec<HoldChange>,
    steps: slow::Steps,
}

impl StartedCommit {
    pub fn has_ended(&mut self) -> bool {
        self.commit.has_ended()
    }

    pub fn wait(mut self) -> Result<()> {
        self.commit.wait()?;
        self.steps.end("transaction");
        self.hold_changes.iter().for_each(metrics::hold_changed);
        Ok(())
    }
}

type SharedState = (Option<String>, Arc<Controls>);

pub struct Partition {
    broker: Arc<dyn Broker>,
    number: i32,
    writer: Arc<dyn Producer>,
    pub position: Position,
    answers: AnswerRouter,
    notices: NoticeRouter,
    snapshots: Snapshots,
    /// The hash of the default policy, and the controls, as the last save has them.
    saved_shared: SharedState,
    staged: Staged,
}

impl Partition {
    /// Fences the previous writer, and only then reads where it stopped.
    pub fn take_over(kafka: &Kafka, number: i32) -> Result<Self> {
        Self::take_over_on(Arc::new(kafka.clone()), number)
    }

    /// Like `take_over`, on any broker.
    pub fn take_over_on(broker: Arc<dyn Broker>, number: i32) -> Result<Self> {
        let writer = broker.transactional(&format!("chainer.{number}"))?;
        let position = Position::load(&*broker, number)?;
        Ok(Self {
            answers: AnswerRouter::new(broker.clone()),
            notices: NoticeRouter::new(broker.clone()),
            snapshots: Snapshots::new(broker.clone(), number),
            broker,
            number,
            writer: writer.into(),
            position,
            saved_shared: SharedState::default(),
            staged: Staged::default(),
        })
    }

    /// Gives the snapshot with its tail folded in by `fold`, which says whether an event was new to the state. Gives
    /// `None` if there is no sound snapshot, or if a part of it or of its tail is gone. The caller must then rebuild.
    pub fn restore(
        &mut self,
        mut fold: impl FnMut(&mut MemoryStateStore, Event) -> Result<bool>,
    ) -> Result<Option<MemoryStateStore>> {
        let Some(saved) = restore::read_saved(&*self.broker, self.number, &self.position)? else { return Ok(None) };
        let Saved { mut state_store, audit_offset, missing_events } = saved;
        let older_ids = Pieces::restore(&*self.broker, self.number, &self.position.older_ids, &mut state_store)?;
        let Some(older_ids) = older_ids else { return Ok(None) };

        let folded =
            restore::fold_tail(&*self.broker, self.number, audit_offset, |event| fold(&mut state_store, event))?;
        if folded != missing_events {
            // Retention has deleted a part of the tail, or the position is behind it.
            return Ok(None);
        }
        self.saved_shared = shared_state(&mut state_store)?;
        self.snapshots.older_ids = older_ids;
        Ok(Some(state_store))
    }

    /// Fails if the state topic shows another position now than at the take-over. Going on from an earlier position
    /// with a state that was rebuilt from the trail would answer some submissions twice.
    pub(crate) fn check_position(&self) -> Result<()> {
        let stored = Position::load(&*self.broker, self.number)?;
        if stored.next != self.position.next || stored.parked != self.position.parked {
            return Err(Error::failed("the chainer's position has moved since it took over"));
        }
        Ok(())
    }

    /// Fails if the decisions topic is known to be another than the one that this partition's offsets belong to.
    pub(crate) fn check_topic(&self) -> Result<()> {
        if let Some(id) = self.broker.topic_id_at_once(Topic::Decisions)
            && self.position.topic_id.as_ref() != Some(&id)
        {
            return Err(Error::failed("the decisions topic was made anew"));
        }
        Ok(())
    }

    /// Whether a snapshot is due or under way, so that the caller should commit even with no new events.
    pub fn wants_snapshot(&self) -> bool {
        self.snapshots.has_work(&self.position)
    }

    /// Takes the state store's new events for the next commit. Encoding them early is quicker, since they are still in
    /// the processor's cache.
    pub fn stage(&mut self, state_store: &mut MemoryStateStore) -> Result<()> {
        for event in state_store.events.drain(..) {
            let key = format!("{}/{}", event.tenant, event.seq);
            self.staged.records.push(AuditRecord { key, value: event.encode()? });
            self.staged.unpublished.add(&event);
            if Row::kind(&event) == Some(Kind::Erased) {
                self.staged.erasing.insert(event.tenant);
            }
        }
        Ok(())
    }

    /// The events of the next commit.
    pub(crate) fn staged_events(&self) -> impl Iterator<Item = Event> {
        self.staged.records.iter().filter_map(|record| Event::decode(&record.value).ok())
    }

    /// Makes the answer at this index of the next commit carry a trace context.
    pub(crate) fn stage_traceparent(&mut self, index: usize, traceparent: String) {
        self.staged.traceparents.insert(index, traceparent);
    }

    /// Makes the next commit publish what an earlier event did, as after the loss of the config topic.
    pub(crate) fn publish_again(&mut self, event: &Event) {
        self.staged.unpublished.add(event);
    }

    /// Commits the state store's new events with their answers. If the state was just `rebuilt`, the commit also writes
    /// a snapshot and publishes every tenant's policy again.
    pub fn commit(&mut self, state_store: &mut MemoryStateStore, outgoing: &[Outgoing], rebuilt: bool) -> Result<()> {
        self.start_commit(state_store, outgoing, rebuilt)?.wait()
    }

    /// As `commit`, without the wait. The caller may stage more meanwhile, but must wait before it commits again.
    pub(crate) fn start_commit(
        &mut self,
        state_store: &mut MemoryStateStore,
        outgoing: &[Outgoing],
        rebuilt: bool,
    ) -> Result<StartedCommit> {
        let mut steps = slow::Steps::new("a commit");
        self.stage(state_store)?;
        let mut staged = std::mem::take(&mut self.staged);
        if rebuilt {
            for (tenant, _) in state_store.heads() {
                staged.unpublished.chains.insert(tenant.clone());
            }
        }
        self.position.tail_events += staged.records.len() as u64;
        state_store.drop_empty_tenants();
        state_store.measure();
        let must_save = if rebuilt { MustSave::Everything } else { self.must_save(&staged, state_store)? };
        let snapshot_records = self.snapshots.prepare(&*self.writer, &mut self.position, state_store, must_save)?;
        self.saved_shared = shared_state(state_store)?;
        steps.end("snapshot");
        self.answers.prepare(outgoing)?;
        let hold_changes = std::mem::take(&mut state_store.hold_changes);
        self.notices.prepare(&hold_changes)?;

        steps.end("routes");
        let commit = self.writer.clone().start_commit(&mut || {
            self.send_events(&staged.records)?;
            staged.unpublished.send(&*self.writer, self.broker.address(), state_store)?;
            self.notices.send(&*self.writer, &hold_changes)?;
            for (index, answer) in outgoing.iter().enumerate() {
                let traceparent = staged.traceparents.get(&index).map(String::as_str);
                self.answers.send(&*self.writer, answer, traceparent)?;
            }
            self.snapshots.send(&*self.writer, &snapshot_records)?;
            self.send_position()?;
            steps.end("queue");
            Ok(())
        })?;
        Ok(StartedCommit { commit, hold_changes, steps })
    }

    /// A tenant's tail is folded under one policy and from whole payloads, so it may hold no activation and no erasure.
    fn must_save(&self, staged: &Staged, state_store: &mut MemoryStateStore) -> Result<MustSave> {
        let tenants = &staged.unpublished.chains | &staged.erasing;
        if tenants.is_empty() && shared_state(state_store)? == self.saved_shared {
            return Ok(MustSave::Nothing);
        }
        Ok(MustSave::Tenants(tenants))
    }

    fn send_events(&self, records: &[AuditRecord]) -> Result<()> {
        let topic = self.broker.address().topic(Topic::Audit);
        for record in records {
            self.writer.send(&topic, Some(self.number), &record.key, Some(&record.value), &[])?;
        }
        Ok(())
    }

    fn send_position(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.position).or_failed("cannot write the position")?;
        let value = State { generation: 0, bytes: json }.encode()?;
        let topic = self.broker.address().topic(Topic::State);
        self.writer.send(&topic, Some(self.number), POSITION_KEY, Some(&value), &[])
    }
}

fn shared_state(state_store: &mut MemoryStateStore) -> Result<SharedState> {
    Ok((state_store.default_policy()?, state_store.controls()?))
}
