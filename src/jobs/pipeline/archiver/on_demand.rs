//! Archives all that the log holds, once, on either log. Commands use it, and so does the service on SQLite.

use super::{
    append::{FILE_BYTES_MAX, append},
    erasure,
    index::{self, Budget, Check},
};
use crate::domain::{Error, Result, Tenant, event::Event};
use crate::encoding::chain::Tip;
use crate::jobs::{Progress, Stores, integrity::checkpoints};
use crate::storage::{
    archive::Archive,
    keys::Keys,
    log::{EventLog, Tail},
    threads::Priority,
    trail::Trail,
};
use std::{collections::BTreeMap, mem};

/// It is less than a file may hold, since an ingest has its own batches in memory at the same time.
const WAITING_BYTES_MAX: usize = FILE_BYTES_MAX / 2;

/// Archives on request, whichever log it is.
pub struct Archiver<'a> {
    log: &'a dyn EventLog,
    archive: &'a Archive,
    keys: &'a Keys,
    priority: Priority,
}

/// What came of archiving the log. A chain that fails does not hold the others back.
#[derive(Default)]
pub(super) struct Archived {
    /// How far the archive now reaches, for each chain that had events in the log.
    tips: BTreeMap<Tenant, Tip>,
    /// How many of the log's events the archive now holds.
    events: u64,
    pub failures: Vec<Error>,
}

impl Archived {
    /// The number of events, or the first failure.
    fn into_result(self) -> Result<u64> {
        match self.failures.into_iter().next() {
            Some(failure) => Err(failure),
            None => Ok(self.events),
        }
    }
}

impl<'a> Archiver<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self { log: &*stores.event_log, archive: &stores.archive, keys: &stores.keys, priority: Priority::Normal }
    }

    pub(super) fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Archives all that is recorded, carries out erasures, and signs checkpoints. Gives how many events were waiting.
    pub fn archive_all(&self, progress: &dyn Progress) -> Result<u64> {
        let mut archived = self.archive_and_trim(progress)?;
        self.sign(&mut archived);
        archived.into_result()
    }

    /// As `archive_all`, for work that is done once its events are archived. A lost signing key is only logged.
    pub(crate) fn archive_even_unsigned(&self, progress: &dyn Progress) -> Result<u64> {
        self.archive_and_sign_if_possible(progress)?.into_result()
    }

    pub(super) fn archive_and_sign_if_possible(&self, progress: &dyn Progress) -> Result<Archived> {
        let mut archived = self.archive_and_trim(progress)?;
        if !archived.tips.is_empty() && checkpoints::can_sign(self.archive, self.keys)? {
            self.priority.run(|| self.sign(&mut archived));
        }
        Ok(archived)
    }

    /// Archives all that is recorded, and signs nothing. Gives the new tips, the number of events and the failures.
    pub(crate) fn archive_tail(&self, progress: &dyn Progress) -> Result<(BTreeMap<Tenant, Tip>, u64, Vec<Error>)> {
        let Archived { tips, events, failures } = self.archive_and_trim(progress)?;
        Ok((tips, events, failures))
    }

    /// Removes from the archive every input whose erasure the chains record, as after a restore from a backup.
    ///
    /// It reads each chain whole. A chain that fails does not hold the others back.
    pub(crate) fn finish_erasures(&self, only: Option<&Tenant>) -> Result<()> {
        self.for_each_chain(only, |tenant| erasure::finish_recorded(self.archive, tenant))
    }

    /// Checks every chain's manifest and index, and builds what is missing or damaged.
    pub(crate) fn restore_indexes(&self) -> Result<()> {
        self.for_each_chain(None, |tenant| index::restore(self.archive, tenant, Check::Content, Budget::UNLIMITED))
    }

    fn for_each_chain(&self, only: Option<&Tenant>, work: impl Fn(&Tenant) -> Result<()>) -> Result<()> {
        let mut first_failure = None;
        for tenant in self.archive.tenants()? {
            let is_wanted = only.is_none_or(|only| *only == tenant);
            if is_wanted && let Err(error) = work(&tenant) {
                first_failure.get_or_insert(error);
            }
        }
        match first_failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    fn archive_and_trim(&self, progress: &dyn Progress) -> Result<Archived> {
        let tail = self.log.tail_to_archive()?;
        let mut archived = Archived::default();
        self.priority.run(|| {
            for tenant in tail.tips.keys() {
                if let Err(error) = self.archive_chain(&tail, tenant, progress, &mut archived) {
                    archived.failures.push(error);
                }
            }
        });
        // The log forgets only what the archive holds. A crash before this leaves the events in both, and readers take
        // each event once. The next run compares them with the archive, skips them and trims the log.
        tail.trim(&archived.tips)?;
        self.priority.run(|| {
            for tenant in archived.tips.keys() {
                index::catch_up_or_warn(self.archive, tenant, Budget::BETWEEN_FLUSHES);
            }
        });
        Ok(archived)
    }

    /// Archives one chain's events, a file's worth at a time. What is written before a failure is still noted.
    fn archive_chain(
        &self,
        tail: &Tail,
        tenant: &Tenant,
        progress: &dyn Progress,
        archived: &mut Archived,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        let mut waiting_bytes = 0;
        tail.read(tenant, 1, &mut |event| {
            waiting_bytes += event.estimated_bytes();
            waiting.push(event);
            if waiting_bytes >= WAITING_BYTES_MAX {
                waiting_bytes = 0;
                self.flush(tenant, mem::take(&mut waiting), progress, archived)?;
            }
            Ok(true)
        })?;
        self.flush(tenant, waiting, progress, archived)
    }

    fn flush(
        &self,
        tenant: &Tenant,
        events: Vec<Event>,
        progress: &dyn Progress,
        archived: &mut Archived,
    ) -> Result<()> {
        let count = events.len() as u64;
        if count > 0 {
            let tip = append(self.archive, tenant, Tip::default(), events)?;
            archived.tips.insert(tenant.clone(), tip);
            archived.events += count;
        }
        progress.advance(count)
    }

    /// Publishes a checkpoint of each chain that was archived. A crash before this leaves archived events that only the
    /// chain's next checkpoint covers.
    fn sign(&self, archived: &mut Archived) {
        let trail = Trail::of_archive(self.archive.clone());
        for tenant in archived.tips.keys() {
            if let Err(error) = checkpoints::publish(&trail, self.keys, tenant) {
                archived.failures.push(error);
            }
        }
    }
}
