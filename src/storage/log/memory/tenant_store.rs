//! One tenant's state in memory.

use super::{answers::Answers, packed_answer::PackedAnswer};
use crate::domain::{
    Result,
    approval::Hold,
    decision::{CounterStore, MemoryCounterStore, Sum},
    digest::Key,
    event::Seq,
    message::Decision,
    policy::tracker::Tracker,
    time::Time,
};
use crate::storage::log::{Head, IdempotencyRecord, TenantStore};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// The most ids that one tenant may have within the retry horizon: ten minutes at 33,000 a second, about 4 GB.
const IDS_MAX: usize = 24_000_000;

/// The fields that serde writes go into a snapshot's JSON section, so their names and order must not change.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MemoryTenantStore {
    pub head: Head,
    pub holds: BTreeMap<String, Hold>,
    /// The parts that many answers have in common. Each `PackedAnswer` holds an index into this list.
    #[serde(rename = "forms")]
    templates: Vec<Decision>,
    /// Each template's index, by `template_key`.
    #[serde(skip)]
    template_indexes: HashMap<Key, u32>,
    #[serde(skip)]
    pub answers: Answers,
    /// The answers up to this event are stored outside the snapshot, if they are still needed.
    #[serde(skip)]
    pub spilled_through: Seq,
    #[serde(skip)]
    pub counters: MemoryCounterStore,
}

impl MemoryTenantStore {
    /// Rebuilds the look-up table of templates, which a snapshot leaves out.
    pub fn index_templates(&mut self) {
        self.template_indexes = self.templates.iter().map(template_key).zip(0..).collect();
    }

    /// Gives a template's index, adding the template if it is new.
    fn intern(&mut self, template: Decision) -> u32 {
        let key = template_key(&template);
        if let Some(index) = self.template_indexes.get(&key) {
            return *index;
        }
        let index = self.templates.len() as u32;
        self.templates.push(template);
        self.template_indexes.insert(key, index);
        index
    }
}

/// Blanks the fields that a `PackedAnswer` holds. The expiry becomes a span from the decision's time, which many
/// decisions share.
fn template_of(decision: Decision) -> Decision {
    let expires_at = decision.expires_at.map(|time| time.minus(decision.at.0));
    Decision { event_id: String::new(), seq: 0, at: Time(0), released: None, expires_at, ..decision }
}

fn template_key(template: &Decision) -> Key {
    let Decision { outcome, enforced, rule, reason, policy_hash, expires_at, .. } = template;
    let expiry_span = expires_at.map(|span| span.0);
    let bytes = serde_json::to_vec(&(*outcome as u8, enforced, rule, reason, policy_hash, expiry_span));
    Key::of(bytes.unwrap_or_default())
}

impl CounterStore for MemoryTenantStore {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        self.counters.sum(tracker, key, at)
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.counters.add(tracker, key, at, sum)
    }
}

impl TenantStore for MemoryTenantStore {
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }

    fn recall(&mut self, id: Key) -> Result<Option<IdempotencyRecord>> {
        let Some(answer) = self.answers.get(&id) else { return Ok(None) };
        let Some(template) = self.templates.get(answer.template_index() as usize) else { return Ok(None) };
        let Some(event_id) = answer.event_id() else { return Ok(None) };
        let at = answer.at();
        let decision = Decision {
            event_id,
            seq: answer.seq(),
            at,
            released: answer.release_id(),
            expires_at: template.expires_at.map(|span| at.plus(span.0)),
            ..template.clone()
        };
        Ok(Some(IdempotencyRecord { request_hash: answer.request_hash(), decision }))
    }

    fn remember(&mut self, id: Key, record: IdempotencyRecord) -> Result<()> {
        let mut answer = PackedAnswer::new(&record);
        let template_index = self.intern(template_of(record.decision));
        answer.set_template_index(template_index);
        self.answers.push_newest(id, answer, &self.head);
        Ok(())
    }

    fn has_room_for_id(&mut self) -> bool {
        self.answers.len() < IDS_MAX
    }

    fn hold(&mut self, id: &str) -> Result<Option<Hold>> {
        Ok(self.holds.get(id).cloned())
    }

    fn put_hold(&mut self, hold: Hold) -> Result<()> {
        if hold.closed.is_some() {
            self.holds.remove(&hold.id);
        } else {
            self.holds.insert(hold.id.clone(), hold);
        }
        Ok(())
    }

    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()> {
        self.counters.keep_only(keep);
        for (tracker, key, at, sum) in backfilled.entries() {
            self.counters.insert(tracker, key, at, sum);
        }
        Ok(())
    }
}
