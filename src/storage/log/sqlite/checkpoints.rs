//! Copies the write-ahead log into the database on a thread of its own.
//!
//! SQLite otherwise does that inside the commit that fills the log, and every caller waits for it.

use super::{Sqlite, connection, error::SqlContext};
use crate::domain::Result;
use crate::storage::Shutdown;
use rusqlite::Connection;
use std::time::Duration;

const COPY_EVERY: Duration = Duration::from_millis(100);
/// The log is begun anew once it has this many pages.
const RESTART_PAGES: i64 = 12_000;
/// Writers wait for the last pages before that only if there are at most this many.
const LAST_PAGES_MAX: i64 = 400;
/// How often the thread tries to get that close to the writers.
const CATCH_UP_TRIES: usize = 8;
/// A commit still copies the log if it grows to this many pages.
const BACKSTOP_PAGES: i64 = 200_000;

/// Most commits walk the whole page cache, which costs a server's small transactions more than a large cache saves.
const SERVING_CACHE_PAGES: i64 = 3000;

/// How far one checkpoint has come, in pages.
struct Progress {
    in_log: i64,
    copied: i64,
}

impl Sqlite {
    /// Takes over the checkpoints of this process's writer until `shutdown` is requested, or one fails.
    pub(crate) fn run_checkpoints(&self, shutdown: &Shutdown) -> Result<()> {
        while !self.exists() {
            if !shutdown.pause(COPY_EVERY) {
                return Ok(());
            }
        }
        let connection = connection::open(&self.path)?;
        self.set_automatic_checkpoint(BACKSTOP_PAGES)?;
        self.with_writer(|writer| writer.pragma_update(None, "cache_size", SERVING_CACHE_PAGES).or_sql_error())?;
        let mut result = Ok(());
        while result.is_ok() && shutdown.pause(COPY_EVERY) {
            result = self.checkpoint(&connection);
        }
        result.and(self.set_automatic_checkpoint(connection::CHECKPOINT_PAGES))
    }

    fn set_automatic_checkpoint(&self, pages: i64) -> Result<()> {
        self.with_writer(|writer| writer.pragma_update(None, "wal_autocheckpoint", pages).or_sql_error())
    }

    /// SQLite begins the log anew only if a writer finds all of it copied, which a busy writer never does by chance.
    fn checkpoint(&self, connection: &Connection) -> Result<()> {
        let mut before = copy(connection, "NOOP")?;
        if before.in_log < RESTART_PAGES || before.copied == before.in_log {
            return Ok(());
        }
        for _ in 0..CATCH_UP_TRIES {
            let after = copy(connection, "PASSIVE")?;
            let is_held_back_by_reader = after.copied < after.in_log && after.copied == before.copied;
            if is_held_back_by_reader {
                return Ok(());
            }
            if after.in_log - before.copied <= LAST_PAGES_MAX {
                break;
            }
            before = after;
        }
        self.with_writer(|_| copy(connection, "PASSIVE"))?;
        Ok(())
    }
}

/// The mode `PASSIVE` waits for nobody, and `NOOP` only reports.
fn copy(connection: &Connection, mode: &str) -> Result<Progress> {
    let read = |row: &rusqlite::Row| Ok(Progress { in_log: row.get(1)?, copied: row.get(2)? });
    connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], read).or_sql_error()
}
