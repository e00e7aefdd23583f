//! The archiver as a service on the embedded log.

use super::{
    Archiver,
    service::{Plan, Upkeep},
};
use crate::domain::{ErrorKind, Result};
use crate::jobs::Stores;
use crate::storage::{
    Shutdown,
    log::sqlite::Sqlite,
    metrics::Halted,
    now,
    threads::{self, Priority},
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// How often the service looks whether a batch has filled up.
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub(crate) fn run(stores: &Stores, log: &Sqlite, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    let mut service = Service {
        stores,
        log,
        plan,
        flushed_at: Instant::now(),
        halted_events: 0,
        upkeep: Upkeep::default(),
        halted_gauge: Halted::new("archiver", 0),
    };
    service.halted_gauge.set(0);
    thread::scope(|scope| {
        let _guard = threads::PanicGuard;
        threads::spawn_in(scope, "checkpoints", || {
            threads::keep_running("the log's checkpoints", shutdown, || log.run_checkpoints(shutdown));
        });
        threads::keep_running("the archiver", shutdown, || service.run_until(shutdown));
    });
    Ok(())
}

struct Service<'a> {
    stores: &'a Stores,
    log: &'a Sqlite,
    plan: Plan,
    flushed_at: Instant,
    /// How many events halted chains left in the log at the last flush. They do not count towards the next batch.
    halted_events: u64,
    upkeep: Upkeep,
    halted_gauge: Halted,
}

impl Service<'_> {
    /// Flushes whenever a batch is due, and once more when asked to stop.
    fn run_until(&mut self, shutdown: &Shutdown) -> Result<()> {
        let pause = self.plan.interval.min(CHECK_EVERY);
        loop {
            let is_stopping = !shutdown.pause(pause);
            if self.log.exists() && (is_stopping || self.is_flush_due()?) {
                self.flush()?;
                self.upkeep.run_if_due(self.stores, self.plan, |_| !is_stopping);
            }
            if is_stopping {
                return Ok(());
            }
        }
    }

    fn is_flush_due(&self) -> Result<bool> {
        if self.flushed_at.elapsed() >= self.plan.interval {
            return Ok(true);
        }
        Ok(self.log.backlog()? >= self.halted_events + self.plan.batch as u64)
    }

    /// Archives the log. A damaged chain is halted and reported. Any other failure restarts the service.
    fn flush(&mut self) -> Result<()> {
        // An unreadable event must not keep the other chains from being archived.
        let priority = self.log.oldest().map_or(Priority::Normal, |oldest| self.plan.priority(oldest, now()));
        let archiver = Archiver::new(self.stores).with_priority(priority);
        let failures = archiver.archive_and_sign_if_possible(&())?.failures;
        if let Some(transient) = failures.iter().find(|error| error.kind() != ErrorKind::Damaged) {
            return Err(transient.clone());
        }
        for error in &failures {
            tracing::error!("a chain is not being archived: {error}");
        }
        self.halted_gauge.set(failures.len());
        self.halted_events = if failures.is_empty() { 0 } else { self.log.backlog()? };
        self.flushed_at = Instant::now();
        Ok(())
    }
}
