//! The handle on `log.db`, which implements `Log`.

use super::{
    connection,
    error::SqlContext,
    events::Stored,
    rows::from_json,
    state_store::{self, SqliteStateStore},
    tail::{self, View},
    tenant_store::stops_setting,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    clock::{Clocks, SKEW_MAX},
    digest::RequestKey,
    event::Seq,
    message::{Answer, Submission},
    policy,
    stop::Stop,
    time::Time,
};

use crate::storage::{
    archive::Archive,
    clock::MachineClock,
    files,
    keys::Keys,
    lock,
    log::{Head, Log, Sequencer, StateStore, Tail},
    now,
};
use rusqlite::{Connection, OptionalExtension};
use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

/// A disk with less room than this counts as full, and a write of this size shows that writing works again.
const PROBE_BYTES: u64 = 256 << 10;

pub struct Sqlite {
    pub(super) path: PathBuf,
    keys: Keys,
    /// Each connection is opened on first use, so that a command that only reads makes no files.
    writer: Mutex<Option<Connection>>,
    reader: Mutex<Option<Connection>>,
    clock: MachineClock,
    /// Whether this process's last write failed.
    is_failing: AtomicBool,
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

    /// Makes the database if there is none. The file appears at once, with whatever `fill` put in it.
    pub fn create(&self, fill: impl FnOnce(&mut dyn StateStore) -> Result<()>) -> Result<()> {
        let _lock = files::lock(&self.path.with_extension("lock"))?;
        if self.exists() {
            return Ok(());
        }
        let shown_path = self.path.display();
        let folder = files::parent(&self.path);
        let staged = files::staged(folder, false).or_failed(format_args!("cannot write beside {shown_path}"))?;
        let mut connection = connection::create_staged(staged.path())?;
        state_store::transact(&mut connection, |state_store| fill(state_store))?;
        connection::close_staged(connection)?;
        files::publish(staged, &self.path, false).or_failed(format_args!("cannot make {shown_path}"))?;
        Ok(())
    }

    /// About how many events wait to be archived. It errs upwards, but for the events of one pack.
    pub fn backlog(&self) -> Result<u64> {
        let sql = "SELECT coalesce((SELECT max(rowid) FROM events) - (SELECT min(rowid) FROM events) + 1, 0)";
        self.read(|connection| connection.query_row(sql, [], |row| row.get(0)).or_sql_error())
    }

    /// When the event that has waited longest was recorded.
    pub fn oldest(&self) -> Result<Option<Time>> {
        let sql = "SELECT event FROM events ORDER BY rowid LIMIT 1";
        let stored: Option<Stored> =
            self.read(|connection| connection.query_row(sql, [], |row| row.get(0)).optional().or_sql_error())?;
        let Some(stored) = stored else { return Ok(None) };
        Ok(stored.events()?.first().map(|event| event.recorded_at))
    }

    /// The tail for the archiver, whose long read would otherwise make the write-ahead log grow.
    pub(crate) fn tail_to_archive(&self) -> Result<Tail> {
        self.open_tail(None, View::Released)
    }

    fn open_tail(&self, only: Option<&Tenant>, view: View) -> Result<Tail> {
        if !self.exists() {
            return Ok(Tail::default());
        }
        tail::open(connection::open(&self.path)?, only, view)
    }

    /// The head of each chain that has more than this many events.
    pub(crate) fn long_chains(&self, longer_than: Seq) -> Result<Vec<(Tenant, Head)>> {
        let heads = self.read(|connection| tail::read_heads(connection, None))?;
        Ok(heads.into_iter().filter(|(_, head)| head.tip.seq > longer_than).collect())
    }

    /// The document of the baseline, if there is one.
    pub(crate) fn baseline(&self) -> Result<Option<Arc<str>>> {
        if !self.exists() {
            return Ok(None);
        }
        self.read(|connection| {
            let mut state_store = SqliteStateStore::new(connection);
            let Some(hash) = &state_store.controls()?.baseline else { return Ok(None) };
            Ok(state_store.document(hash)?.map(Arc::from))
        })
    }

