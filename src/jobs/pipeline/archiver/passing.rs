//! Archives a data folder that no service looks after. The writers start a *pass* when one is due, and do not wait.
//!
//! A pass holds the lock on `archiver.lock` from before the write that started it is answered, so only one runs at a
//! time. The file holds the time at which the last pass began. A pass may be killed at any point, as any archiver may.

use super::{
    Archiver,
    service::{Plan, Upkeep},
};
use crate::domain::{Context, Error, Result, time::Time};
use crate::jobs::{Progress, Settings, Stores};
use crate::storage::{Shutdown, files, lock, log::sqlite::Sqlite, now, threads};
use std::{
    fs::{self, File},
    io::Write,
    process::{Command, Stdio},
    sync::Mutex,
    thread::JoinHandle,
    time::{Duration, Instant},
};

/// A pass is due once this many events wait.
const WAITING_EVENTS_MAX: u64 = 1000;
/// A pass is also due once an event has waited this long.
const WAIT_MAX: Duration = Duration::from_secs(3600);
/// The least time between the starts of two passes. A chain that cannot be archived keeps a pass due for ever.
const PASS_EVERY: Duration = Duration::from_secs(60);
/// A process looks at most this often whether a pass is due.
const CHECK_EVERY: Duration = Duration::from_secs(1);

const LOCK_FILE: &str = "archiver.lock";
/// What the last pass in a process of its own had to report. It is empty if all went well.
const LOG_FILE: &str = "archiver.log";

/// Where a pass runs.
#[derive(Clone, Copy)]
pub(crate) enum Runner {
    /// On a thread, with stores that this function opens. Dropping the writer's stores ends the thread.
    Thread(fn(Settings) -> Result<Stores>),
    /// In the process that this function describes, which must call `run_pass`. It suits a writer that may exit soon.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    Process(fn(&Settings) -> Result<Command>),
}

/// Starts the passes for one writer.
pub(crate) struct InPassing {
    settings: Settings,
    runner: Runner,
    checked_at: Mutex<Option<Instant>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    shutdown: Shutdown,
}

impl InPassing {
    pub fn new(settings: Settings, runner: Runner) -> Self {
        Self { settings, runner, checked_at: Mutex::default(), thread: Mutex::default(), shutdown: Shutdown::default() }
    }

    /// Starts a pass if one is due. The write is recorded by now, so a failure is only a warning.
    pub fn after_write(&self, log: &Sqlite) {
        if self.is_time_to_check()
            && let Err(error) = self.start_if_due(log)
        {
            tracing::warn!("the log is not being archived: {error}; run `precedent archive`");
        }
    }

    fn is_time_to_check(&self) -> bool {
        let mut checked_at = lock(&self.checked_at);
        if checked_at.is_some_and(|checked_at| checked_at.elapsed() < CHECK_EVERY) {
            return false;
        }
        *checked_at = Some(Instant::now());
        true
    }

    fn start_if_due(&self, log: &Sqlite) -> Result<()> {
        if !is_due(log.backlog()?, log.oldest()?, now()) {
            return Ok(());
        }
        let Some(turn) = self.take_turn()? else { return Ok(()) };
        match self.runner {
            Runner::Thread(open) => self.start_thread(open, turn),
            Runner::Process(describe) => self.start_process(describe(&self.settings)?, turn)?,
        }
        Ok(())
    }

    /// Gives the locked file, unless a pass is running or has begun lately.
    fn take_turn(&self) -> Result<Option<File>> {
        let path = self.settings.data.join(LOCK_FILE);
        let Some(mut file) = files::try_lock(&path)? else { return Ok(None) };
        let now = now();
        let last_start = fs::read_to_string(&path).ok().and_then(|text| text.parse::<i64>().ok());
        // A time far in the future was written by a wrong clock, and must not hold passes off until then.
        if last_start.is_some_and(|start| Duration::from_millis(start.abs_diff(now.0)) < PASS_EVERY) {
            return Ok(None);
        }
        let written = file.set_len(0).and_then(|()| write!(file, "{}", now.0));
        written.or_failed(format_args!("cannot write {}", path.display()))?;
        Ok(Some(file))
    }

