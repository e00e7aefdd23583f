//! Saves a `MemoryStateStore` a few tenants at a time, so that no save costs as much as the whole state.
//!
//! A save is a list of `Part`s, each encoded with postcard. Saves are joined in the order in which they were made, and
//! a tenant's latest one counts. They are stored on the state topic, so the variants and their fields must not change.

use super::{
    packed_answer::ENTRY_BYTES,
    snapshot::{encode_answers, restore_answers},
    store::MemoryStateStore,
    tenant_store::MemoryTenantStore,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    decision::{Sum, SumNumbers, origins::SessionOrigins},
    digest::Key,
    policy::baseline,
    time::Time,
};
use crate::storage::log::Controls;
use serde::{Deserialize, Serialize};
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound,
    sync::Arc,
};

const UNREADABLE: &str = "the chainer's snapshot is unreadable";

/// The most counter entries in one part.
const ENTRIES_PER_PART: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Part<'a> {
    /// What belongs to no tenant. Every save begins with it.
    Shared {
        default_policy: Option<String>,
        halted: BTreeMap<Tenant, String>,
    },
    Document {
        hash: &'a str,
        text: &'a str,
    },
    /// A tenant's head, holds and templates as JSON, and its answers as entries of `packed_answer`.
    Tenant {
        name: Tenant,
        json: &'a str,
        #[serde(with = "serde_bytes")]
        answers: &'a [u8],
    },
    /// Entries of one tracker of the tenant before.
    Counters {
        tracker: [u8; 16],
        entries: Vec<CounterEntry>,
    },
    /// The baseline and the stops for all tenants. It follows `Shared`, unless there are none.
    Controls(Controls),
    /// The origins of one session of the tenant before.
    Origins {
        session: [u8; 16],
        origins: Cow<'a, SessionOrigins>,
    },
}

/// A key, a time in milliseconds, and what was added then.
type CounterEntry = ([u8; 16], i64, SumNumbers);

impl MemoryStateStore {
    /// The tenants that follow `after` by name, until they hold about `bytes` of memory.
    pub(crate) fn tenants_after(&self, after: Option<&Tenant>, bytes: usize) -> Vec<Tenant> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let mut tenants = Vec::new();
        let mut taken_bytes = 0;
        for (tenant, tenant_store) in self.tenant_stores.range::<Tenant, _>((start, Bound::Unbounded)) {
            if taken_bytes >= bytes {
                break;
            }
            taken_bytes += tenant_store.estimated_bytes();
            tenants.push(tenant.clone());
        }
        tenants
    }

    /// Encodes these tenants. It adds the policy documents that they need, unless their hashes are in `saved_documents`.
    pub(crate) fn save(
        &mut self,
        tenants: &BTreeSet<Tenant>,
        saved_documents: &mut BTreeSet<String>,
    ) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        let shared = Part::Shared { default_policy: self.default_policy.clone(), halted: self.halted.clone() };
        write_part(&shared, &mut out)?;
        if *self.controls != Controls::default() {
            write_part(&Part::Controls(Controls::clone(&self.controls)), &mut out)?;
        }
        let mut needed_documents = Vec::from_iter(self.default_policy.clone());
        needed_documents.extend(self.controls.baseline.clone());
        for tenant in tenants {
            if let Some(tenant_store) = self.tenant_stores.get_mut(tenant) {
                tenant_store.drop_lapsed_holds();
                needed_documents.extend(tenant_store.head.policy.clone());
                write_tenant(tenant, tenant_store, &mut out)?;
            }
        }
        for hash in needed_documents.iter().flat_map(|name| baseline::hashes_in(name)) {
            if let Some(text) = self.documents.get(hash)
                && saved_documents.insert(hash.to_owned())
            {
                write_part(&Part::Document { hash, text }, &mut out)?;
            }
        }
        Ok(out)
    }

    /// The tenant whose part came last.
    fn loaded(&mut self, name: Option<&Tenant>) -> Result<&mut MemoryTenantStore> {
        name.and_then(|name| self.tenant_stores.get_mut(name)).ok_or_else(|| Error::damaged(UNREADABLE))
    }

    /// The state that joined saves hold.
    pub(crate) fn load(mut saves: &[u8]) -> Result<Self> {
        let mut state_store = Self::default();
        let mut last_tenant = None;
        while !saves.is_empty() {
            let (part, rest) = postcard::take_from_bytes(saves).or_damaged(UNREADABLE)?;
            saves = rest;
            match part {
                Part::Shared { default_policy, halted } => {
                    state_store.default_policy = default_policy;
                    state_store.halted = halted;
                    state_store.controls = Arc::default();
                }
                Part::Controls(controls) => state_store.controls = Arc::new(controls),
                Part::Document { hash, text } => {
                    state_store.documents.insert(hash.to_owned(), text.to_owned());
                }
                Part::Tenant { name, json, answers } => {
                    // The earlier copy goes first, so that the two are never in memory together.
                    state_store.tenant_stores.remove(&name);
                    state_store.tenant_stores.insert(name.clone(), read_tenant(json, answers)?);
                    last_tenant = Some(name);
                }
                Part::Origins { session, origins } => {
                    state_store.loaded(last_tenant.as_ref())?.counters.origins.insert(session, origins.into_owned());
                }
                Part::Counters { tracker, entries } => {
                    let tenant_store = state_store.loaded(last_tenant.as_ref())?;
                    for (key, at, sum) in entries {
                        tenant_store.counters.insert(Key(tracker), Key(key), Time(at), Sum::from_numbers(sum));
                    }
                }
            }
        }
        Ok(state_store)
    }
}

