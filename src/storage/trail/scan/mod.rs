//! Scans one chain in order of `seq`: first its archived files, then the log's tail.
//!
//! A scan never skips a missing event in silence. It delivers the events before the gap, and then fails.

mod archived;
mod context;
mod unarchived;

use super::{chains::Trail, parallel::Flow, query::Query};
use crate::domain::{Result, Tenant, event::Row};
use crate::encoding::batch::{Batch, BatchRow};
use crate::storage::archive::EventFile;
use context::{Consumer, Scan};
use std::sync::Arc;

impl Trail {
    /// Runs `map` on each batch in parallel, and passes the batches with their results to `each` in order, until `each`
    /// returns false.
    #[doc(hidden)]
    pub fn scan<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        map: impl Fn(&Batch) -> T + Sync,
        mut each: impl FnMut(&Batch, T) -> Flow,
    ) -> Flow {
        let (mut files, mut erased) = self.archive.files_and_erased(tenant)?;
        // A thorough scan must see an erased input that has come back, so it ignores the archive's list.
        if query.thorough {
            erased = Arc::default();
        }
        if let Some(under_way) = self.tail.erased.get(tenant) {
            Arc::make_mut(&mut erased).join(under_way);
        }

        let mut scan = Scan { trail: self, tenant, query: query.clone(), erased, map };
        loop {
            let mut resume_at = scan.query.first;
            let mut caller_failed = false;
            let result = scan.run(&files, &mut |batch, mapped| {
                resume_at = batch.row(batch.len() - 1).seq() + 1;
                let flow = each(batch, mapped);
                if flow.is_err() {
                    caller_failed = true;
                }
                flow
            });
            if result.is_ok() || caller_failed {
                return result;
            }

            // Merging and erasing rewrite files, and archiving moves events from the log to new files. If one of these
            // may have caused the failure, the scan goes on from a new listing.
            let Ok(relisted) = self.archive.files(tenant) else { return result };
            let files_changed = !relisted.starts_with(&files);
            let files_added = relisted.len() > files.len();
            let made_progress = resume_at > scan.query.first;
            let should_resume = files_changed || (files_added && made_progress);
            if !should_resume {
                return result;
            }
            files = relisted;
            scan.query.first = resume_at;
        }
    }

    /// Passes each row to `each` in order, until `each` returns false.
    #[doc(hidden)]
    pub fn rows(&self, tenant: &Tenant, query: &Query, mut each: impl FnMut(&BatchRow) -> Flow) -> Flow {
        let each_batch = |batch: &Batch, (): ()| {
            for row in batch.rows() {
                if !each(&row)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        self.scan(tenant, query, |_| (), each_batch)
    }

    /// Collects what `pick` returns for each row, in the rows' order. `pick` runs in parallel.
    #[doc(hidden)]
    pub fn pick<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        pick: impl Fn(&BatchRow) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let pick_from_batch = |batch: &Batch| batch.rows().filter_map(|row| pick(&row)).collect::<Vec<T>>();
        let mut found = Vec::new();
        self.scan(tenant, query, pick_from_batch, |_, picked| {
            found.extend(picked);
            Ok(true)
        })?;
        Ok(found)
    }
}

impl<T: Send, M: Fn(&Batch) -> T + Sync> Scan<'_, M> {
    /// One try at the scan, with one listing of the chain's files.
    fn run(&self, files: &[EventFile], each: &mut Consumer<T>) -> Flow {
        let wanted = self.wanted_files(files)?;
        let later_file = files.get(wanted.end);
        let Some(next) = self.read_files(files, wanted, each)? else { return Ok(false) };
        if next > self.query.last {
            return Ok(true);
        }
        match later_file {
            // That file starts after the query's last event, so the wanted files should have reached that event.
            Some(file) => Err(self.sequence_error(next, file.first)),
            None => self.read_tail(next, each),
        }
    }
}
