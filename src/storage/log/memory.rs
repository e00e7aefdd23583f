//! A ledger in memory, and its snapshot. The Kafka chainer holds one for each partition.

pub use crate::compat::types::storage_log_memory::*;

use super::{HOLD_GRACE, Head, IdempotencyRecord, RETRY_HORIZON, StateStore, TenantStore, is_past_retry_horizon};
use crate::domain::{
    Context, Error, Result, Tenant,
    approval::Hold,
    decision::{CounterStore, MemoryCounterStore, Sum},
    digest::{Digest, Key},
    event::{Event, Seq},
    message::Decision,
    policy::tracker::Tracker,
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};

#[derive(Default, Serialize, Deserialize)]
pub struct MemoryStateStore {
    #[serde(rename = "books")]
    tenant_stores: BTreeMap<Tenant, MemoryTenantStore>,
    default_policy: Option<String>,
    documents: BTreeMap<String, String>,
    /// Chains whose state could not be rebuilt, each with the reason. Nothing may be added to them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    halted: BTreeMap<Tenant, String>,
    /// Which partition this is, of how many. `None` holds every tenant.
    #[serde(skip)]
    pub share: Option<(i32, i32)>,
    /// Appended and not yet taken.
    #[serde(skip)]
    pub events: Vec<Event>,
}

#[derive(Default, Serialize, Deserialize)]
struct MemoryTenantStore {
    head: Head,
    holds: BTreeMap<String, Hold>,
    /// What answers have in common; `Answered` points here.
    forms: Vec<Decision>,
    #[serde(skip)]
    form_index: HashMap<Key, u32>,
    #[serde(skip)]
    answers: HashMap<Key, Answered>,
    #[serde(skip)]
    order: VecDeque<(Seq, Key)>,
    /// The answers up to this event are stored outside the snapshot, if they are still needed.
    #[serde(skip)]
    spilled_through: Seq,
    #[serde(skip)]
    counters: MemoryCounterStore,
}

/// The part of an answer that is its own, packed since there are many.
#[derive(Clone, Copy)]
struct Answered([u8; 76]);

impl Answered {
    fn number(&self, at: usize) -> i64 {
        i64::from_be_bytes(std::array::from_fn(|index| self.0[at + index]))
    }
}

/// The partition that holds a tenant's chain. It depends on nothing but the name and the count.
pub fn partition_of(tenant: &Tenant, partitions: i32) -> i32 {
    let digest = Digest::of(tenant.as_str());
    (u32::from_be_bytes(std::array::from_fn(|index| digest.0[index])) % partitions as u32) as i32
}

/// The most ids that one tenant may have within the retry horizon: ten minutes at 33,000 a second, about 4 GB.
const IDS_MAX: usize = 24_000_000;
/// An id and its `Answered`.
const ID_ENTRY_BYTES: usize = 16 + 76;

/// Answers of one tenant that are too old for the snapshot, which holds `RETRY_HORIZON` events' worth, but are within
/// the horizon by time. They never change, so each is stored once however many snapshots follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct OlderIds {
    pub tenant: Tenant,
    pub last: Seq,
    #[serde(with = "serde_bytes")]
    entries: Vec<u8>,
}

const SNAPSHOT_MAGIC: &[u8] = b"precedent snapshot 1\n";

impl MemoryStateStore {
    pub fn heads(&self) -> impl Iterator<Item = (&Tenant, &Head)> {
        self.tenant_stores
            .iter()
            .map(|(tenant, tenant_store)| (tenant, &tenant_store.head))
            .filter(|(_, head)| head.tip.seq > 0)
    }

    pub fn halted(&self) -> &BTreeMap<Tenant, String> {
        &self.halted
    }

    /// Records how rebuilding a chain ended. What a failed rebuild left is dropped.
    pub fn rebuilt(&mut self, tenant: &Tenant, failure: Option<Error>) {
        let Some(error) = failure else { return drop(self.halted.remove(tenant)) };
        self.tenant_stores.remove(tenant);
        self.halted.insert(tenant.clone(), error.to_string());
    }

    /// How many entries a snapshot would hold, roughly.
    pub fn size(&self) -> usize {
        self.tenant_stores
            .values()
            .map(|tenant_store| tenant_store.answers.len().min(RETRY_HORIZON as usize) + tenant_store.holds.len())
            .sum()
    }

    /// Gives the answers that have become too old for the snapshot since the last call, in pieces of a given size.
    pub(crate) fn spill_ids(&mut self, piece_bytes: usize) -> Vec<OlderIds> {
        let mut pieces = Vec::new();
        for (tenant, tenant_store) in &mut self.tenant_stores {
            let last = tenant_store.head.tip.seq - RETRY_HORIZON;
            let mut entries = tenant_store.answers_between(tenant_store.spilled_through, last).peekable();
            while entries.peek().is_some() {
                let mut piece = OlderIds { tenant: tenant.clone(), last: 0, entries: Vec::new() };
                for (id, answer) in entries.by_ref().take(piece_bytes / ID_ENTRY_BYTES) {
                    piece.last = answer.number(0);
                    piece.entries.extend_from_slice(&id.0);
                    piece.entries.extend_from_slice(&answer.0);
                }
                pieces.push(piece);
            }
            drop(entries);
            tenant_store.spilled_through = last;
        }
        pieces
    }

