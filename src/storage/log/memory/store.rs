//! The state of all the tenants of one partition, in memory.

use super::{
    cap::{Cap, TRICKLE_EVERY},
    tenant_store::MemoryTenantStore,
};
use crate::domain::{
    Error, Result, Tenant,
    approval::HoldChange,
    digest::Digest,
    event::{Event, Seq},
    policy::{Policy, baseline},
    time::Time,
};
use crate::storage::log::{Controls, Head, StateStore, TENANTS_MAX, TenantStore};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The fields that serde writes are a snapshot's JSON section, so their names and order must not change.
#[derive(Default, Serialize, Deserialize)]
pub struct MemoryStateStore {
    #[serde(rename = "books")]
    pub(super) tenant_stores: BTreeMap<Tenant, MemoryTenantStore>,
    /// The hash of the default policy.
    pub(super) default_policy: Option<String>,
    /// Policy documents, by hash.
    pub(super) documents: BTreeMap<String, String>,
    /// Chains whose state could not be rebuilt, each with the reason. Nothing may be added to them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) halted: BTreeMap<Tenant, String>,
    #[serde(skip)]
    pub(super) controls: Arc<Controls>,
    /// The changes of holds, until the caller takes them.
    #[serde(skip)]
    pub(crate) hold_changes: Vec<HoldChange>,
    /// This store's partition and the number of partitions. With `None`, the store holds every tenant.
    #[serde(skip)]
    pub share: Option<(i32, i32)>,
    /// The events that were appended, until the caller takes them to write them.
    #[serde(skip)]
    pub events: Vec<Event>,
    #[serde(skip)]
    pub(super) cap: Cap,
}

/// The partition that holds a tenant's chain. It depends on nothing but the name and the count.
pub fn partition_of(tenant: &Tenant, partitions: i32) -> i32 {
    let Digest([a, b, c, d, ..]) = Digest::of(tenant.as_str());
    let number = u32::from_be_bytes([a, b, c, d]);
    (number % partitions as u32) as i32
}

impl MemoryStateStore {
    /// The head of every chain that has an event.
    pub fn heads(&self) -> impl Iterator<Item = (&Tenant, &Head)> {
        let heads = self.tenant_stores.iter().map(|(tenant, tenant_store)| (tenant, &tenant_store.head));
        heads.filter(|(_, head)| head.tip.seq > 0)
    }

    /// The length of all the chains together.
    pub(crate) fn event_count(&self) -> Seq {
        self.heads().map(|(_, head)| head.tip.seq).sum()
    }

    /// Drops the tenants that were only asked about.
    pub(crate) fn drop_empty_tenants(&mut self) {
        self.tenant_stores.retain(|_, tenant_store| tenant_store.head.tip.seq > 0);
    }

    /// Drops the documents that are in force nowhere.
    pub(crate) fn drop_unused_documents(&mut self) {
        let tenant_policies = self.tenant_stores.values().filter_map(|tenant_store| tenant_store.head.policy.as_ref());
        let names = tenant_policies.chain(&self.default_policy).chain(&self.controls.baseline);
        let in_force: BTreeSet<&str> = names.flat_map(|name| baseline::hashes_in(name)).collect();
        self.documents.retain(|hash, _| in_force.contains(hash.as_str()));
    }

    pub fn halted(&self) -> &BTreeMap<Tenant, String> {
        &self.halted
    }

    /// Records how rebuilding a chain ended. A failure halts the chain and drops its partial state.
    pub fn rebuilt(&mut self, tenant: &Tenant, failure: Option<Error>) {
        if let Some(error) = failure {
            self.tenant_stores.remove(tenant);
            self.halted.insert(tenant.clone(), error.to_string());
        } else {
            self.halted.remove(tenant);
        }
    }
}

// Keeping to the cap.
impl MemoryStateStore {
    pub(crate) fn set_bytes_max(&mut self, bytes_max: usize) {
        self.cap.bytes_max = bytes_max;
    }

    /// Estimates the state's memory. The cap goes by this figure until the next call.
    pub(crate) fn measure(&mut self) -> usize {
        let tenant_bytes: usize = self.tenant_stores.values().map(MemoryTenantStore::estimated_bytes).sum();
        let document_bytes: usize = self.documents.values().map(String::len).sum();
        self.cap.bytes_used = tenant_bytes + document_bytes;
        self.cap.bytes_used
    }

    /// The figure that `measure` last gave, less what was dropped since to make room.
    pub(crate) fn bytes_used(&self) -> usize {
        self.cap.bytes_used
    }

    /// Whether the tenant may add a decision of the time `at` to its state.
    fn make_room_under_cap(&mut self, tenant: &Tenant, policy: &Policy, at: Time) -> bool {
        if !self.cap.is_near() {
            return true;
        }
        let tenant_count = self.tenant_stores.len();
        let Some(tenant_store) = self.tenant_stores.get_mut(tenant) else { return true };
        let bytes_before = tenant_store.estimated_bytes();
        tenant_store.drop_expired(policy);
        let bytes = tenant_store.estimated_bytes();
        self.cap.bytes_used = self.cap.bytes_used.saturating_sub(bytes_before - bytes);

        let is_small = bytes * tenant_count < self.cap.bytes_used;
        let has_room = !self.cap.is_near() || (is_small && !self.cap.is_reached());
        has_room || at >= tenant_store.head.clock.plus(TRICKLE_EVERY)
    }
}

impl StateStore for MemoryStateStore {
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore> {
        Ok(self.tenant_stores.entry(tenant.clone()).or_default())
    }

    fn owns(&self, tenant: &Tenant) -> bool {
        self.share.is_none_or(|(partition, partitions)| partition_of(tenant, partitions) == partition)
    }

    fn has_room_for_tenant(&mut self) -> Result<bool> {
        Ok(self.tenant_stores.len() <= TENANTS_MAX && !self.cap.is_reached())
    }

    fn make_room(&mut self, tenant: &Tenant, policy: &Policy, at: Time) -> bool {
        self.make_room_under_cap(tenant, policy, at)
    }

    fn default_policy(&mut self) -> Result<Option<String>> {
        Ok(self.default_policy.clone())
    }

    fn set_default_policy(&mut self, hash: &str) -> Result<()> {
        self.default_policy = Some(hash.to_owned());
        Ok(())
    }

    fn controls(&mut self) -> Result<Arc<Controls>> {
        Ok(self.controls.clone())
    }

    fn set_controls(&mut self, controls: Controls) -> Result<()> {
        self.controls = Arc::new(controls);
        Ok(())
    }

    fn report_hold(&mut self, change: HoldChange) {
        self.hold_changes.push(change);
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
