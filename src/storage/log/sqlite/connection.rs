//! Opens the database file, and defines its tables.

use super::{error::SqlContext, rows::Rows};
use crate::domain::{Error, Result};
use rusqlite::{Connection, OpenFlags};
use std::{path::Path, thread, time::Duration};

/// The layout of the database, kept in its `user_version`.
const VERSION: i64 = 1;
/// The same layout, once it has held a baseline or a stop. The number stays clear of those of later layouts.
const VERSION_WITH_CONTROLS: i64 = 1001;

const SCHEMA: &str = "
    CREATE TABLE events (tenant TEXT NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL, event TEXT NOT NULL, UNIQUE (tenant, seq));
    CREATE INDEX notable ON events (kind) WHERE kind IN ('policy.activated', 'payload.erased');
    CREATE TABLE heads (tenant TEXT PRIMARY KEY, head TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE documents (hash TEXT PRIMARY KEY, document TEXT NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE answers (tenant TEXT, seq INTEGER, id BLOB NOT NULL, answer TEXT NOT NULL, UNIQUE (tenant, id));
    CREATE TABLE holds (tenant TEXT, id TEXT, expires_at INTEGER NOT NULL, hold TEXT NOT NULL, PRIMARY KEY (tenant, id)) WITHOUT ROWID;
    CREATE TABLE counters (tenant TEXT, tracker BLOB, key BLOB, at INTEGER, before BLOB NOT NULL, after BLOB NOT NULL,
        PRIMARY KEY (tenant, tracker, key, at)) WITHOUT ROWID;";

/// `secure_delete` zeroes the rows that are trimmed, so that an erased payload is not left in a free page.
/// The write-ahead log is cut back only past 512 MiB, since the commit that does it waits for the file system.
const PRAGMAS: &str = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; \
    PRAGMA journal_size_limit = 536870912; ";
/// A commit copies the write-ahead log into the database once the log has this many pages.
pub(super) const CHECKPOINT_PAGES: i64 = 8000;

const CACHED_STATEMENTS: usize = 32;

/// Together these make a process wait about a minute for another's transaction.
pub(super) const BUSY_PAUSE: Duration = Duration::from_millis(1);
const BUSY_TRIES_MAX: i32 = 60_000;

/// Creates the tables in a temporary file. No journal is needed, since the file is published only once it is whole.
pub(super) fn create_staged(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path).or_sql_error()?;
    let sql = format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA} PRAGMA user_version = {VERSION};");
    connection.execute_batch(&sql).or_sql_error()?;
    Ok(connection)
}

/// Closes a database from `create_staged`, leaving it ready for many processes to share.
pub(super) fn close_staged(connection: Connection) -> Result<()> {
    connection.execute_batch("PRAGMA journal_mode = WAL").or_sql_error()?;
    connection.close().map_err(|(_, error)| error).or_sql_error()
}

/// Opens a database that exists.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags).or_sql_error()?;
    connection.busy_handler(Some(wait_while_busy)).or_sql_error()?;
    connection.execute_batch(PRAGMAS).or_sql_error()?;
    connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES).or_sql_error()?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    check_version(&connection, path)?;
    Ok(connection)
}

/// Makes release 0.1 refuse the database. It knows of no baseline and no stop, so it would let actions past them.
pub(super) fn shut_out_first_release(rows: Rows) -> Result<()> {
    rows.execute(&format!("PRAGMA user_version = {VERSION_WITH_CONTROLS}"), [])
}

/// Pauses, and gives whether to try again. SQLite's own handler backs off to 100 ms, and so never gets a turn beside a
/// process that writes without a pause.
fn wait_while_busy(tries: i32) -> bool {
    thread::sleep(BUSY_PAUSE);
    tries < BUSY_TRIES_MAX
}

fn check_version(connection: &Connection, path: &Path) -> Result<()> {
    let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0)).or_sql_error()?;
    let path = path.display();
    match version {
        VERSION | VERSION_WITH_CONTROLS => Ok(()),
        0 => Err(Error::damaged(format!("{path} is not a precedent log")).with_hint("check --data")),
        newer => {
            let message = format!("{path} has format {newer}, and this precedent reads up to format {VERSION}");
            Err(Error::failed(message).with_hint("upgrade precedent"))
        }
    }
}
