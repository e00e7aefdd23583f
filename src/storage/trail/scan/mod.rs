//! Scans one chain in order of `seq`: first the stretches that the index points to, then the archived events after the
//! index, then the log's tail.
//!
//! A scan never skips a missing event in silence. It delivers the events before the gap, and then fails.

mod archived;
mod context;
mod plan;
mod unarchived;

use super::{chains::Trail, parallel::Flow, query::Query};
use crate::domain::{
    Result, Tenant,
    event::{Column, INPUTS, Row, Seq},
    index,
};
use crate::encoding::{
    batch::{Batch, BatchRow},
    manifest::Manifest,
};
use crate::storage::archive::EventFile;
use context::{Consumer, Scan};
pub(crate) use context::{Deferral, MapTallies};
use plan::Stretch;
use std::{collections::BTreeSet, mem, sync::Arc};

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
        self.scan_for_keys(tenant, query, plan::keys_of(query), None, map, &mut each)
    }

    /// As `scan`, with some columns deferred. An empty list may read as null.
    pub(crate) fn scan_deferring<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        deferral: Deferral<T>,
        map: impl Fn(&Batch) -> T + Sync,
        mut each: impl FnMut(&Batch, T) -> Flow,
    ) -> Flow {
        self.scan_for_keys(tenant, query, plan::keys_of(query), Some(deferral), map, &mut each)
    }

    /// Passes each row to `each` in order, until `each` returns false.
    #[doc(hidden)]
    pub fn rows(&self, tenant: &Tenant, query: &Query, mut each: impl FnMut(&BatchRow) -> Flow) -> Flow {
        self.scan(tenant, query, |_| (), |batch, ()| each_row(batch, &mut each))
    }

    /// `rows` for a caller to whom only the events with one of these values in `column` matter. Others may come too.
    pub(crate) fn rows_with_any<'a>(
        &self,
        tenant: &Tenant,
        query: &Query,
        column: Column,
        values: impl Iterator<Item = &'a str>,
        mut each: impl FnMut(&BatchRow) -> Flow,
    ) -> Flow {
        let keys = values.map(|value| index::key(column, value)).collect();
        self.scan_for_keys(tenant, query, keys, None, |_| (), &mut |batch, ()| each_row(batch, &mut each))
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

    /// The last of what `pick` would collect. It reads the newest stretches first, and stops at the first that has any.
    pub(crate) fn pick_last<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        pick: impl Fn(&BatchRow) -> Option<T> + Sync,
    ) -> Result<Option<T>> {
        let (manifest, stretches) = self.plan(tenant, query, plan::keys_of(query).as_ref())?;
        let mut ranges: Vec<(Seq, Seq)> = stretches.iter().map(|stretch| (stretch.first, stretch.last)).collect();
        ranges.push((query.first.max(manifest.indexed() + 1), query.last));
        for (first, last) in ranges.into_iter().rev() {
            if let Some(found) = self.pick(tenant, &query.clone().seqs(first, last), &pick)?.pop() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn plan(&self, tenant: &Tenant, query: &Query, keys: Option<&BTreeSet<u64>>) -> Result<(Manifest, Vec<Stretch>)> {
        if query.thorough {
            return Ok((Manifest::default(), Vec::new()));
        }
        self.archive.with_index(tenant, |manifest| plan::stretches(&self.archive, tenant, manifest, query, keys))
    }

    /// Whether no file need be opened for the events from `first` on. A log that was restored from a backup may end
    /// before the archive does.
    fn log_has_all_from(&self, first: Seq, tenant: &Tenant, manifest: &Manifest) -> bool {
        first > 1
            && manifest.tip.seq <= self.length_in_log(tenant)
            && self.tail.first_seq(tenant).is_some_and(|first_in_log| first_in_log <= first)
    }

    fn scan_for_keys<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        keys: Option<BTreeSet<u64>>,
        deferral: Option<Deferral<T>>,
        map: impl Fn(&Batch) -> T + Sync,
        each: &mut Consumer<T>,
    ) -> Flow {
        let erased = Arc::new(self.tail.erased.get(tenant).cloned().unwrap_or_default());
        let mut scan =
            Scan { trail: self, tenant, query: query.clone(), erased, map, deferral, start: 0, committed: 0 };
        let reads_inputs = INPUTS.iter().any(|(input, _)| query.columns.contains(input));
        // A thorough scan must see an erased input that has come back, so it ignores the archive's list.
        if reads_inputs && !query.thorough {
            let under_way = mem::replace(&mut scan.erased, self.archive.erased(tenant)?);
            if !under_way.0.is_empty() {
                Arc::make_mut(&mut scan.erased).join(&under_way);
            }
        }
        let (manifest, stretches) = self.plan(tenant, query, keys.as_ref())?;
        if !query.thorough && self.log_has_all_from(query.first, tenant, &manifest) {
            return scan.read_tail(query.first, each);
        }

        for stretch in stretches {
            scan.start = stretch.first;
            scan.committed = stretch.last;
            scan.query.first = stretch.first;
            scan.query.last = stretch.last;
            if !scan.run_on_listings(&|| self.archive.files_of_days(tenant, &stretch.days), each)? {
                return Ok(false);
            }
        }

        scan.start = self.start(tenant).max(manifest.indexed() + 1);
        scan.committed = manifest.tip.seq;
        scan.query.first = query.first.max(manifest.indexed() + 1);
        scan.query.last = query.last;
        if scan.query.first > scan.query.last {
            return Ok(true);
        }
        scan.run_on_listings(&|| self.archive.open_files(tenant, &manifest), each)
    }
}

fn each_row(batch: &Batch, each: &mut impl FnMut(&BatchRow) -> Flow) -> Flow {
    for row in batch.rows() {
        if !each(&row)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl<T: Send, M: Fn(&Batch) -> T + Sync> Scan<'_, M, T> {
    /// Scans the files that `list` gives.
    ///
    /// Merging and erasing rewrite files, and archiving moves events from the log to new files. If one of these may
    /// have caused a failure, the scan goes on from a new listing.
    fn run_on_listings(&mut self, list: &dyn Fn() -> Result<Vec<EventFile>>, each: &mut Consumer<T>) -> Flow {
        let mut files = list()?;
        loop {
            let mut resume_at = self.query.first;
            let mut caller_failed = false;
            let result = self.run(&files, &mut |batch, mapped| {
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

            let Ok(relisted) = list() else { return result };
            let files_changed = !relisted.starts_with(&files);
            let files_added = relisted.len() > files.len();
            let made_progress = resume_at > self.query.first;
            let should_resume = files_changed || (files_added && made_progress);
            if !should_resume {
                return result;
            }
            files = relisted;
            self.query.first = resume_at;
        }
    }

    /// One try at the scan, with one listing.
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
