//! The archiver as a service on the embedded log.

use super::{
    Archiver,
    service::{Plan, Upkeep},
};
use crate::domain::{ErrorKind, Result};
use crate::jobs::Stores;
use crate::storage::{Shutdown, log::sqlite::Sqlite, metrics::Halted, threads};
use std::time::{Duration, Instant};

pub(crate) fn run(stores: &Stores, log: &Sqlite, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    let (mut flushed, mut upkeep, halted) = (Instant::now(), Upkeep::default(), Halted::new("archiver", 0));
    // What a halted chain leaves in the log does not count towards the next batch.
    let mut left = 0;
    halted.set(0);
    threads::keep_running("the archiver", shutdown, || {
        loop {
            let carry_on = shutdown.pause(plan.interval.min(Duration::from_millis(500)));
            if log.exists()
                && (!carry_on || flushed.elapsed() >= plan.interval || log.backlog()? >= left + plan.batch as u64)
            {
                let (_, failures) = Archiver::new(&stores).archive_and_sign(&())?;
                if let Some(passing) = failures.iter().find(|error| error.kind() != ErrorKind::Damaged) {
                    return Err(passing.clone());
                }
                failures.iter().for_each(|error| tracing::error!("a chain is not being archived: {error}"));
                halted.set(failures.len());
                (flushed, left) = (Instant::now(), if failures.is_empty() { 0 } else { log.backlog()? });
                upkeep.run(stores, plan, |_| carry_on);
            }
            if !carry_on {
                return Ok(());
            }
        }
    });
    Ok(())
}
