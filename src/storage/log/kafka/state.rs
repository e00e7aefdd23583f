//! Commits and restores the work of one chainer partition.
//!
//! One transaction writes the events, the changed policies, the answers, the position and any part of a snapshot that
//! is due. The state is restored from the last snapshot and its tail, which is the events that were written after it.

pub use super::{answers::Outgoing, position::Position};

use super::{
    answers::AnswerRouter,
    broker::{Broker, Producer},
    config::CONFIG_PARTITION,
    handle::Kafka,
    older_ids::Pieces,
    position::POSITION_KEY,
    restore::{self, Saved},
    snapshots::{MustSave, Snapshots},
    topic::Topic,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{Event, Kind, Row},
};
use crate::encoding::avro::{Record, Setting, State};
use crate::storage::log::{StateStore, memory::MemoryStateStore};
use std::{collections::BTreeSet, sync::Arc};

/// The events of the next commit.
#[derive(Default)]
struct Staged {
    records: Vec<AuditRecord>,
    /// The tenants whose policy must be published on the config topic.
    changed_policies: BTreeSet<Tenant>,
    /// The tenants that have an erasure among the events.
    erasing: BTreeSet<Tenant>,
}

struct AuditRecord {
    key: String,
    value: Vec<u8>,
}

pub struct Partition {
    broker: Arc<dyn Broker>,
    number: i32,
    writer: Box<dyn Producer>,
    pub position: Position,
    answers: AnswerRouter,
    snapshots: Snapshots,
    /// The hash of the default policy in the last save.
    saved_default_policy: Option<String>,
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
            snapshots: Snapshots::new(broker.clone(), number),
            broker,
            number,
            writer,
            position,
            saved_default_policy: None,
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
        self.saved_default_policy = state_store.default_policy()?;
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
            match Row::kind(&event) {
                Some(Kind::PolicyActivated) => {
                    self.staged.changed_policies.insert(event.tenant);
                }
                Some(Kind::Erased) => {
                    self.staged.erasing.insert(event.tenant);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Commits the state store's new events with their answers. If the state was just `rebuilt`, the commit also writes
    /// a snapshot and publishes every tenant's policy again.
    pub fn commit(&mut self, state_store: &mut MemoryStateStore, outgoing: &[Outgoing], rebuilt: bool) -> Result<()> {
        self.stage(state_store)?;
        let mut staged = std::mem::take(&mut self.staged);
        if rebuilt {
            for (tenant, _) in state_store.heads() {
                staged.changed_policies.insert(tenant.clone());
            }
        }
        self.position.tail_events += staged.records.len() as u64;
        state_store.drop_empty_tenants();
        state_store.measure();
        let must_save = if rebuilt { MustSave::Everything } else { self.must_save(&staged, state_store)? };
        let snapshot_records = self.snapshots.prepare(&*self.writer, &mut self.position, state_store, must_save)?;
        self.saved_default_policy = state_store.default_policy()?;
        self.answers.prepare(outgoing)?;

        self.writer.transact(&mut || {
            self.send_events(&staged.records)?;
            for tenant in &staged.changed_policies {
                self.send_policy(state_store, tenant)?;
            }
            for answer in outgoing {
                self.answers.send(&*self.writer, answer)?;
            }
            self.snapshots.send(&*self.writer, &snapshot_records)?;
            self.send_position()
        })
    }

    /// A tenant's tail is folded under one policy and from whole payloads, so it may hold no activation and no erasure.
    fn must_save(&self, staged: &Staged, state_store: &mut MemoryStateStore) -> Result<MustSave> {
        let tenants = &staged.changed_policies | &staged.erasing;
        if tenants.is_empty() && state_store.default_policy()? == self.saved_default_policy {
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

    /// Publishes a tenant's own policy on the config topic, or deletes the key if the tenant follows the default.
    fn send_policy(&self, state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<()> {
        let value = match own_policy_document(state_store, tenant)? {
            Some(document) => Some(Setting { value: document }.encode()?),
            None => None,
        };
        let topic = self.broker.address().topic(Topic::Config);
        let key = format!("policy/{tenant}");
        self.writer.send(&topic, Some(CONFIG_PARTITION), &key, value.as_deref(), &[])
    }

    fn send_position(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.position).or_failed("cannot write the position")?;
        let value = State { generation: 0, bytes: json }.encode()?;
        let topic = self.broker.address().topic(Topic::State);
        self.writer.send(&topic, Some(self.number), POSITION_KEY, Some(&value), &[])
    }
}

fn own_policy_document(state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<Option<String>> {
    let head = state_store.tenant_store(tenant)?.head();
    if !head.own_policy {
        return Ok(None);
    }
    let Some(hash) = head.policy.clone() else { return Ok(None) };
    state_store.document(&hash)
}
