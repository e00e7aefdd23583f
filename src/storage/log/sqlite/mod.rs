//! The embedded log: the chainer runs inside a SQLite transaction, and many processes may share the file.

mod backfill;
mod state_store;
mod tail;

use super::{Log, Sequencer, StateStore, Tail};
use crate::domain::{
    Context, Error, Result, Tenant,
    clock::{Clocks, SKEW_MAX},
    digest::RequestKey,
    message::{Answer, Submission},
    policy,
    time::Time,
};
use crate::encoding::event_json;
use crate::storage::{archive::Archive, clock::MachineClock, files, keys::Keys, lock, now};
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior};
use state_store::SqliteStateStore;
use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

/// The layout of the database, kept in its `user_version`.
const VERSION: i64 = 1;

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

pub struct Sqlite {
    path: PathBuf,
    keys: Keys,
    /// Opened on first use, so that reading makes no files.
    writer: Mutex<Option<Connection>>,
    reader: Mutex<Option<Connection>>,
    clock: MachineClock,
    /// Whether this process's last write failed.
    is_failing: AtomicBool,
}

/// A disk with less room than this counts as full, and a write of this size shows that writing works again.
const PROBE_BYTES: u64 = 256 << 10;

/// Adds the database's advice to its errors.
trait Sql<T> {
    fn sql(self) -> Result<T>;
}

impl<T> Sql<T> for rusqlite::Result<T> {
    fn sql(self) -> Result<T> {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseCorrupt, NotADatabase};
        self.map_err(|error| match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => {
                Error::damaged(format!("log.db in the data folder is damaged: {error}"))
                    .with_hint("restore it from a backup")
            }
            Some(DatabaseBusy) => {
                Error::failed("another process has held log.db in the data folder for a minute").with_hint("try again")
            }
            _ => Error::failed(format!("cannot use log.db in the data folder: {error}"))
                .with_hint("check its permissions and the free space"),
        })
    }
}

impl Sqlite {
    pub fn new(data: &Path) -> Self {
        Self {
            path: data.join("log.db"),
            keys: Keys::of(data),
            writer: Mutex::new(None),
            reader: Mutex::new(None),
            clock: MachineClock::new(data),
            is_failing: AtomicBool::new(false),
        }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Makes the database if there is none. It appears whole, with whatever `fill` put in it.
    pub fn create(&self, fill: impl FnOnce(&mut dyn StateStore) -> Result<()>) -> Result<()> {
        let _alone = files::lock(&self.path.with_extension("lock"))?;
        if self.exists() {
            return Ok(());
        }
        let staged = files::staged(files::parent(&self.path), false)
            .or_failed(format_args!("cannot write beside {}", self.path.display()))?;
        let mut connection = Connection::open(staged.path()).sql()?;
        connection
            .execute_batch(&format!(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA} PRAGMA user_version = {VERSION};"
            ))
            .sql()?;
        transact(&mut connection, |state_store| fill(state_store))?;
        connection.execute_batch("PRAGMA journal_mode = WAL").sql()?;
        connection.close().map_err(|(_, error)| error).sql()?;
        files::publish(staged, &self.path, false)
            .map(drop)
            .or_failed(format_args!("cannot make {}", self.path.display()))
    }

    /// How many events wait to be archived, at most.
    pub fn backlog(&self) -> Result<u64> {
        let sql = "SELECT coalesce((SELECT max(rowid) FROM events) - (SELECT min(rowid) FROM events) + 1, 0)";
        self.with(&self.reader, |connection| connection.query_row(sql, [], |row| row.get(0)).sql())
    }

    /// When the event that has waited longest was recorded.
    pub fn oldest(&self) -> Result<Option<Time>> {
        let sql = "SELECT event FROM events ORDER BY rowid LIMIT 1";
        let line: Option<String> =
            self.with(&self.reader, |connection| connection.query_row(sql, [], |row| row.get(0)).optional().sql())?;
        line.map(|line| Ok(event_json::parse_stored(&line)?.recorded_at)).transpose()
    }

    /// What this process's clock and the machine's second clock say now.
    pub(crate) fn clocks(&self) -> Result<Clocks> {
        Ok(Clocks { reference: self.clock.read()?, writer: Some(now()) })
    }