    fn start_thread(&self, open: fn(Settings) -> Result<Stores>, turn: File) {
        let settings = self.settings.clone();
        let shutdown = self.shutdown.clone();
        let thread = threads::spawn("archiver", move || {
            let result = open(settings).and_then(|stores| run_pass(&stores, &shutdown));
            if let Err(error) = result
                && !shutdown.requested()
            {
                tracing::warn!("the log is not archived: {error}");
            }
            drop(turn);
        });
        // Any earlier thread has given up the lock, which is the last thing that it does.
        *lock(&self.thread) = Some(thread);
    }

    fn start_process(&self, mut command: Command, turn: File) -> Result<()> {
        let log_path = self.settings.data.join(LOG_FILE);
        if let Ok(report) = fs::read_to_string(&log_path)
            && let Some(last_line) = report.lines().next_back()
        {
            tracing::warn!("the last try to archive the log reported: {last_line}");
        }
        let log = File::create(&log_path).or_failed(format_args!("cannot write {}", log_path.display()))?;
        // The process gets none of the caller's streams, since the caller's own caller waits for them to close. The
        // locked file is its input, so that it holds the lock for exactly as long as it lives.
        command.stdin(turn).stdout(Stdio::null()).stderr(log);
        let mut process = command.spawn().or_failed("cannot start the archiver")?;
        // A writer that outlives the process must collect its status, or it would stay in the process table.
        threads::spawn("archiver", move || drop(process.wait()));
        Ok(())
    }
}

/// Once the stores are dropped, their folder may be removed, so no thread may go on writing there.
impl Drop for InPassing {
    fn drop(&mut self) {
        self.shutdown.request();
        if let Some(thread) = lock(&self.thread).take() {
            drop(thread.join());
        }
    }
}

fn is_due(waiting_events: u64, oldest: Option<Time>, now: Time) -> bool {
    let cutoff = now.minus(WAIT_MAX.as_millis() as i64);
    waiting_events >= WAITING_EVENTS_MAX || oldest.is_some_and(|oldest| oldest <= cutoff)
}

/// Archives the log, and then does the service's upkeep. After `shutdown`, each chain gets at most one more file.
pub(crate) fn run_pass(stores: &Stores, shutdown: &Shutdown) -> Result<()> {
    let archived = Archiver::new(stores).archive_even_unsigned(&UntilShutdown(shutdown));
    // Retention erases inputs, so it runs only where an operator has asked for it.
    let plan = Plan { interval: WAIT_MAX, batch: WAITING_EVENTS_MAX as usize, retention: None };
    Upkeep::default().run_if_due(stores, plan, |_| !shutdown.requested());
    archived?;
    Ok(())
}

struct UntilShutdown<'a>(&'a Shutdown);

impl Progress for UntilShutdown<'_> {
    fn advance(&self, _steps: u64) -> Result<()> {
        if self.0.requested() {
            return Err(Error::failed("the gate was closed"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{approval::Person, policy::Policy, proposal::Proposal};
    use crate::jobs::decide::gate::Gate;

    #[test]
    fn a_pass_is_due_by_number_or_by_age() {
        let now = Time(10_000_000);
        for (waiting, age, want) in
            [(0, None, false), (999, Some(3_599_999), false), (1000, Some(0), true), (1, Some(3_600_000), true)]
        {
            assert_eq!(is_due(waiting, age.map(|age| now.minus(age)), now), want, "{waiting} events, {age:?} ms");
        }
    }

    #[test]
    fn an_embedded_gate_archives_behind_its_caller_and_stops_when_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let proposal = Proposal::from_json(r#"{"agent": "a", "action": "read"}"#).unwrap();
        let stores = Stores::embedded(folder.path()).unwrap();
        let filler = Gate::new(&stores);
        filler.apply(&Policy::from_yaml("{version: 1, default: allow}").unwrap(), &Person::named("owner")).unwrap();
        filler.decide_all(&vec![proposal.clone(); WAITING_EVENTS_MAX as usize]).unwrap();

        // Nothing can be archived while this lock is held, so the answer comes first or not at all.
        let archive_lock = files::lock(&folder.path().join("archive/.lock")).unwrap();
        let gate = Gate::embedded(folder.path()).unwrap();
        assert!(gate.check(&proposal).unwrap().goes_ahead());
        let turn = folder.path().join(LOCK_FILE);
        assert!(files::try_lock(&turn).unwrap().is_none());

        drop(archive_lock);
        drop(gate);
        assert!(files::try_lock(&turn).unwrap().is_some());
        assert_eq!(stores.event_log.writers_backlog().unwrap(), 0);
    }
}