    /// Takes back a piece from `spill_ids` after `restore`. The newest piece must come first.
    pub(crate) fn restore_ids(&mut self, piece: &OlderIds) {
        let Some(tenant_store) = self.tenant_stores.get_mut(&piece.tenant) else { return };
        tenant_store.spilled_through = tenant_store.spilled_through.max(piece.last);
        for mut entry in piece.entries.chunks_exact(ID_ENTRY_BYTES).rev() {
            let id = Key(take(&mut entry));
            let answer = Answered(take(&mut entry));
            tenant_store.order.push_front((answer.number(0), id));
            tenant_store.answers.entry(id).or_insert(answer);
        }
    }

    /// Whether any id of the tenant's events up to `last` is still remembered.
    pub(crate) fn remembers_ids_through(&self, tenant: &Tenant, last: Seq) -> bool {
        self.tenant_stores
            .get(tenant)
            .and_then(|tenant_store| tenant_store.order.front())
            .is_some_and(|(oldest, _)| *oldest <= last)
    }

    pub(crate) fn forget_ids_through(&mut self, tenant: &Tenant, last: Seq) {
        if let Some(tenant_store) = self.tenant_stores.get_mut(tenant) {
            tenant_store.forget_while(|seq, _, _| seq <= last);
            tenant_store.answers.shrink_to(2 * tenant_store.order.len());
            tenant_store.order.shrink_to(2 * tenant_store.order.len());
        }
    }

    /// JSON for the small parts, then each book's answers and counters packed.
    pub fn snapshot(&mut self) -> Result<Vec<u8>> {
        self.tenant_stores.retain(|_, tenant_store| tenant_store.head.tip.seq > 0);
        let in_force: Vec<_> = self
            .tenant_stores
            .values()
            .filter_map(|tenant_store| tenant_store.head.policy.as_ref())
            .chain(&self.default_policy)
            .collect();
        self.documents.retain(|hash, _| in_force.contains(&hash));
        for MemoryTenantStore { holds, head, .. } in self.tenant_stores.values_mut() {
            holds.retain(|_, hold| hold.expires_at.plus(HOLD_GRACE) > head.clock);
        }
        let mut out = SNAPSHOT_MAGIC.to_vec();
        let mut section = |bytes: Vec<u8>| out.extend([(bytes.len() as u64).to_be_bytes().to_vec(), bytes].concat());
        section(serde_json::to_vec(self).or_failed("cannot write a snapshot")?);
        for tenant_store in self.tenant_stores.values() {
            let (mut answers, mut counters) = (Vec::new(), Vec::new());
            for (id, answer) in tenant_store.answers_between(tenant_store.head.tip.seq - RETRY_HORIZON, Seq::MAX) {
                [&id.0[..], &answer.0].iter().for_each(|part| answers.extend_from_slice(part));
            }
            for (tracker, key, at, sum) in tenant_store.counters.entries() {
                [&tracker.0[..], &key.0, &at.0.to_be_bytes(), &sum.to_bytes()]
                    .iter()
                    .for_each(|part| counters.extend_from_slice(part));
            }
            section(answers);
            section(counters);
        }
        Ok(out)
    }

    pub fn restore(snapshot: &[u8]) -> Result<Self> {
        let unreadable = || Error::damaged("the chainer's snapshot is unreadable, or of a newer format than 1");
        let mut rest = snapshot.strip_prefix(SNAPSHOT_MAGIC).ok_or_else(unreadable)?;
        let mut section = || {
            let length = u64::from_be_bytes(take(&mut rest));
            rest.split_off(..length as usize).ok_or_else(unreadable)
        };
        let mut state_store: Self = serde_json::from_slice(section()?).map_err(|_| unreadable())?;
        for tenant_store in state_store.tenant_stores.values_mut() {
            tenant_store.form_index = tenant_store.forms.iter().map(form_key).zip(0..).collect();
            for mut entry in section()?.chunks_exact(ID_ENTRY_BYTES) {
                tenant_store.keep(Key(take(&mut entry)), Answered(take(&mut entry)));
            }
            for mut entry in section()?.chunks_exact(40 + Sum::BYTES) {
                let (tracker, key, at) =
                    (Key(take(&mut entry)), Key(take(&mut entry)), Time(i64::from_be_bytes(take(&mut entry))));
                tenant_store.counters.insert(tracker, key, at, Sum::from_bytes(&take(&mut entry)));
            }
        }
        Ok(state_store)
    }
}

/// The next `N` bytes; zeros if there are too few.
fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    bytes.split_off(..N).and_then(|taken| taken.try_into().ok()).unwrap_or([0; N])
}

fn form_key(form: &Decision) -> Key {
    let Decision { outcome, enforced, rule, reason, policy_hash, expires_at, .. } = form;
    Key::of(
        serde_json::to_vec(&(*outcome as u8, enforced, rule, reason, policy_hash, expires_at.map(|span| span.0)))
            .unwrap_or_default(),
    )
}

