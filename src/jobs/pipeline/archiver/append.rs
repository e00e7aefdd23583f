//! Adds events to one chain's files, after checking that they continue the chain.

use super::erasure;
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Column, Event, Kind, LaterKind, Row, Seq, SeqRanges},
    view::Details,
};
use crate::encoding::{
    chain::{self, Tip},
    manifest::Manifest,
    parquet,
};
use crate::storage::{
    archive::{Archive, TRIES_MAX},
    metrics,
    trail::{Query, Trail},
};
use std::{collections::BTreeMap, thread, time::Duration};

/// The most that is held in memory for one file, and so the most that one file holds.
pub const FILE_BYTES_MAX: usize = 96 << 20;

/// How long to wait after another writer has taken a file's name. That write may still be on its way.
const PAUSE_AFTER_LOST_RACE: Duration = Duration::from_millis(20);

/// What the archive holds of a chain, as far as the events to append are concerned.
struct ArchivedEnd {
    tip: Tip,
    /// The hashes of the archived events that those to append may repeat.
    hashes: BTreeMap<Seq, Digest>,
}

/// Adds events, in the log's order, to a chain's files, and gives the archive's tip.
///
/// Events that are archived already are compared instead. A chain with no file yet goes on from `origin`. The caller
/// may let the log forget the events only after this has succeeded, so a crash at any point leaves them in the log.
pub fn append(archive: &Archive, tenant: &Tenant, origin: Tip, mut events: Vec<Event>) -> Result<Tip> {
    let starts = [(tenant.clone(), origin.seq + 1)].into();
    let trail = Trail { starts, ..Trail::of_archive(archive.clone()) };
    for _ in 0..TRIES_MAX {
        let manifest = archive.manifest(tenant)?;
        let archived = read_archived_end(&trail, tenant, &manifest, origin, &events)?;
        let archived_tip = archived.tip;
        events = check_and_drop_repeats(tenant, archived, events)?;

        // An erasure is carried out before its event is archived, so readers need to look for unfinished erasures only
        // in the log. After a crash here the event is still in the log, and the next run carries it out again.
        carry_out_erasures(archive, tenant, &mut events)?;

        // A policy is stored before the event that activates it, so no archived event names a missing document. A crash
        // here leaves a document that nothing names yet.
        store_policies(archive, &events)?;

        // Readers list only the days from the manifest's open day on, and so does the next try.
        let first_day = events.iter().map(|event| event.at.day()).min();
        if first_day.is_some() && first_day < manifest.open_day {
            commit_tip(archive, tenant, archived_tip, first_day)?;
        }

        // A file appears whole or not at all. A crash here leaves the files of the earlier days, with no gap.
        let are_all_created = create_files(archive, &events)?;

        // An archiver that was paused may just have written events that were archived, merged and erased meanwhile.
        // A crash before this leaves their inputs in its file. Readers hide them by the list of erased events, and
        // `precedent archive` removes them.
        if let (Some(first), Some(last)) = (events.first(), events.last()) {
            erasure::repeat_within(archive, tenant, first.seq, last.seq)?;
        }
        // This comes after that, since the file of an earlier day may have been created before a name was found taken.
        if !are_all_created {
            thread::sleep(PAUSE_AFTER_LOST_RACE);
            continue;
        }

        // A crash before this commit leaves files that no manifest promises. Readers find them, and since the log still
        // has their events, the next run compares those and commits. An extract that begins later has no manifest.
        let tip = events.last().map_or(archived_tip, Tip::of);
        if origin.seq == 0 && tip.seq > manifest.tip.seq {
            commit_tip(archive, tenant, tip, first_day)?;
        }
        return Ok(tip);
    }
    Err(Error::failed(format!("another writer keeps getting ahead in the archive of {tenant}; try again")))
}

/// Promises the events up to `tip`, and makes readers list the days from `first_day` on.
fn commit_tip(archive: &Archive, tenant: &Tenant, tip: Tip, first_day: Option<i64>) -> Result<()> {
    archive.commit(tenant, |manifest| {
        if tip.seq > manifest.tip.seq {
            manifest.tip = tip;
        }
        if first_day.is_some() {
            manifest.open_day = manifest.open_day.min(first_day);
        }
        Ok(())
    })?;
    Ok(())
}

