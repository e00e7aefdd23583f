//! Writes the counters of new limits ahead of their activation, a few at a time, so that other tenants get their turn.
//!
//! The rows lie in the ordinary table, where nothing reads them until their tracker is in force. A marker in `settings`
//! says what they are. Any activation removes the marker, and with it all rows that it did not take over.

use super::{Sqlite, ledger::SqliteLedger};
use crate::domain::{Result, Tenant, decision::MemoryTally, digest::Key, event::Seq};
use crate::storage::{files, log::Ledger};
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
        counts: &MemoryTally,
    ) -> Result<()> {
        let marker = Marker { policy, trackers, counted_through: None };
        self.write(|ledger| {
            let book = ledger.open_book(tenant)?;
            if book.head.policy == marker.policy {
                book.drop_backfill()?;
                book.put_backfill(&marker)?;
            }
            Ok(())
        })?;
        let is_current = |ledger: &mut SqliteLedger| -> Result<bool> {
            Ok(ledger.open_book(tenant)?.backfill()?.as_ref() == Some(&marker))
        };
        let mut rows = counts.entries().peekable();
        loop {
            let has_more = self.write(|ledger| {
                if !is_current(ledger)? {
                    return Ok(false);
                }
                let book = ledger.open_book(tenant)?;
                for (tracker, key, at, sum) in rows.by_ref().take(ROWS_PER_TRANSACTION) {
                    book.add_to(tracker, key, at, sum)?;
                }
                if rows.peek().is_some() {
                    return Ok(true);
                }
                let policy = ledger.book(tenant)?.head().policy.clone();
                let done = Marker { policy, trackers: marker.trackers.clone(), counted_through: Some(last) };
                ledger.open_book(tenant)?.put_backfill(&done).map(|()| false)
            })?;
            if !has_more {
                return Ok(());
            }
            std::thread::sleep(PAUSE);
        }
    }
}
