//! Removes erased inputs from the archive's files.
//!
//! An eraser first adds to the chain's list of erased events, then lists the files and rewrites them. Whoever writes a
//! file from older bytes, as a merge does, reads that list again afterwards. So one of the two always sees the other.

use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Kind, Row, Seq, SeqRanges},
};
use crate::encoding::parquet;
use crate::storage::{
    archive::{Archive, EventFile, TRIES_MAX},
    trail::{Query, Trail},
};

pub(super) fn carry_out(archive: &Archive, tenant: &Tenant, erased: &SeqRanges) -> Result<()> {
    if erased.0.is_empty() {
        return Ok(());
    }
    archive.add_erased(tenant, erased)?;
    rewrite(archive, tenant, erased)
}

/// Applies the list again to the events from `first` to `last`, which were just written.
pub(super) fn repeat_within(archive: &Archive, tenant: &Tenant, first: Seq, last: Seq) -> Result<()> {
    let listed = archive.erased(tenant)?;
    let within = listed.0.iter().filter(|(start, end)| *start <= last && *end >= first);
    let within = SeqRanges(within.map(|(start, end)| (first.max(*start), last.min(*end))).collect());
    if within.0.is_empty() { Ok(()) } else { rewrite(archive, tenant, &within) }
}

/// Carries out every erasure that the archived chain records.
pub(super) fn finish_recorded(archive: &Archive, tenant: &Tenant) -> Result<()> {
    let trail = Trail::of_archive(archive.clone());
    // Fetching the events checks their hashes, so an edited one erases nothing.
    let erasures = trail.find(tenant, &Query::of(&[Column::Kind]), |row| row.kind() == Some(Kind::Erased))?;
    let mut erased = SeqRanges::default();
    erased.join(&SeqRanges(erasures.iter().flat_map(|event| SeqRanges::erased_by(event).0).collect()));
    carry_out(archive, tenant, &erased)
}

/// Rewrites the files that still hold erased inputs. Each is replaced whole, so a crash leaves the old or the new one.
fn rewrite(archive: &Archive, tenant: &Tenant, erased: &SeqRanges) -> Result<()> {
    for _ in 0..TRIES_MAX {
        let is_settled = archive.with_files(tenant, |files| {
            let mut is_settled = true;
            for file in Archive::files_within(files, erased) {
                is_settled &= rewrite_file(archive, file, erased)?;
            }
            Ok(is_settled)
        })?;
        if is_settled {
            return Ok(());
        }
    }
    Err(Error::failed(format!("another writer keeps changing the archive of {tenant}; try again")))
}

/// Gives false if another writer changed the file first.
fn rewrite_file(archive: &Archive, file: &EventFile, erased: &SeqRanges) -> Result<bool> {
    let open = archive.open(file)?;
    if open.first_with_input(erased)?.is_none() {
        return Ok(true);
    }
    let mut events = open.events()?;
    events.iter_mut().filter(|event| erased.contains(event.seq)).for_each(Event::drop_inputs);
    archive.store.replace(&file.object, parquet::archive_file(&events)?)
}