/// The 12 bytes of an event id.
fn pack_id(id: Option<&str>) -> [u8; 12] {
    let number = id.and_then(|id| u128::from_str_radix(id.strip_prefix("evt_")?, 16).ok()).unwrap_or(0);
    take(&mut &number.to_be_bytes()[4..])
}

fn unpack_id(bytes: [u8; 12]) -> Option<String> {
    let number = bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
    (number != 0).then(|| format!("evt_{number:024x}"))
}

impl MemoryTenantStore {
    fn keep(&mut self, id: Key, answer: Answered) {
        let seq = answer.number(0);
        if self.answers.insert(id, answer).is_none_or(|earlier| earlier.number(0) != seq) {
            self.order.push_back((seq, id));
        }
        self.forget_while(is_past_retry_horizon);
    }

    /// Forgets the oldest answers for as long as the test holds for their event's place and time.
    fn forget_while(&mut self, is_expired: impl Fn(Seq, Time, &Head) -> bool) {
        while let Some(&(seq, id)) = self.order.front() {
            // An id that was used again past the horizon has a later answer, which stays.
            if let Some(answer) = self.answers.get(&id).filter(|answer| answer.number(0) == seq) {
                if !is_expired(seq, Time(answer.number(8)), &self.head) {
                    return;
                }
                self.answers.remove(&id);
            }
            self.order.pop_front();
        }
    }

    /// The answers of the events after `after` and up to `last`, in order.
    fn answers_between(&self, after: Seq, last: Seq) -> impl Iterator<Item = (&Key, &Answered)> {
        let start = self.order.partition_point(|(seq, _)| *seq <= after);
        let within = self.order.range(start..).take_while(move |(seq, _)| *seq <= last);
        within.filter_map(|(seq, id)| Some((id, self.answers.get(id).filter(|answer| answer.number(0) == *seq)?)))
    }
}

impl StateStore for MemoryStateStore {
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore> {
        Ok(self.tenant_stores.entry(tenant.clone()).or_default())
    }

    fn owns(&self, tenant: &Tenant) -> bool {
        self.share.is_none_or(|(partition, partitions)| partition_of(tenant, partitions) == partition)
    }

    fn default_policy(&mut self) -> Result<Option<String>> {
        Ok(self.default_policy.clone())
    }

    fn set_default_policy(&mut self, hash: &str) -> Result<()> {
        self.default_policy = Some(hash.to_owned());
        Ok(())
    }

    fn document(&mut self, hash: &str) -> Result<Option<String>> {
        Ok(self.documents.get(hash).cloned())
    }

    fn put_document(&mut self, hash: &str, document: &str) -> Result<()> {
        self.documents.insert(hash.to_owned(), document.to_owned());
        Ok(())
    }

    fn append(&mut self, event: Event) -> Result<()> {
        self.events.push(event);
        Ok(())
    }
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
        let (seq, at, mut rest) = (answer.number(0), Time(answer.number(8)), &answer.0[16..]);
        let (request_hash, event_id, released) =
            (Digest(take(&mut rest)), unpack_id(take(&mut rest)), unpack_id(take(&mut rest)));
        let form = self.forms.get(u32::from_be_bytes(take(&mut rest)) as usize).cloned();
        Ok(form.zip(event_id).map(|(form, event_id)| {
            let expires_at = form.expires_at.map(|span| at.plus(span.0));
            IdempotencyRecord { request_hash, decision: Decision { event_id, seq, at, released, expires_at, ..form } }
        }))
    }

    fn remember(&mut self, id: Key, IdempotencyRecord { request_hash, decision }: IdempotencyRecord) -> Result<()> {
        let own = [
            &decision.seq.to_be_bytes()[..],
            &decision.at.0.to_be_bytes(),
            &request_hash.0,
            &pack_id(Some(&decision.event_id)),
            &pack_id(decision.released.as_deref()),
        ]
        .concat();
        // A form keeps the span to expiry in place of the time.
        let expires_at = decision.expires_at.map(|time| time.minus(decision.at.0));
        let form = Decision { event_id: String::new(), seq: 0, at: Time(0), released: None, expires_at, ..decision };
        let index = *self.form_index.entry(form_key(&form)).or_insert_with(|| {
            self.forms.push(form);
            self.forms.len() as u32 - 1
        });
        self.keep(id, Answered(take(&mut &[own, index.to_be_bytes().to_vec()].concat()[..])));
        Ok(())
    }

    fn has_room_for_id(&mut self) -> bool {
        self.answers.len() < IDS_MAX
    }

    fn hold(&mut self, id: &str) -> Result<Option<Hold>> {
        Ok(self.holds.get(id).cloned())
    }

    fn put_hold(&mut self, hold: Hold) -> Result<()> {
        match hold.closed {
            Some(_) => self.holds.remove(&hold.id),
            None => self.holds.insert(hold.id.clone(), hold),
        };
        Ok(())
    }

    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()> {
        self.counters.keep_only(keep);
        backfilled.entries().for_each(|(tracker, key, at, sum)| self.counters.insert(tracker, key, at, sum));
        Ok(())
    }
}
