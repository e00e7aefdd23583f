//! The list of a chain's erased events, `events/chain=<tenant>/_erased.json`.
//!
//! The chain's `payload.erased` events are the record. This list repeats them where every reader and every rewrite finds
//! them without a scan, so that a file which comes back with its inputs shows none of them.

use super::{Archive, EventFile, Object, OpenFile, TRIES_MAX};
use crate::domain::{
    Context, Error, Result, Tenant,
    event::{INPUTS, Row, Seq, SeqRanges},
};
use std::sync::Arc;

pub(super) fn name(tenant: &Tenant) -> String {
    format!("events/chain={tenant}/_erased.json")
}

impl Archive {
    pub(crate) fn erased(&self, tenant: &Tenant) -> Result<Arc<SeqRanges>> {
        self.read_erased(self.store.head(&name(tenant))?.as_ref())
    }

    /// The list as `object` had it, or a later one. It only ever grows.
    pub(super) fn read_erased(&self, object: Option<&Object>) -> Result<Arc<SeqRanges>> {
        let Some(object) = object else { return Ok(Arc::default()) };
        self.store.cache.erasures.get_or_read(object, || {
            let bytes = self.store.get(&object.name)?.unwrap_or_else(|| "[]".into());
            let stored: SeqRanges = serde_json::from_slice(&bytes).map_err(|error| {
                Error::damaged(format!(
                    "{}/{} is unreadable: {error}; delete it, and run `precedent archive` to make it again",
                    self.store.url, object.name
                ))
            })?;
            let mut sorted = SeqRanges::default();
            sorted.join(&stored);
            Ok(Arc::new(sorted))
        })
    }

    pub(crate) fn add_erased(&self, tenant: &Tenant, more: &SeqRanges) -> Result<()> {
        for _ in 0..TRIES_MAX {
            let object = self.store.head(&name(tenant))?;
            let mut runs = SeqRanges::clone(&*self.read_erased(object.as_ref())?);
            if more.first_outside(&runs).is_none() {
                return Ok(());
            }
            runs.join(more);
            let bytes = serde_json::to_vec(&runs).or_failed("cannot write the list of erased events")?;
            let is_written = match &object {
                Some(object) => self.store.replace(object, bytes)?,
                None => self.store.create(&name(tenant), bytes)?,
            };
            if is_written {
                return Ok(());
            }
        }
        Err(Error::failed(format!("another writer keeps changing the archive of {tenant}; try again")))
    }

    /// The files that may hold one of the events. Files of one day may overlap, but those of different days do not.
    pub(crate) fn files_within<'a>(files: &'a [EventFile], events: &SeqRanges) -> Vec<&'a EventFile> {
        let mut found = Vec::new();
        let mut days = files.chunk_by(|a, b| a.day == b.day).peekable();
        while let Some(day) = days.next() {
            let end = days.peek().map_or(Seq::MAX, |next| next[0].first - 1);
            found.extend(day.iter().filter(|file| events.overlaps(file.first, end.max(file.first))));
        }
        found
    }
}

impl OpenFile {
    /// The first of the events that has an input in this file.
    pub(crate) fn first_with_input(&self, events: &SeqRanges) -> Result<Option<Seq>> {
        let inputs = INPUTS.map(|(input, _)| input);
        let mut first = self.file.first;
        for group in 0..self.groups() {
            let end = first + self.rows_in(group);
            let columns = self.needed(group, &inputs, false);
            if events.overlaps(first, end - 1) && inputs.iter().any(|input| columns.contains(input)) {
                let batch = self.read(group, &columns)?;
                let has_input = |row: &dyn Row| inputs.iter().any(|input| row.text(*input).is_some());
                if let Some(row) = batch.rows().find(|row| events.contains(row.seq()) && has_input(row)) {
                    return Ok(Some(row.seq()));
                }
            }
            first = end;
        }
        Ok(None)
    }
}