    /// Fails if a decision could not be recorded now.
    pub(crate) fn check_ready(&self) -> Result<()> {
        self.backlog()?;
        let disk = rustix::fs::statvfs(&self.path).or_failed("cannot ask for the free space")?;
        // Some file systems state no size at all.
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < PROBE_BYTES {
            return Err(Error::failed("the disk of the data folder is full"));
        }
        if self.is_failing.load(Ordering::Relaxed) {
            self.write(|state_store| state_store.put_setting("probe", &"0".repeat(PROBE_BYTES as usize)))?;
            self.write(|state_store| state_store.delete_setting("probe"))?;
        }
        if self.clock.read()?.0.abs_diff(now().0) > SKEW_MAX as u64 {
            return Err(Error::failed("this process's clock is wrong"));
        }
        Ok(())
    }

    /// Runs one transaction on the state.
    pub(crate) fn transact<T>(&self, work: impl FnOnce(&mut dyn StateStore) -> Result<T>) -> Result<T> {
        self.write(|state_store| work(state_store))
    }

    fn write<T>(&self, work: impl FnOnce(&mut SqliteStateStore) -> Result<T>) -> Result<T> {
        let result = self.with(&self.writer, |connection| transact(connection, work));
        self.is_failing.store(result.is_err(), Ordering::Relaxed);
        result
    }

    fn with<T>(&self, slot: &Mutex<Option<Connection>>, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        match &mut *lock(slot) {
            Some(connection) => work(connection),
            empty => work(empty.insert(connect(&self.path)?)),
        }
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX).sql()?;
    // The built-in handler backs off to 100 ms, and loses to any process that writes without a pause.
    connection
        .busy_handler(Some(|tries| {
            std::thread::sleep(Duration::from_millis(2));
            tries < 30_000
        }))
        .sql()?;
    // `secure_delete` zeroes what is shed, so that an erased payload is not left in a free page.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 8000;").sql()?;
    connection.set_prepared_statement_cache_capacity(32);
    match connection.query_row("PRAGMA user_version", [], |row| row.get(0)).sql()? {
        VERSION => Ok(connection),
        0 => Err(Error::damaged(format!("{} is not a precedent log", path.display())).with_hint("check --data")),
        newer => Err(Error::failed(format!(
            "{} has format {newer}, and this precedent reads up to format {VERSION}",
            path.display()
        ))
        .with_hint("upgrade precedent")),
    }
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(&mut SqliteStateStore) -> Result<T>) -> Result<T> {
    // A read that turned into a write could fail at once, whatever the busy handler says.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).sql()?;
    let mut state_store = SqliteStateStore::new(&transaction);
    let result = work(&mut state_store)?;
    state_store.finish()?;
    transaction.commit().sql()?;
    Ok(result)
}

impl Log for Sqlite {
    fn submit(&self, batch: Vec<Submission>, sequencer: &Sequencer) -> Result<Vec<Answer>> {
        let (mut queue, mut answers) = (VecDeque::from(batch), Vec::new());
        while !queue.is_empty() {
            answers.extend(self.transact(|state_store| sequencer(state_store, &mut queue))?);
        }
        Ok(answers)
    }

    fn policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        if !self.exists() {
            return Ok(policy::EMPTY.into());
        }
        self.with(&self.reader, |connection| {
            let mut state_store = SqliteStateStore::new(connection);
            let head = state_store.tenant_store(tenant)?.head().clone();
            let hash = if head.own_policy { head.policy } else { state_store.default_policy()? };
            let document = hash.map(|hash| state_store.document(&hash)).transpose()?.flatten();
            Ok(document.as_deref().unwrap_or(policy::EMPTY).into())
        })
    }

    fn refresh(&self) -> Result<()> {
        Ok(())
    }

    fn request_key(&self) -> Result<RequestKey> {
        self.keys.request_key()
    }

    fn tail(&self, _: &Archive, only: Option<&Tenant>) -> Result<Tail> {
        if self.exists() { tail::open(connect(&self.path)?, only) } else { Ok(Tail::default()) }
    }
}