fn write_part(part: &Part, out: &mut Vec<u8>) -> Result<()> {
    *out = postcard::to_extend(part, mem::take(out)).or_failed("cannot write a snapshot")?;
    Ok(())
}

fn write_tenant(name: &Tenant, tenant_store: &MemoryTenantStore, out: &mut Vec<u8>) -> Result<()> {
    let json = serde_json::to_string(tenant_store).or_failed("cannot write a snapshot")?;
    let answers = encode_answers(tenant_store);
    write_part(&Part::Tenant { name: name.clone(), json: &json, answers: &answers }, out)?;

    for (session, origins) in tenant_store.counters.origins.sessions() {
        write_part(&Part::Origins { session, origins: Cow::Borrowed(origins) }, out)?;
    }
    let mut counters = tenant_store.counters.entries().peekable();
    while let Some(&(tracker, ..)) = counters.peek() {
        let mut entries = Vec::new();
        while entries.len() < ENTRIES_PER_PART
            && let Some((_, key, at, sum)) = counters.next_if(|(next_tracker, ..)| *next_tracker == tracker)
        {
            entries.push((key.0, at.0, sum.to_numbers()));
        }
        write_part(&Part::Counters { tracker: tracker.0, entries }, out)?;
    }
    Ok(())
}

fn read_tenant(json: &str, answers: &[u8]) -> Result<MemoryTenantStore> {
    let mut tenant_store: MemoryTenantStore = serde_json::from_str(json).or_damaged(UNREADABLE)?;
    if !answers.len().is_multiple_of(ENTRY_BYTES) {
        return Err(Error::damaged(UNREADABLE));
    }
    tenant_store.index_templates();
    restore_answers(&mut tenant_store, answers);
    Ok(tenant_store)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::decimal::Amount;

    fn count(state_store: &mut MemoryStateStore, name: &str, entries: i64) {
        let tenant_store = state_store.tenant_stores.entry(name.parse().unwrap()).or_default();
        for _ in 0..entries {
            tenant_store.head.tip.seq += 1;
            let seq = tenant_store.head.tip.seq;
            let mut sum = Sum::default();
            sum.amount = Amount { whole: seq as u128, fraction: 7 << 90 };
            tenant_store.counters.insert(
                Key::of((seq % 2).to_string()),
                Key::of((seq % 5).to_string()),
                Time(seq),
                sum,
            );
        }
    }

    fn names(names: &[&str]) -> BTreeSet<Tenant> {
        names.iter().map(|name| name.parse().unwrap()).collect()
    }

    #[test]
    fn the_latest_save_of_each_tenant_counts() {
        let mut state_store = MemoryStateStore::default();
        let documents = &mut BTreeSet::new();
        state_store.documents.insert("hash".to_owned(), "text".to_owned());
        state_store.default_policy = Some("hash".to_owned());
        count(&mut state_store, "a", 3 * ENTRIES_PER_PART as i64);
        count(&mut state_store, "b", 3);
        let mut saves = state_store.save(&names(&["a", "b"]), documents).unwrap();

        count(&mut state_store, "b", 2);
        let second = state_store.save(&names(&["b"]), documents).unwrap();
        assert!(second.len() < saves.len() / 100);
        saves.extend(second);

        let mut loaded = MemoryStateStore::load(&saves).unwrap();
        assert_eq!(loaded.snapshot().unwrap(), state_store.snapshot().unwrap());
        assert!(MemoryStateStore::load(&saves[..saves.len() - 1]).is_err());
    }
}
