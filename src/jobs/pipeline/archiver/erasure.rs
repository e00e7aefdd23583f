//! Removes erased inputs from the archive's files.
//!
//! An eraser first adds to the chain's list of erased events, then fences the merges under way, and then rewrites the
//! files. A merge claims the file that it will replace before it reads that list. So either the merge sees the erasure,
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

/// Removes the inputs of the `erased` events. It is safe to repeat, which is how a crashed erasure is finished.
pub(super) fn carry_out(archive: &Archive, tenant: &Tenant, erased: &SeqRanges) -> Result<()> {
    if erased.0.is_empty() {
        return Ok(());
    }
    // A crash after this write leaves the inputs in the files, but readers hide them and later merges drop them.
    archive.add_erased(tenant, erased)?;
    // A crash here leaves some claims in place, and the next try fences those.
    fence_merges(archive, tenant)?;
    // Each file is replaced whole. A crash here leaves some files with the inputs and some without.
    rewrite_files(archive, tenant, erased)
}

/// Applies the list of erased events again to the events from `first` to `last`, which were just written.
pub(super) fn repeat_within(archive: &Archive, tenant: &Tenant, first: Seq, last: Seq) -> Result<()> {
    let listed = archive.erased(tenant)?;
    let mut within = Vec::new();
    for &(start, end) in &listed.0 {
        if start <= last && end >= first {
            within.push((start.max(first), end.min(last)));
        }
    }
    if within.is_empty() {
        return Ok(());
    }
    rewrite_files(archive, tenant, &SeqRanges(within))
}

/// Carries out every erasure that the archived chain records.
pub(super) fn finish_recorded(archive: &Archive, tenant: &Tenant) -> Result<()> {
    let trail = Trail::of_archive(archive.clone());
    // Fetching the events checks their hashes, so an event that was edited erases nothing.
    let erasures = trail.find(tenant, &Query::of(&[Column::Kind]), |row| row.kind() == Some(Kind::Erased))?;
    let unsorted = erasures.iter().flat_map(|event| SeqRanges::erased_by(event).0).collect();
    // Joining sorts the ranges and merges those that overlap.
    let mut erased = SeqRanges::default();
    erased.join(&SeqRanges(unsorted));
    carry_out(archive, tenant, &erased)
}

pub(super) fn drop_erased_inputs(events: &mut [Event], erased: &SeqRanges) {
    for event in events {
        if erased.contains(event.seq) {
            event.drop_inputs();
        }
    }
}

/// The name of the object with which a merge claims this version of a file, before it replaces the file.
pub(super) fn merge_claim(tenant: &Tenant, file: &EventFile) -> String {
    format!("{}/{:.32}", claims_folder(tenant), file.object.fingerprint())
}

fn claims_folder(tenant: &Tenant) -> String {
    format!("merges/chain={tenant}")
}

/// Gives every claimed file a new version, so that the conditional put of the merge that claimed it fails.
fn fence_merges(archive: &Archive, tenant: &Tenant) -> Result<()> {
    for claim in archive.store.list(&claims_folder(tenant))? {
        archive.with_files(tenant, |files| {
            let claimed = files.iter().find(|file| merge_claim(tenant, file) == claim.name);
            if let Some(file) = claimed {
                give_new_version(archive, file)?;
            }
            Ok(())
        })?;
        // The claim goes only once its version is gone. A crash before this leaves a claim that matches no file.
        archive.store.delete(&claim.name)?;
    }
    Ok(())
}

/// Replaces a file by one with the same events and other bytes.
fn give_new_version(archive: &Archive, file: &EventFile) -> Result<()> {
    let events = archive.open(file)?.events()?;
    let bytes = parquet::archive_file_anew(&events, file.object.fingerprint())?;
    // If the put is refused, another writer has changed the version, which fences the merge as well.
    archive.store.replace(&file.object, bytes)?;
    Ok(())
}

/// Rewrites the files that still hold erased inputs, and starts again if another writer changed one of them first.
fn rewrite_files(archive: &Archive, tenant: &Tenant, erased: &SeqRanges) -> Result<()> {
    for _ in 0..TRIES_MAX {
        let are_all_clean = archive.with_files(tenant, |files| {
            let mut are_all_clean = true;
            for file in Archive::files_within(files, erased) {
                are_all_clean &= rewrite_file(archive, file, erased)?;
            }
            Ok(are_all_clean)
        })?;
        if are_all_clean {
            return Ok(());
        }
    }
    Err(Error::failed(format!("another writer keeps changing the archive of {tenant}; try again")))
}

/// Gives whether the file is now free of erased inputs. That is unknown if another writer changed the file first.
fn rewrite_file(archive: &Archive, file: &EventFile, erased: &SeqRanges) -> Result<bool> {
    let open = archive.open(file)?;
    if open.first_with_input(erased)?.is_none() {
        return Ok(true);
    }
    let mut events = open.events()?;
    drop_erased_inputs(&mut events, erased);
    let bytes = parquet::archive_file(&events)?;
    archive.store.replace(&file.object, bytes)
}
