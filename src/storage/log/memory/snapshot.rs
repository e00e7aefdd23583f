//! A whole `MemoryStateStore` as one snapshot. Release 0.1 stored this on the state topic, so its bytes must not
//! change. The chainer still reads it, and writes the format of `parts` instead.
//!
//! A snapshot is `MAGIC` followed by sections. Each section is its length and then that many bytes.
//!
//! | Section | Holds |
//! |---|---|
//! | the first | the store as JSON, without its answers and counters |
//! | then, for each tenant in name order | its recent answers, as entries of `packed_answer` |
//! | and after each of those | the same tenant's counters, as entries of `COUNTER_BYTES` |
//!
//! Numbers are big-endian.

use super::{
    packed_answer::{self, ENTRY_BYTES, KEY_BYTES, field},
    store::MemoryStateStore,
    tenant_store::MemoryTenantStore,
};
use crate::domain::{Context, Error, Result, decision::Sum, digest::Key, event::Seq, time::Time};
use crate::storage::log::RETRY_HORIZON;
use std::ops::Range;

const MAGIC: &[u8] = b"precedent snapshot 1\n";

const SECTION_LENGTH_BYTES: usize = size_of::<u64>();

const COUNTER_TRACKER: Range<usize> = 0..KEY_BYTES;
const COUNTER_KEY: Range<usize> = COUNTER_TRACKER.end..COUNTER_TRACKER.end + KEY_BYTES;
const COUNTER_AT: Range<usize> = COUNTER_KEY.end..COUNTER_KEY.end + size_of::<i64>();
const COUNTER_SUM: Range<usize> = COUNTER_AT.end..COUNTER_AT.end + Sum::BYTES;
const COUNTER_BYTES: usize = COUNTER_SUM.end;

impl MemoryStateStore {
    /// Roughly how many entries a snapshot would hold.
    pub fn size(&self) -> usize {
        let mut entries = 0;
        for tenant_store in self.tenant_stores.values() {
            entries += tenant_store.answers.len().min(RETRY_HORIZON as usize);
            entries += tenant_store.holds.len();
        }
        entries
    }

    /// Drops what is no longer needed, and encodes the rest.
    pub fn snapshot(&mut self) -> Result<Vec<u8>> {
        self.prune();
        if self.tenant_stores.values().any(|tenant_store| tenant_store.counters.origins.sessions().next().is_some()) {
            return Err(Error::failed("a snapshot in the format of release 0.1 cannot hold the origins of addresses"));
        }
        let json = serde_json::to_vec(self).or_failed("cannot write a snapshot")?;
        let mut out = MAGIC.to_vec();
        write_section(&json, &mut out);
        for tenant_store in self.tenant_stores.values() {
            write_section(&encode_answers(tenant_store), &mut out);
            write_section(&encode_counters(tenant_store), &mut out);
        }
        Ok(out)
    }

    pub fn restore(snapshot: &[u8]) -> Result<Self> {
        let mut rest = snapshot.strip_prefix(MAGIC).ok_or_else(unreadable)?;
        let json = read_section(&mut rest)?;
        let mut state_store: Self = serde_json::from_slice(json).map_err(|_| unreadable())?;
        for tenant_store in state_store.tenant_stores.values_mut() {
            tenant_store.index_templates();
            restore_answers(tenant_store, read_entries(&mut rest, ENTRY_BYTES)?);
            restore_counters(tenant_store, read_entries(&mut rest, COUNTER_BYTES)?);
        }
        if !rest.is_empty() {
            return Err(unreadable());
        }
        Ok(state_store)
    }

