//! Removes erased inputs from the archive's files.
//!
//! An eraser first adds to the chain's list of erased events, then fences the merges under way, and then rewrites the
//! files. A merge claims the file that it will replace before it reads that list. So either the merge has the erasure,
//! or the eraser sees the claim and changes the file, and the merge's conditional put fails however late it lands.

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
    fence_merges(archive, tenant)?;
    rewrite(archive, tenant, erased)
}

/// The name of the claim of a merge that will replace this version of a file.
pub(super) fn merge_claim(tenant: &Tenant, file: &EventFile) -> String {
    format!("{}/{:.32}", claims_folder(tenant), file.object.fingerprint())
}

fn claims_folder(tenant: &Tenant) -> String {
    format!("merges/chain={tenant}")
}

/// Gives every claimed file a new version.
fn fence_merges(archive: &Archive, tenant: &Tenant) -> Result<()> {
    for claim in archive.store.list(&claims_folder(tenant))? {
        archive.with_files(tenant, |files| {
            let Some(file) = files.iter().find(|file| merge_claim(tenant, file) == claim.name) else { return Ok(()) };
            let bytes = parquet::archive_file_anew(&archive.open(file)?.events()?, file.object.fingerprint())?;
            // If the put fails, another writer has changed the version, which fences as well.
            archive.store.replace(&file.object, bytes).map(drop)
        })?;
        archive.store.delete(&claim.name)?;
    }
    Ok(())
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
