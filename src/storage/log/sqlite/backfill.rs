//! Writes the counters of new limits ahead of their activation, a few at a time, so that other tenants get their turn.
//!
//! The rows go into the ordinary table, where nothing reads them until their tracker is in force. A marker in
//! `settings` describes them. Any activation removes the marker, and with it all the rows that it did not adopt.

use super::{
    database::Sqlite,
    tenant_store::{BackfillMarker, SqliteTenantStore},
};
use crate::domain::{
    Result, Tenant,
    decision::{MemoryCounterStore, Sum},
    digest::Key,
    event::Seq,
    time::Time,
};
use crate::storage::files;
use std::{fs::File, iter::Peekable, ops::ControlFlow, thread, time::Duration};

const ROWS_PER_TRANSACTION: usize = 2000;
/// The pause between transactions. It is longer than a waiting process sleeps between its tries for the write lock.
const PAUSE: Duration = Duration::from_millis(3);

impl Sqlite {
    /// Keeps others from backfilling this tenant until the file is dropped.
    pub(crate) fn lock_backfill(&self, tenant: &Tenant) -> Result<File> {
        let folder = self.path.with_file_name("backfill");
        files::lock(&folder.join(format!("{tenant}.lock")))
    }

    /// Stores what the tenant's events up to `last` add to `trackers`. It gives up if `policy` is no longer in force.
    pub(crate) fn stage_backfill(
        &self,
        tenant: &Tenant,
        policy: Option<String>,
        trackers: Vec<Key>,
        last: Seq,
        counts: &MemoryCounterStore,
    ) -> Result<()> {
        let marker = BackfillMarker { policy, trackers, counted_through: None };
        self.write(|state_store| begin(state_store.open_tenant_store(tenant)?, &marker))?;
        let mut entries = counts.entries().peekable();
        loop {
            let progress = self.write(|state_store| {
                let tenant_store = state_store.open_tenant_store(tenant)?;
                write_next_rows(tenant_store, &marker, &mut entries, last)
            })?;
            if progress.is_break() {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
    }
}

/// Replaces any earlier backfill with an empty one, if the marker's policy is still in force.
fn begin(tenant_store: &SqliteTenantStore, marker: &BackfillMarker) -> Result<()> {
    if tenant_store.head.policy == marker.policy {
        tenant_store.drop_backfill()?;
        tenant_store.put_backfill_marker(marker)?;
    }
    Ok(())
}

/// Writes one transaction's rows. It breaks once all are written, or if an activation has removed the marker.
fn write_next_rows(
    tenant_store: &SqliteTenantStore,
    marker: &BackfillMarker,
    entries: &mut Peekable<impl Iterator<Item = (Key, Key, Time, Sum)>>,
    last: Seq,
) -> Result<ControlFlow<()>> {
    if tenant_store.backfill_marker()?.as_ref() != Some(marker) {
        return Ok(ControlFlow::Break(()));
    }
    for (tracker, key, at, sum) in entries.by_ref().take(ROWS_PER_TRANSACTION) {
        tenant_store.add_to_counter(tracker, key, at, sum)?;
    }
    if entries.peek().is_some() {
        return Ok(ControlFlow::Continue(()));
    }
    let complete = BackfillMarker {
        policy: marker.policy.clone(),
        trackers: marker.trackers.clone(),
        counted_through: Some(last),
    };
    tenant_store.put_backfill_marker(&complete)?;
    Ok(ControlFlow::Break(()))
}
