//! Writes the counters of new limits ahead of their activation, a few at a time, so that other tenants get their turn.
//!
//! The rows lie in the ordinary table, where nothing reads them until their tracker is in force. A marker in `settings`
//! says what they are. Any activation removes the marker, and with it all rows that it did not take over.

use super::{Sqlite, state_store::SqliteStateStore};
use crate::domain::{Result, Tenant, decision::MemoryCounterStore, digest::Key, event::Seq};
use crate::storage::{files, log::StateStore};
use serde::{Deserialize, Serialize};
use std::{fs::File, time::Duration};

const ROWS_PER_TRANSACTION: usize = 2000;
/// Longer than a waiting process sleeps between its tries for the database.
const PAUSE: Duration = Duration::from_millis(3);

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Marker {
    /// The policy that was in force, and has none of these trackers.
    pub policy: Option<String>,
    pub trackers: Vec<Key>,
    /// The last event that is counted, once all rows are written.
    pub counted_through: Option<Seq>,
}

impl Sqlite {
    /// Makes the caller the only one who backfills this tenant, until the file is dropped.
    pub(crate) fn lock_backfill(&self, tenant: &Tenant) -> Result<File> {
        files::lock(&self.path.with_file_name("backfill").join(format!("{tenant}.lock")))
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
        let marker = Marker { policy, trackers, counted_through: None };
        self.write(|state_store| {
            let tenant_store = state_store.open_tenant_store(tenant)?;
            if tenant_store.head.policy == marker.policy {
                tenant_store.drop_backfill()?;
                tenant_store.put_backfill(&marker)?;
            }
            Ok(())
        })?;
        let is_current = |state_store: &mut SqliteStateStore| -> Result<bool> {
            Ok(state_store.open_tenant_store(tenant)?.backfill()?.as_ref() == Some(&marker))
        };
        let mut rows = counts.entries().peekable();
        loop {
            let has_more = self.write(|state_store| {
                if !is_current(state_store)? {
                    return Ok(false);
                }
                let tenant_store = state_store.open_tenant_store(tenant)?;
                for (tracker, key, at, sum) in rows.by_ref().take(ROWS_PER_TRANSACTION) {
                    tenant_store.add_to(tracker, key, at, sum)?;
                }
                if rows.peek().is_some() {
                    return Ok(true);
                }
                let policy = state_store.tenant_store(tenant)?.head().policy.clone();
                let done = Marker { policy, trackers: marker.trackers.clone(), counted_through: Some(last) };
                state_store.open_tenant_store(tenant)?.put_backfill(&done).map(|()| false)
            })?;
            if !has_more {
                return Ok(());
            }
            std::thread::sleep(PAUSE);
        }
    }
}