    /// The stops of one chain, or of all.
    pub(crate) fn stops(&self, only: Option<&Tenant>) -> Result<Vec<Stop>> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        // No tenant's name has a character that is special in a glob.
        let pattern = stops_setting(only.map_or("*", Tenant::as_str));
        let sql = "SELECT name, value FROM settings WHERE name GLOB ?";
        let mut stops = Vec::new();
        for (_, json) in self.read(|connection| tail::query_pairs(connection, sql, [pattern]))? {
            stops.extend(from_json::<Vec<Stop>>(&json)?);
        }
        Ok(stops)
    }

    /// The time now by the machine's reference clock, and by this process's clock.
    pub(crate) fn clocks(&self) -> Result<Clocks> {
        Ok(Clocks { reference: self.clock.read()?, writer: Some(now()) })
    }

    /// Fails if a decision could not be recorded now.
    pub(crate) fn check_ready(&self) -> Result<()> {
        // Any query shows that the file can be read.
        self.backlog()?;
        self.check_free_space()?;
        if self.is_failing.load(Ordering::Relaxed) {
            self.write_probe()?;
        }
        self.check_clock()
    }

    fn check_free_space(&self) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.path).or_failed("cannot ask for the free space")?;
        // Some file systems state no size at all.
        let states_size = disk.f_blocks > 0;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        if states_size && free_bytes < PROBE_BYTES {
            return Err(Error::failed("the disk of the data folder is full"));
        }
        Ok(())
    }

    fn write_probe(&self) -> Result<()> {
        let filler = "0".repeat(PROBE_BYTES as usize);
        self.write(|state_store| state_store.rows.put_setting("probe", &filler))?;
        self.write(|state_store| state_store.rows.delete_setting("probe"))
    }

    fn check_clock(&self) -> Result<()> {
        let reference = self.clock.read()?;
        let skew = reference.0.abs_diff(now().0);
        if skew > SKEW_MAX as u64 {
            return Err(Error::failed("this process's clock is wrong"));
        }
        Ok(())
    }

    /// Runs one transaction on the state.
    pub(crate) fn transact<T>(&self, work: impl FnOnce(&mut dyn StateStore) -> Result<T>) -> Result<T> {
        self.write(|state_store| work(state_store))
    }

    /// As `transact`, for many decisions of history and nothing else.
    pub(crate) fn transact_in_bulk<T>(&self, work: impl FnOnce(&mut dyn StateStore) -> Result<T>) -> Result<T> {
        self.write(|state_store| {
            state_store.packs = Some(BTreeMap::new());
            work(state_store)
        })
    }

    /// Runs `work` between two of this process's transactions.
    pub(super) fn with_writer<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.with_connection(&self.writer, work)
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&mut SqliteStateStore) -> Result<T>) -> Result<T> {
        let result = self.with_connection(&self.writer, |connection| state_store::transact(connection, work));
        self.is_failing.store(result.is_err(), Ordering::Relaxed);
        result
    }

    fn read<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.with_connection(&self.reader, work)
    }

    fn with_connection<T>(
        &self,
        slot: &Mutex<Option<Connection>>,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let mut slot = lock(slot);
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty => empty.insert(connection::open(&self.path)?),
        };
        work(connection)
    }
}

impl Log for Sqlite {
    fn submit(&self, batch: Vec<Submission>, sequencer: &Sequencer) -> Result<Vec<Answer>> {
        let mut queue = VecDeque::from(batch);
        let mut answers = Vec::new();
        while !queue.is_empty() {
            let committed = self.transact(|state_store| sequencer(state_store, &mut queue))?;
            answers.extend(committed);
        }
        Ok(answers)
    }

    fn policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        if !self.exists() {
            return Ok(policy::EMPTY.into());
        }
        let document = self.read(|connection| document_in_force(connection, tenant))?;
        Ok(document.as_deref().unwrap_or(policy::EMPTY).into())
    }

    fn refresh(&self) -> Result<()> {
        Ok(())
    }

    fn request_key(&self) -> Result<RequestKey> {
        self.keys.request_key()
    }

    fn tail(&self, _: &Archive, only: Option<&Tenant>) -> Result<Tail> {
        self.open_tail(only, View::Held)
    }
}

fn document_in_force(connection: &Connection, tenant: &Tenant) -> Result<Option<String>> {
    let mut state_store = SqliteStateStore::new(connection);
    let head = state_store.tenant_store(tenant)?.head();
    let hash = if head.own_policy { head.policy.clone() } else { state_store.default_policy()? };
    let Some(name) = hash else { return Ok(None) };
    let (own_hash, _) = policy::baseline::split_name(&name);
    state_store.document(own_hash)
}
