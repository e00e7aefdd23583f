//! Opens the trail, and tells what it holds: its chains, their lengths and their policies.

use crate::domain::{Error, Result, Tenant, event::Seq, time::Time};
use crate::encoding::manifest::Manifest;
use crate::storage::{
    archive::Archive,
    log::{EventLog, Log, Tail},
};
use std::collections::{BTreeMap, BTreeSet};

/// All recorded events: those in the archive, followed by those that are still only in the log.
///
/// Each tenant's events form a chain, numbered by `seq`. A trail shows every event that was recorded before it was
/// opened, and perhaps some later ones. Open a new trail to be sure of seeing what was recorded since.
pub struct Trail {
    #[doc(hidden)]
    pub archive: Archive,
    #[doc(hidden)]
    pub tail: Tail,
    /// The first `seq` of each chain in an extract. A chain that is not listed begins at 1.
    #[doc(hidden)]
    pub starts: BTreeMap<Tenant, Seq>,
    /// For a chain that begins later than 1: the time after which none of its actions is left out.
    #[doc(hidden)]
    pub whole_after: BTreeMap<Tenant, Time>,
}

impl Trail {
    /// Opens the trail of a log and its archive. With `only`, the tails of other tenants may be left out.
    #[doc(hidden)]
    pub fn open(log: &dyn Log, archive: &Archive, only: Option<&Tenant>) -> Result<Self> {
        let tail = log.tail(archive, only)?;
        Ok(Self::with_tail(archive.clone(), tail))
    }

    /// `open` for an `EventLog`.
    pub(crate) fn of_log(log: &dyn EventLog, archive: &Archive, only: Option<&Tenant>) -> Result<Self> {
        let tail = log.tail(only)?;
        Ok(Self::with_tail(archive.clone(), tail))
    }

    /// A trail of the archived events alone.
    #[doc(hidden)]
    pub fn of_archive(archive: Archive) -> Self {
        Self::with_tail(archive, Tail::default())
    }

    /// The tail is fixed now, and the archive is listed only when it is read. In that order no event is missed, since
    /// an event that leaves the log later is in the archive by then.
    fn with_tail(archive: Archive, tail: Tail) -> Self {
        Self { archive, tail, starts: BTreeMap::new(), whole_after: BTreeMap::new() }
    }

    /// The tenants that have events, in order of name. The reserved chain that records changes of the default policy
    /// is among them.
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        let archived = self.archive.tenants()?;
        // A chain whose files are all lost still has its manifest, and a scan of it then says what is missing.
        let committed = self.archive.tenants_with_manifests()?;
        let in_log = self.tail.tips.keys().cloned();
        let tenants: BTreeSet<Tenant> = archived.into_iter().chain(committed).chain(in_log).collect();
        Ok(tenants.into_iter().collect())
    }

    /// Whether `tenants` would name this one. Its cost does not depend on how many others there are.
    pub(crate) fn has_tenant(&self, tenant: &Tenant) -> Result<bool> {
        let has_events = self.tail.tips.contains_key(tenant) || self.archive.has_tenant(tenant)?;
        Ok(has_events || self.archive.manifest(tenant)?.tip.seq > 0)
    }

    /// The `seq` of the tenant's first event. It is 1, unless the trail was read from a bundle that begins later.
    pub fn start(&self, tenant: &Tenant) -> Seq {
        self.starts.get(tenant).copied().unwrap_or(1)
    }

    /// The `seq` of the tenant's last event, or 0 if the tenant has no events.
    pub fn length(&self, tenant: &Tenant) -> Result<Seq> {
        let manifest = self.archive.manifest(tenant)?;
        let in_files = self.archive.length(tenant, &manifest)?;
        Ok(in_files.max(manifest.tip.seq).max(self.length_in_log(tenant)))
    }

    /// `length`, whatever the manifest promises. It is less only if the chain's last files are lost.
    pub(crate) fn length_found(&self, tenant: &Tenant) -> Result<Seq> {
        let in_files = self.archive.length(tenant, &Manifest::default())?;
        Ok(in_files.max(self.length_in_log(tenant)))
    }

    /// The `seq` at which the log says that the chain ends, or 0 if the log does not say.
    pub(super) fn length_in_log(&self, tenant: &Tenant) -> Seq {
        self.tail.tips.get(tenant).map_or(0, |tip| tip.seq)
    }

    /// The JSON document of the policy version that an event's `policy_hash` names.
    pub fn policy(&self, hash: &str) -> Result<String> {
        if let Some(document) = self.tail.documents.get(hash) {
            return Ok(document.clone());
        }
        self.archive.policy(hash)?.ok_or_else(|| {
            let url = &self.archive.store.url;
            Error::damaged(format!("{url}/policies/{hash}.json is missing; restore it from a backup"))
        })
    }
}
