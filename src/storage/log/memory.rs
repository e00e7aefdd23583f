//! A ledger in memory, and its snapshot. The Kafka chainer holds one for each partition.

use super::{Book, HOLD_GRACE, Head, Ledger, RETRY_HORIZON, Recalled};
use crate::domain::{
    Context, Error, Result, Tenant,
    approval::Hold,
    decision::{MemoryTally, Sum, Tally},
    digest::{Digest, Key},
    event::{Event, Seq},
    message::Decision,
    policy::tracker::Tracker,
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};

#[derive(Default, Serialize, Deserialize)]
pub struct MemoryLedger {
    books: BTreeMap<Tenant, MemoryBook>,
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
struct MemoryBook {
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
    #[serde(skip)]
    tally: MemoryTally,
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

const SNAPSHOT_MAGIC: &[u8] = b"precedent snapshot 1\n";

impl MemoryLedger {
    pub fn heads(&self) -> impl Iterator<Item = (&Tenant, &Head)> {
        self.books.iter().map(|(tenant, book)| (tenant, &book.head)).filter(|(_, head)| head.tip.seq > 0)
    }

    pub fn halted(&self) -> &BTreeMap<Tenant, String> {
        &self.halted
    }

    /// Records how rebuilding a chain ended. What a failed rebuild left is dropped.
    pub fn rebuilt(&mut self, tenant: &Tenant, failure: Option<Error>) {
        let Some(error) = failure else { return drop(self.halted.remove(tenant)) };
        self.books.remove(tenant);
        self.halted.insert(tenant.clone(), error.to_string());
    }

    /// How many entries a snapshot would hold, roughly.
    pub fn size(&self) -> usize {
        self.books.values().map(|book| book.answers.len() + book.holds.len()).sum()
    }

    /// JSON for the small parts, then each book's answers and counters packed.
    pub fn snapshot(&mut self) -> Result<Vec<u8>> {
        self.books.retain(|_, book| book.head.tip.seq > 0);
        let in_force: Vec<_> =
            self.books.values().filter_map(|book| book.head.policy.as_ref()).chain(&self.default_policy).collect();
        self.documents.retain(|hash, _| in_force.contains(&hash));
        for MemoryBook { holds, head, .. } in self.books.values_mut() {
            holds.retain(|_, hold| hold.expires_at.plus(HOLD_GRACE) > head.clock);
        }
        let mut out = SNAPSHOT_MAGIC.to_vec();
        let mut section = |bytes: Vec<u8>| out.extend([(bytes.len() as u64).to_be_bytes().to_vec(), bytes].concat());
        section(serde_json::to_vec(self).or_failed("cannot write a snapshot")?);
        for book in self.books.values() {
            let (mut answers, mut counters) = (Vec::new(), Vec::new());
            for (id, answer) in book
                .order
                .iter()
                .filter_map(|(seq, id)| Some((id, book.answers.get(id).filter(|answer| answer.number(0) == *seq)?)))
            {
                [&id.0[..], &answer.0].iter().for_each(|part| answers.extend_from_slice(part));
            }
            for (tracker, key, at, sum) in book.tally.entries() {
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
        let mut ledger: Self = serde_json::from_slice(section()?).map_err(|_| unreadable())?;
        for book in ledger.books.values_mut() {
            book.form_index = book.forms.iter().map(form_key).zip(0..).collect();
            for mut entry in section()?.chunks_exact(16 + 76) {
                book.keep(Key(take(&mut entry)), Answered(take(&mut entry)));
            }
            for mut entry in section()?.chunks_exact(40 + Sum::BYTES) {
                let (tracker, key, at) =
                    (Key(take(&mut entry)), Key(take(&mut entry)), Time(i64::from_be_bytes(take(&mut entry))));
                book.tally.insert(tracker, key, at, Sum::from_bytes(&take(&mut entry)));
            }
        }
        Ok(ledger)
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

impl MemoryBook {
    fn keep(&mut self, id: Key, answer: Answered) {
        let seq = answer.number(0);
        if self.answers.insert(id, answer).is_none_or(|earlier| earlier.number(0) != seq) {
            self.order.push_back((seq, id));
        }
        while let Some((old, id)) = self.order.pop_front_if(|(old, _)| *old <= seq - RETRY_HORIZON) {
            if self.answers.get(&id).is_some_and(|answer| answer.number(0) == old) {
                self.answers.remove(&id);
            }
        }
    }
}

impl Ledger for MemoryLedger {
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn Book> {
        Ok(self.books.entry(tenant.clone()).or_default())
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

impl Tally for MemoryBook {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        self.tally.sum(tracker, key, at)
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.tally.add(tracker, key, at, sum)
    }
}

impl Book for MemoryBook {
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }

    fn recall(&mut self, id: Key) -> Result<Option<Recalled>> {
        let Some(answer) = self.answers.get(&id) else { return Ok(None) };
        let (seq, at, mut rest) = (answer.number(0), Time(answer.number(8)), &answer.0[16..]);
        let (request_hash, event_id, released) =
            (Digest(take(&mut rest)), unpack_id(take(&mut rest)), unpack_id(take(&mut rest)));
        let form = self.forms.get(u32::from_be_bytes(take(&mut rest)) as usize).cloned();
        Ok(form.zip(event_id).map(|(form, event_id)| {
            let expires_at = form.expires_at.map(|span| at.plus(span.0));
            Recalled { request_hash, decision: Decision { event_id, seq, at, released, expires_at, ..form } }
        }))
    }

    fn remember(&mut self, id: Key, Recalled { request_hash, decision }: Recalled) -> Result<()> {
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

    fn retrack(&mut self, keep: &[Key], seeded: &MemoryTally) -> Result<()> {
        self.tally.keep_only(keep);
        seeded.entries().for_each(|(tracker, key, at, sum)| self.tally.insert(tracker, key, at, sum));
        Ok(())
    }
}
