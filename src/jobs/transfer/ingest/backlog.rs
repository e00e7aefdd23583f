//! Archives what an ingest has put into the embedded log, on another thread, while the ingest goes on.

use crate::domain::{Error, Result};
use crate::jobs::{Stores, pipeline::archiver::Archiver};
use std::thread::{Scope, ScopedJoinHandle};

/// Archiving starts once the log holds this many events.
const START_AT: u64 = 60_000;
/// The ingest waits for the archiver once the log holds this many.
const WAIT_AT: u64 = 500_000;

pub(super) struct Backlog<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    stores: &'env Stores,
    archiving: Option<ScopedJoinHandle<'scope, Result<()>>>,
}

impl<'scope, 'env> Backlog<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, stores: &'env Stores) -> Self {
        Self { scope, stores, archiving: None }
    }

    /// Call it after each batch.
    pub fn limit(&mut self) -> Result<()> {
        let stores = self.stores;
        let has_finished = self.archiving.as_ref().is_some_and(ScopedJoinHandle::is_finished);
        if has_finished || stores.event_log.writers_backlog()? >= WAIT_AT {
            self.wait()?;
        }
        if self.archiving.is_none() && stores.event_log.writers_backlog()? >= START_AT {
            self.archiving = Some(self.scope.spawn(|| archive(stores)));
        }
        Ok(())
    }

    /// Waits for the archiving that is under way.
    pub fn wait(&mut self) -> Result<()> {
        let Some(archiving) = self.archiving.take() else { return Ok(()) };
        archiving.join().map_err(|_| Error::failed("an internal fault ended the archiving"))?
    }
}

fn archive(stores: &Stores) -> Result<()> {
    let (_, _, failures) = Archiver::new(stores).archive_tail(&())?;
    failures.into_iter().next().map_or(Ok(()), Err)
}
