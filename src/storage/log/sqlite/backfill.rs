//! Writes the counters of new limits ahead of their activation, a few at a time, so that other tenants get their turn.
//!
//! The rows go into the ordinary table, where nothing reads them until their tracker is in force. A marker in
//! `settings` says how far they reach, and moves in the transaction that writes them. Any activation removes the
//! marker, and with it all the rows that it did not adopt.

use super::{
    database::Sqlite,
    tenant_store::{BackfillMarker, SqliteTenantStore},
};
use crate::domain::{Result, Tenant, decision::MemoryCounterStore, digest::Key, event::Seq};
use crate::storage::files;
use std::{fs::File, thread, time::Duration};

/// The pause after each transaction. It is longer than a waiting process sleeps between its tries for the write lock.
const PAUSE: Duration = Duration::from_millis(3);

/// A backfill whose counters are stored up to some event.
pub(crate) struct StagedBackfill<'a> {
    log: &'a Sqlite,
    tenant: &'a Tenant,
    marker: BackfillMarker,
}

impl Sqlite {
    /// Keeps others from backfilling this tenant until the file is dropped.
    pub(crate) fn lock_backfill(&self, tenant: &Tenant) -> Result<File> {
        let folder = self.path.with_file_name("backfill");
        files::lock(&folder.join(format!("{tenant}.lock")))
    }

    /// Takes up the stored backfill of these trackers, or else begins one. Gives `None` if `policy` is no longer in
    /// force. The caller must hold `lock_backfill`.
    pub(crate) fn stage_backfill<'a>(
        &'a self,
        tenant: &'a Tenant,
        policy: Option<String>,
        trackers: Vec<Key>,
    ) -> Result<Option<StagedBackfill<'a>>> {
        let empty = BackfillMarker { policy, trackers, counted_through: 0 };
        let marker = self.write(|state_store| resume_or_begin(state_store.open_tenant_store(tenant)?, empty))?;
        Ok(marker.map(|marker| StagedBackfill { log: self, tenant, marker }))
    }
}

fn resume_or_begin(tenant_store: &SqliteTenantStore, empty: BackfillMarker) -> Result<Option<BackfillMarker>> {
    if tenant_store.head.policy != empty.policy {
        return Ok(None);
    }
    if let Some(stored) = tenant_store.backfill_marker()?
        && stored.trackers == empty.trackers
    {
        return Ok(Some(stored));
    }
    tenant_store.begin_backfill(&empty)?;
    Ok(Some(empty))
}

impl StagedBackfill<'_> {
    /// The last event whose counters are stored.
    pub fn counted_through(&self) -> Seq {
        self.marker.counted_through
    }

    /// Stores what the next events, up to `last`, add. Gives false if an activation or an erasure has ended this
    /// backfill. A crash leaves the counters and the marker both as they were, or both moved on.
    pub fn extend(&mut self, counters: &MemoryCounterStore, last: Seq) -> Result<bool> {
        let extended = BackfillMarker { counted_through: last, ..self.marker.clone() };
        let is_stored = self.log.write(|state_store| {
            let tenant_store = state_store.open_tenant_store(self.tenant)?;
            if tenant_store.backfill_marker()?.as_ref() != Some(&self.marker) {
                return Ok(false);
            }
            tenant_store.add_backfilled(counters)?;
            tenant_store.put_backfill_marker(&extended)?;
            Ok(true)
        })?;
        if is_stored {
            self.marker = extended;
            thread::sleep(PAUSE);
        }
        Ok(is_stored)
    }
}