fn read_archived_end(
    trail: &Trail,
    tenant: &Tenant,
    manifest: &Manifest,
    origin: Tip,
    events: &[Event],
) -> Result<ArchivedEnd> {
    let lowest_seq = events.iter().map(|event| event.seq).min().unwrap_or(Seq::MAX);
    let past_highest_seq = lowest_seq.saturating_add(events.len() as Seq);
    let last_archived = trail.archive.length(tenant, manifest)?;
    // The last archived event is read even if no event repeats it, since it is the tip.
    let first_to_read = lowest_seq.min(last_archived).max(1);
    let query = Query::of(&[Column::Hash]).seqs(first_to_read, last_archived);
    let mut end = ArchivedEnd { tip: origin, hashes: BTreeMap::new() };
    trail.rows(tenant, &query, |row| {
        end.tip = Tip::of(row);
        if end.tip.seq < past_highest_seq {
            end.hashes.insert(end.tip.seq, end.tip.hash);
        }
        Ok(true)
    })?;
    Ok(end)
}

/// Keeps each event that is the next of the chain, and drops each identical repeat. Any other event is damage.
fn check_and_drop_repeats(tenant: &Tenant, archived: ArchivedEnd, mut events: Vec<Event>) -> Result<Vec<Event>> {
    let ArchivedEnd { mut tip, mut hashes } = archived;
    let mut are_repeats = Vec::with_capacity(events.len());
    let mut scratch = String::new();
    for event in &events {
        let is_repeat = event.seq <= tip.seq && hashes.get(&event.seq).is_none_or(|hash| hash.is(&event.hash));
        are_repeats.push(is_repeat);
        if is_repeat {
            continue;
        }
        let checked = chain::check_place(event, tip).and_then(|()| chain::check(event, tenant, &mut scratch));
        let hash = checked.map_err(|fault| {
            Error::damaged(format!(
                "event #{} of {tenant} does not fit the chain, which reaches #{} ({fault}); check that --archive is this log's, and run `precedent audit verify`",
                event.seq, tip.seq
            ))
        })?;
        tip = Tip { seq: event.seq, hash };
        hashes.insert(event.seq, hash);
    }
    // This is done in place, since a second list of the events would double their memory.
    let mut are_repeats = are_repeats.into_iter();
    events.retain(|_| are_repeats.next() == Some(false));
    Ok(events)
}

/// Removes the inputs whose erasure these events record, from the archive and from the events themselves.
fn carry_out_erasures(archive: &Archive, tenant: &Tenant, events: &mut [Event]) -> Result<()> {
    let mut erased = SeqRanges::default();
    for event in events.iter() {
        erased.join(&SeqRanges::erased_by(event));
    }
    erasure::carry_out(archive, tenant, &erased)?;
    erasure::drop_erased_inputs(events, &erased);
    Ok(())
}

/// Stores the policies that these events activate.
fn store_policies(archive: &Archive, events: &[Event]) -> Result<()> {
    for event in events {
        let source = || event.policy_source();
        if Row::kind(event) == Some(Kind::PolicyActivated) {
            if let Some(document) = event.policy_document() {
                archive.put_policy(&document, source().as_deref())?;
            }
            if let Some(document) = event.baseline_document() {
                archive.put_policy(&document, None)?;
            }
        } else if LaterKind::of(event) == Some(LaterKind::BaselineActivated)
            && let Some(document) = event.baseline_document()
        {
            archive.put_policy(&document, source().as_deref())?;
        }
    }
    Ok(())
}

/// Creates one file for each day's events, in order. Gives false as soon as another writer has taken a file's name.
fn create_files(archive: &Archive, events: &[Event]) -> Result<bool> {
    for day in events.chunk_by(|a, b| a.at.day() == b.at.day()) {
        let name = Archive::file_name(&day[0]);
        let bytes = parquet::archive_file(day)?;
        if !archive.store.create(&name, bytes)? {
            return Ok(false);
        }
        metrics::archived(day.len());
    }
    Ok(true)
}
