//! The list of a chain's erased events, `events/chain=<tenant>/_erased.json`.
//!
//! The chain's `payload.erased` events are the record of what was erased. This list repeats them where every reader and
//! every rewrite can find them without a scan. If an old file comes back with its inputs, readers still hide those.

use super::{
    event_file::{EventFile, chain_folder},
    file::OpenFile,
    layout::{Archive, TRIES_MAX},
    object::Object,
};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{INPUTS, Row, Seq, SeqRanges},
};
use std::sync::Arc;

fn list_name(tenant: &Tenant) -> String {
    format!("{}/_erased.json", chain_folder(tenant))
}

impl Archive {
    /// The events that a chain's list names.
    pub(crate) fn erased(&self, tenant: &Tenant) -> Result<Arc<SeqRanges>> {
        let list = self.store.head(&list_name(tenant))?;
        self.cached_erased(list.as_ref())
    }

    /// The content of this version of the list, or of a later one. A later one serves too, since the list only grows.
    fn cached_erased(&self, list: Option<&Object>) -> Result<Arc<SeqRanges>> {
        match list {
            Some(list) => self.store.cache.erasures.get_or_read(list, || self.read_erased(&list.name)),
            None => Ok(Arc::default()),
        }
    }

    fn read_erased(&self, name: &str) -> Result<Arc<SeqRanges>> {
        let Some(bytes) = self.store.get(name)? else { return Ok(Arc::default()) };
        let stored: SeqRanges = serde_json::from_slice(&bytes).map_err(|error| {
            Error::damaged(format!(
                "{} is unreadable: {error}; delete it, and run `precedent archive` to make it again",
                self.store.url_of(name)
            ))
        })?;
        // Look-ups need the ranges sorted and merged, which `join` does.
        let mut sorted = SeqRanges::default();
        sorted.join(&stored);
        Ok(Arc::new(sorted))
    }

    /// Adds events to a chain's list. The write is conditional, so that no other writer's addition is lost.
    pub(crate) fn add_erased(&self, tenant: &Tenant, more: &SeqRanges) -> Result<()> {
        let name = list_name(tenant);
        for _ in 0..TRIES_MAX {
            let list = self.store.head(&name)?;
            let mut erased = Arc::unwrap_or_clone(self.cached_erased(list.as_ref())?);
            if more.first_outside(&erased).is_none() {
                return Ok(());
            }
            erased.join(more);
            let bytes = serde_json::to_vec(&erased).or_failed("cannot write the list of erased events")?;
            let is_written = match &list {
                Some(list) => self.store.replace(list, bytes)?,
                None => self.store.create(&name, bytes)?,
            };
            if is_written {
                return Ok(());
            }
        }
        Err(Error::failed(format!("another writer keeps changing the archive of {tenant}; try again")))
    }

    /// The files that may hold one of `events`, as far as their names tell.
    pub(crate) fn files_within<'a>(files: &'a [EventFile], events: &SeqRanges) -> Vec<&'a EventFile> {
        let mut found = Vec::new();
        let mut days = files.chunk_by(|a, b| a.day == b.day).peekable();
        while let Some(files_of_day) = days.next() {
            // Files of one day may overlap, but files of different days do not. So a file may reach to its day's end.
            let last_of_day = match days.peek() {
                Some(next_day) => next_day[0].first - 1,
                None => Seq::MAX,
            };
            for file in files_of_day {
                if events.overlaps(file.first, last_of_day.max(file.first)) {
                    found.push(file);
                }
            }
        }
        found
    }
}

impl OpenFile {
    /// The first of `events` that still has an input in this file.
    pub(crate) fn first_with_input(&self, events: &SeqRanges) -> Result<Option<Seq>> {
        let inputs = INPUTS.map(|(input, _)| input);
        let has_input = |row: &dyn Row| inputs.iter().any(|input| row.text(*input).is_some());
        let mut first = self.file.first;
        for group in 0..self.groups() {
            let end = first + self.rows_in(group);
            // `needed` leaves out a column that is null throughout the group.
            let columns = self.needed(group, &inputs, false);
            let may_have_input = inputs.iter().any(|input| columns.contains(input));
            if may_have_input && events.overlaps(first, end - 1) {
                let batch = self.read(group, &columns)?;
                if let Some(row) = batch.rows().find(|row| events.contains(row.seq()) && has_input(row)) {
                    return Ok(Some(row.seq()));
                }
            }
            first = end;
        }
        Ok(None)
    }
}
