//! Merges a day's small files.
//!
//! The merged file replaces the first of its parts before the others are deleted, so a reader always finds every event.
//! `erasure.rs` explains how a merge is kept from bringing erased inputs back.

use super::{append::FILE_BYTES_MAX, erasure};
use crate::domain::{Error, Result, Tenant, event::Event};
use crate::encoding::{
    chain::{self, Tip},
    parquet,
};
use crate::storage::archive::{Archive, EventFile, OpenFile};
use std::mem;

/// A file whose events take more memory than this is left as it is.
const SMALL_FILE_BYTES_MAX: usize = FILE_BYTES_MAX / 4;

/// Merges runs of at least `least` small files, in the days from `first_day` on. Gives how many files are gone.
pub fn merge(archive: &Archive, tenant: &Tenant, first_day: i64, least: usize) -> Result<usize> {
    let mut deleted = 0;
    archive.with_files_since(tenant, Some(first_day), |files| {
        for day in days_from(files, first_day) {
            deleted += delete_covered_files(archive, day)?;
        }
        Ok(())
    })?;
    archive.with_files_since(tenant, Some(first_day), |files| {
        for day in days_from(files, first_day) {
            if day.len() >= least {
                deleted += merge_day(archive, tenant, day, least)?;
            }
        }
        Ok(())
    })?;
    Ok(deleted)
}

/// The files of each day from `first_day` on.
fn days_from(files: &[EventFile], first_day: i64) -> impl Iterator<Item = &[EventFile]> {
    files.chunk_by(|a, b| a.day == b.day).filter(move |day| day[0].day >= first_day)
}

/// Deletes the files all of whose events are in earlier files. A merge that crashed leaves such files, and so does an
/// archiver that was paused. Gives how many there were.
fn delete_covered_files(archive: &Archive, day: &[EventFile]) -> Result<usize> {
    let mut covered = Vec::new();
    let mut covered_through = 0;
    for file in day {
        let end = archive.end_of(file)?;
        if end <= covered_through {
            covered.push(file);
        }
        covered_through = covered_through.max(end);
    }
    for file in &covered {
        archive.store.delete(&file.object.name)?;
    }
    Ok(covered.len())
}

/// Splits a day into runs of small files that fit in one file, and merges each run. Gives how many files are gone.
fn merge_day(archive: &Archive, tenant: &Tenant, day: &[EventFile], least: usize) -> Result<usize> {
    let mut run: Vec<OpenFile> = Vec::new();
    let mut deleted = 0;
    for file in day {
        let open = archive.open(file)?;
        let is_small = open.estimated_bytes() <= SMALL_FILE_BYTES_MAX;
        if !is_small || !has_room_for_small_file(&run) {
            let finished_run = mem::take(&mut run);
            deleted += merge_run(archive, tenant, &finished_run, least)?;
        }
        if is_small {
            run.push(open);
        }
    }
    deleted += merge_run(archive, tenant, &run, least)?;
    Ok(deleted)
}

fn has_room_for_small_file(run: &[OpenFile]) -> bool {
    let run_bytes: usize = run.iter().map(OpenFile::estimated_bytes).sum();
    run_bytes <= FILE_BYTES_MAX - SMALL_FILE_BYTES_MAX
}

/// Replaces a run of files by one. Gives how many files are gone, which is none if another writer got in the way.
fn merge_run(archive: &Archive, tenant: &Tenant, run: &[OpenFile], least: usize) -> Result<usize> {
    if run.len() < least.max(2) {
        return Ok(0);
    }
    let mut events = read_checked_events(tenant, run)?;
    let first = &run[0].file;

    // The claim must be written before the list of erased events is read. It must then stay until the file has another
    // version, so no early return below deletes it. A crash from here on leaves the claim for an eraser to fence.
    let claim = erasure::merge_claim(tenant, first);
    archive.store.put(&claim, first.object.name.clone())?;
    let erased = archive.erased(tenant)?;
    erasure::drop_erased_inputs(&mut events, &erased);
    let bytes = parquet::archive_file(&events)?;

    // A file that has changed may have had an input erased by an older release, which keeps no list.
    let current_files = archive.files_of_days(tenant, &[first.day].into())?;
    let are_unchanged = run.iter().all(|open| current_files.contains(&open.file));
    if !are_unchanged {
        return Ok(0);
    }

    // This put is the merge's commit. A crash after it leaves the other parts beside the merged file. Readers take each
    // event once, and `delete_covered_files` removes the parts at the next merge of that day.
    let is_replaced = archive.store.replace(&first.object, bytes)?;
    // Whether the put was taken or refused, the claimed version is gone.
    archive.store.delete(&claim)?;
    if !is_replaced {
        return Ok(0);
    }
    let other_parts = &run[1..];
    for part in other_parts {
        archive.store.delete(&part.file.object.name)?;
    }
    Ok(other_parts.len())
}

/// The events of a run of files, each once. It fails unless they form a sound piece of the chain.
fn read_checked_events(tenant: &Tenant, run: &[OpenFile]) -> Result<Vec<Event>> {
    let events_by_file = run.iter().map(OpenFile::events).collect::<Result<Vec<_>>>()?;
    let mut events: Vec<Event> = Vec::new();
    let mut scratch = String::new();
    for event in events_by_file.into_iter().flatten() {
        let damaged = |fault| {
            Error::damaged(format!(
                "not merging the files of {tenant}: {fault} at event #{}; run `precedent audit verify`",
                event.seq
            ))
        };
        if let Some(previous) = events.last() {
            let tip = Tip::of(previous);
            // Files overlap where a merge or a paused archiver has left a part behind.
            if event.seq <= tip.seq {
                continue;
            }
            chain::check_place(&event, tip).map_err(damaged)?;
        }
        chain::check(&event, tenant, &mut scratch).map_err(damaged)?;
        events.push(event);
    }
    Ok(events)
}
