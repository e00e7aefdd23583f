//! One tenant's state in memory.

use super::{answers::Answers, packed_answer::PackedAnswer};
use crate::domain::{
    Result,
    approval::{Ballot, Hold},
    decision::{
        CounterStore, MemoryCounterStore, Sum,
        origins::{Observation, SessionOrigins},
    },
    digest::Key,
    event::Seq,
    message::Decision,
    policy::tracker::Tracker,
    stop::Stop,
    time::Time,
};
use crate::storage::log::{HOLD_GRACE, Head, IdempotencyRecord, TenantStore};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The most ids that one tenant may have within the retry horizon: ten minutes at 33,000 a second, about 4 GB.
const IDS_MAX: usize = 24_000_000;
/// Finding the unused templates takes a pass over every answer, so it waits until there are this many templates.
const TEMPLATES_TO_SWEEP_MIN: usize = 256;

/// The fields that serde writes go into a snapshot's JSON section, so their names and order must not change.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MemoryTenantStore {
    pub head: Head,
    pub holds: BTreeMap<String, Ballot>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stops: Vec<Stop>,
    /// The parts that many answers have in common. Each `PackedAnswer` holds an index into this list.
    #[serde(rename = "forms")]
    templates: Vec<Decision>,
    /// Each template's index, by `template_key`.
    #[serde(skip)]
    template_indexes: HashMap<Key, u32>,
    /// The places in `templates` that no answer refers to. Stored answers hold indexes, so no template ever moves.
    #[serde(skip)]
    free_indexes: Vec<u32>,
    /// How many templates the last sweep kept.
    #[serde(skip)]
    templates_kept: usize,
    #[serde(skip)]
    pub answers: Answers,
    /// The answers up to this event are stored outside the snapshot, if they are still needed.
    #[serde(skip)]
    pub spilled_through: Seq,
    #[serde(skip)]
    pub counters: MemoryCounterStore,
    /// The tenant's clock when its expired state was last dropped to make room.
    #[serde(skip)]
    pub expired_at: Time,
}

impl MemoryTenantStore {
    /// Drops the holds that are past their grace period.
    pub fn drop_lapsed_holds(&mut self) {
        let clock = self.head.clock;
        self.holds.retain(|_, ballot| ballot.hold.expires_at.plus(HOLD_GRACE) > clock);
    }

    /// Rebuilds the look-up table of templates, which a snapshot leaves out.
    pub fn index_templates(&mut self) {
        self.template_indexes = self.templates.iter().map(template_key).zip(0..).collect();
    }

    /// Whether the templates in use have doubled since the last sweep.
    pub fn is_template_sweep_due(&self) -> bool {
        self.templates.len() - self.free_indexes.len() >= TEMPLATES_TO_SWEEP_MIN.max(2 * self.templates_kept)
    }

    /// Frees the place of each template that no remembered answer uses, and that is not in `used`.
    pub fn sweep_templates(&mut self, mut used: BTreeSet<u32>) {
        used.extend(self.answers.template_indexes());
        self.template_indexes.retain(|_, index| used.contains(index));
        self.templates.truncate(used.last().map_or(0, |last| *last as usize + 1));
        // The lowest place is taken first, so that the list's end can be cut off later.
        self.free_indexes = (0..self.templates.len() as u32).rev().filter(|index| !used.contains(index)).collect();
        self.templates_kept = used.len();
    }

    /// Gives a template's index, adding the template if it is new.
    fn intern(&mut self, template: Decision) -> u32 {
        let key = template_key(&template);
        if let Some(index) = self.template_indexes.get(&key) {
            return *index;
        }
        let index = self.free_indexes.pop().unwrap_or(self.templates.len() as u32);
        match self.templates.get_mut(index as usize) {
            Some(place) => *place = template,
            None => self.templates.push(template),
        }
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
    fn observe(&mut self, observation: &Observation) -> Result<()> {
        self.counters.observe(observation)
    }

    fn origins(&mut self, session: Key) -> Result<Option<&SessionOrigins>> {
        self.counters.origins(session)
    }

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
        Ok(self.ballot(id)?.map(|ballot| ballot.hold))
    }

    fn put_hold(&mut self, hold: Hold) -> Result<()> {
        self.put_ballot(hold.into())
    }

    fn ballot(&mut self, id: &str) -> Result<Option<Ballot>> {
        Ok(self.holds.get(id).cloned())
    }

    fn put_ballot(&mut self, ballot: Ballot) -> Result<()> {
        if ballot.hold.closed.is_some() {
            self.holds.remove(&ballot.hold.id);
        } else {
            self.holds.insert(ballot.hold.id.clone(), ballot);
        }
        Ok(())
    }

    fn stops(&mut self) -> Result<&[Stop]> {
        Ok(&self.stops)
    }

    fn set_stops(&mut self, stops: Vec<Stop>) -> Result<()> {
        self.stops = stops;
        Ok(())
    }

    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()> {
        self.counters.keep_only(keep);
        self.counters.adopt(backfilled);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{decision::Outcome, digest::Digest};

    /// Every answer has a template of its own, as when each is decided under another policy.
    fn record(seq: Seq) -> IdempotencyRecord {
        let decision = Decision {
            event_id: format!("evt_{seq:024x}"),
            seq,
            at: Time(seq),
            outcome: if seq % 2 == 0 { Outcome::Allow } else { Outcome::Block },
            enforced: true,
            rule: None,
            reason: None,
            policy_hash: Some(seq.to_string()),
            expires_at: None,
            released: None,
        };
        IdempotencyRecord { request_hash: Digest::of("request"), decision }
    }

    #[test]
    fn templates_are_bounded_by_the_answers_that_may_still_be_recalled() {
        let id = |seq: Seq| Key::of(seq.to_string());
        let mut store = MemoryTenantStore::default();
        store.remember(id(1), record(1)).unwrap();
        // This answer stands for one in a stored piece, which a restart brings back.
        let stored = *store.answers.get(&id(1)).unwrap();
        for seq in 2..5000 {
            store.remember(id(seq), record(seq)).unwrap();
            store.answers.forget_through(seq - 100);
            if store.is_template_sweep_due() {
                store.sweep_templates(BTreeSet::from([stored.template_index()]));
            }
            assert!(store.templates.len() <= TEMPLATES_TO_SWEEP_MIN);
            let oldest = (seq - 99).max(1);
            assert_eq!(store.recall(id(oldest)).unwrap(), Some(record(oldest)));
        }
        store.answers.push_oldest(id(1), stored);
        assert_eq!(store.recall(id(1)).unwrap(), Some(record(1)));
    }
}