    /// As `restore`, but gives `None` for a damaged snapshot of this format, which a rebuild may replace. One of
    /// another format is still an error, since a newer release may need it.
    #[cfg(any(feature = "kafka", test))]
    pub(crate) fn restore_if_whole(snapshot: &[u8]) -> Result<Option<Self>> {
        let is_this_format = snapshot.starts_with(MAGIC) || MAGIC.starts_with(snapshot);
        match Self::restore(snapshot) {
            Ok(state_store) => Ok(Some(state_store)),
            Err(_) if is_this_format => {
                tracing::warn!("the chainer's snapshot is damaged, so its state is rebuilt from the trail");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Drops tenants with no event, documents that are in force nowhere, and holds that are past their grace period.
    fn prune(&mut self) {
        self.drop_empty_tenants();
        self.drop_unused_documents();
        for tenant_store in self.tenant_stores.values_mut() {
            tenant_store.drop_lapsed_holds();
        }
    }
}

fn unreadable() -> Error {
    Error::damaged("the chainer's snapshot is unreadable, or of a newer format than 1")
}

fn write_section(section: &[u8], out: &mut Vec<u8>) {
    let length = section.len() as u64;
    out.extend_from_slice(&length.to_be_bytes());
    out.extend_from_slice(section);
}

/// Takes the next section off the front of `rest`.
fn read_section<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (length, after_length) = rest.split_first_chunk::<SECTION_LENGTH_BYTES>().ok_or_else(unreadable)?;
    let length = u64::from_be_bytes(*length) as usize;
    let (section, after_section) = after_length.split_at_checked(length).ok_or_else(unreadable)?;
    *rest = after_section;
    Ok(section)
}

/// As `read_section`, for a section that must hold whole entries.
fn read_entries<'a>(rest: &mut &'a [u8], entry_bytes: usize) -> Result<&'a [u8]> {
    let section = read_section(rest)?;
    if !section.len().is_multiple_of(entry_bytes) {
        return Err(unreadable());
    }
    Ok(section)
}

/// Encodes the answers of the tenant's last `RETRY_HORIZON` events. The `spill` module covers older ones.
pub(super) fn encode_answers(tenant_store: &MemoryTenantStore) -> Vec<u8> {
    let after = tenant_store.head.tip.seq - RETRY_HORIZON;
    let mut section = Vec::new();
    for (id, answer) in tenant_store.answers.between(after, Seq::MAX) {
        packed_answer::write_entry(id, answer, &mut section);
    }
    section
}

pub(super) fn restore_answers(tenant_store: &mut MemoryTenantStore, section: &[u8]) {
    for (id, answer) in packed_answer::read_entries(section) {
        tenant_store.answers.push_newest(id, answer, &tenant_store.head);
    }
}

fn encode_counters(tenant_store: &MemoryTenantStore) -> Vec<u8> {
    let mut section = Vec::new();
    for (tracker, key, at, sum) in tenant_store.counters.entries() {
        let mut entry = [0; COUNTER_BYTES];
        entry[COUNTER_TRACKER].copy_from_slice(&tracker.0);
        entry[COUNTER_KEY].copy_from_slice(&key.0);
        entry[COUNTER_AT].copy_from_slice(&at.0.to_be_bytes());
        entry[COUNTER_SUM].copy_from_slice(&sum.to_bytes());
        section.extend_from_slice(&entry);
    }
    section
}

fn restore_counters(tenant_store: &mut MemoryTenantStore, section: &[u8]) {
    for entry in section.chunks_exact(COUNTER_BYTES) {
        let tracker = Key(field(entry, COUNTER_TRACKER));
        let key = Key(field(entry, COUNTER_KEY));
        let at = Time(i64::from_be_bytes(field(entry, COUNTER_AT)));
        let sum = Sum::from_bytes(&field(entry, COUNTER_SUM));
        tenant_store.counters.insert(tracker, key, at, sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_is_cut_anywhere_asks_for_a_rebuild() {
        let mut state_store = MemoryStateStore::default();
        for name in ["a", "b"] {
            let tenant_store = state_store.tenant_stores.entry(name.parse().unwrap()).or_default();
            tenant_store.head.tip.seq = 1;
            tenant_store.counters.insert(Key::of("tracker"), Key::of("key"), Time(1), Sum::default());
        }
        let snapshot = state_store.snapshot().unwrap();
        let mut restored = MemoryStateStore::restore_if_whole(&snapshot).unwrap().unwrap();
        assert_eq!(restored.snapshot().unwrap(), snapshot);
        for length in 0..snapshot.len() {
            assert!(MemoryStateStore::restore_if_whole(&snapshot[..length]).unwrap().is_none(), "cut at {length}");
        }
        assert!(MemoryStateStore::restore_if_whole(b"precedent snapshot 2\n").is_err());
    }
}
