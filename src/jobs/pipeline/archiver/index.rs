//! Builds and repairs a chain's index. Any number of processes may do so at once.
//!
//! A run's files are stored first, and the manifest is committed last. So a crash leaves at most a folder that no
//! manifest names. The next try writes the same files there, or a repair deletes them.

use super::append::append;
use crate::domain::{
    ErrorKind, Result, Tenant,
    event::Seq,
    index::{Facts, IndexBuilder, Segment, indexed_columns},
};
use crate::encoding::{
    batch::Batch,
    chain::Tip,
    manifest::{Manifest, Run},
};
use crate::storage::{
    archive::Archive,
    now,
    trail::{Query, Subtrees, Trail},
};

/// A new run holds this many events at most, and is built once this many are waiting.
const NEW_RUN_EVENTS: Seq = 1 << 18;
/// Runs are not merged past this many events.
const RUN_EVENTS_MAX: Seq = 1 << 32;

/// How many runs and key files may still be written. A service sets a limit, so that archiving is not held up.
pub(crate) struct Budget(usize);

impl Budget {
    pub const UNLIMITED: Self = Self(usize::MAX);
    /// A few seconds of work, and several times what the events of one flush need.
    pub const BETWEEN_FLUSHES: Self = Self(16);

    fn spend(&mut self) -> bool {
        let has_some = self.0 > 0;
        self.0 = self.0.saturating_sub(1);
        has_some
    }
}

/// `catch_up` for a caller whose own work is done. Without the index, readers are only slower.
pub(super) fn catch_up_or_warn(archive: &Archive, tenant: &Tenant, budget: Budget) {
    if let Err(error) = catch_up(archive, tenant, budget) {
        tracing::warn!(%tenant, "the index is not brought up to date: {error}");
    }
}

/// Gives a chain all that it lacks: a manifest for the files that an older release wrote, and a sound index.
pub(crate) fn restore(archive: &Archive, tenant: &Tenant, check: Check, budget: Budget) -> Result<()> {
    if check == Check::Content {
        open_every_unindexed_day(archive, tenant)?;
    }
    // Appending nothing commits the files that are there.
    append(archive, tenant, Tip::default(), Vec::new())?;
    repair(archive, tenant, check)?;
    catch_up(archive, tenant, budget)
}

/// Makes readers list every file after the index, whatever day its writer's clock gave it.
fn open_every_unindexed_day(archive: &Archive, tenant: &Tenant) -> Result<()> {
    let files = archive.files(tenant)?;
    archive.commit(tenant, |manifest| {
        let indexed = manifest.indexed();
        for file in files.iter().filter(|file| file.first > indexed) {
            manifest.open_day = manifest.open_day.min(Some(file.day));
        }
        Ok(())
    })?;
    Ok(())
}

/// Indexes the archived events, except those of the chain's last day while they are few, and merges small runs.
fn catch_up(archive: &Archive, tenant: &Tenant, mut budget: Budget) -> Result<()> {
    loop {
        let manifest = archive.manifest(tenant)?;
        let step = match pair_to_merge(&manifest.runs) {
            Some(pair) => merge_runs(archive, tenant, pair, &mut budget),
            None => add_run(archive, tenant, &manifest, &mut budget),
        };
        match step {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            // Another writer has merged the same runs first, and deleted their files.
            Err(error) if error.kind() == ErrorKind::Damaged && archive.manifest(tenant)?.runs != manifest.runs => {}
            Err(error) => return Err(error),
        }
    }
}

/// Returns false if there was nothing to do, or no budget for it.
fn add_run(archive: &Archive, tenant: &Tenant, manifest: &Manifest, budget: &mut Budget) -> Result<bool> {
    let first = manifest.indexed() + 1;
    let Some(last) = end_of_next_run(archive, tenant, manifest)? else { return Ok(false) };
    if !budget.spend() {
        return Ok(false);
    }

    let trail = Trail::of_archive(archive.clone());
    let mut builder = IndexBuilder::default();
    let mut clock_day = manifest.clock_day;
    let query = Query::of(&indexed_columns()).seqs(first, last);
    let facts_of = |batch: &Batch| batch.rows().map(|row| Facts::of(&row)).collect::<Vec<_>>();
    trail.scan(tenant, &query, facts_of, |_, batch| {
        for facts in &batch {
            builder.push(facts);
            if facts.keeps_time {
                clock_day = Some(facts.segment.latest.day());
            }
        }
        Ok(true)
    })?;
    builder.end_segment();
    builder.entries.sort_unstable();

    let (run, segments) = Run::new(&builder.segments, builder.entries.len() as u64)?;
    let files = archive.run_files(tenant, &run);
    let mut rest = &builder.entries[..];
    for file in 0..run.files() {
        let (entries, later) = rest.split_at(rest.partition_point(|entry| run.file_of(entry.key) == file));
        files.write_key_file(file, entries)?;
        rest = later;
    }
    files.write_segments(segments)?;
    Subtrees::new(&trail, tenant).store(first as u64 - 1..run.whole.last as u64)?;

    let last_day = builder.segments.last().map(|segment| segment.latest.day());
    archive.commit(tenant, |current| {
        if current.indexed() + 1 != first || current.tip.seq < run.whole.last {
            return Ok(());
        }
        // Readers list the files after the run from this day on. Those may go on in the run's last file. An event that
        // is yet to come may be as old as the tenant's clock, or dated now by a release that does not lower this day.
        let yesterday = now().day() - 1;
        let mut open_day = last_day.min(clock_day).min(Some(yesterday));
        for file in archive.open_files(tenant, current)?.iter().filter(|file| file.first > run.whole.last) {
            open_day = open_day.min(Some(file.day));
        }
        current.runs.push(run.clone());
        current.clock_day = clock_day;
        current.open_day = open_day;
        Ok(())
    })?;
    Ok(true)
}

/// The last event for a new run, or `None` if it is too early for one.
fn end_of_next_run(archive: &Archive, tenant: &Tenant, manifest: &Manifest) -> Result<Option<Seq>> {
    let indexed = manifest.indexed();
    if manifest.tip.seq - indexed >= NEW_RUN_EVENTS {
        return Ok(Some(indexed + NEW_RUN_EVENTS));
    }
    let mut files = archive.open_files(tenant, manifest)?;
    files.retain(|file| file.first <= manifest.tip.seq);
    let last_day = files.chunk_by(|a, b| a.day == b.day).next_back();
    let end_of_closed_days = last_day.map(|files| files[0].first - 1);
    Ok(end_of_closed_days.filter(|last| *last > indexed))
}

/// The newest two neighbours of which the older is less than twice the newer. Once there are none, each run is at
/// most half of the one before, so their number grows only with the logarithm of the chain's length.
fn pair_to_merge(runs: &[Run]) -> Option<&[Run]> {
    runs.windows(2).rfind(|pair| {
        let older = pair[0].whole.events();
        let newer = pair[1].whole.events();
        older < 2 * newer && older + newer <= RUN_EVENTS_MAX
    })
}

/// Returns false if the budget ran out. The key files that were written stay, and the next call writes the rest.
fn merge_runs(archive: &Archive, tenant: &Tenant, pair: &[Run], budget: &mut Budget) -> Result<bool> {
    let mut segments: Vec<Segment> = Vec::new();
    for part in pair {
        segments.extend(archive.run_files(tenant, part).segments()?.iter());
    }
    let (merged, segments) = Run::new(&segments, pair.iter().map(|part| part.entries).sum())?;
    let files = archive.run_files(tenant, &merged);
    for file in files.missing_key_files()? {
        if !budget.spend() {
            return Ok(false);
        }
        let mut entries = Vec::new();
        for part in pair {
            entries.extend(archive.run_files(tenant, part).entries_with(&merged.keys_in(file))?);
        }
        entries.sort();
        files.write_key_file(file, &entries)?;
    }
    files.write_segments(segments)?;

    let committed = archive.commit(tenant, |current| {
        if let Some(index) = current.runs.windows(2).position(|found| found == pair) {
            current.runs.splice(index..index + 2, [merged.clone()]);
        }
        Ok(())
    })?;
    for part in pair.iter().filter(|part| !committed.runs.contains(part)) {
        archive.delete_run(tenant, &part.name())?;
    }
    Ok(true)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Check {
    /// That each run has all its files. This takes one listing.
    Presence,
    /// That every file passes its checksums. This reads the whole index.
    Content,
}

/// Drops the first run that fails the check and those after it, so that `catch_up` builds them again. It also deletes
/// the folders of runs that a crash left behind.
fn repair(archive: &Archive, tenant: &Tenant, check: Check) -> Result<()> {
    let manifest = archive.manifest(tenant)?;
    let stored = archive.stored_runs(tenant)?;
    for run in &manifest.runs {
        let has_all_files = stored.get(&run.name()).is_some_and(|count| *count > run.files());
        if has_all_files && (check == Check::Presence || is_readable(archive, tenant, run)?) {
            continue;
        }
        let mut dropped = Vec::new();
        archive.commit(tenant, |current| {
            // A run that has been merged into another since it was read is not damaged.
            dropped.clear();
            if let Some(index) = current.runs.iter().position(|found| found == run) {
                dropped = current.runs[index..].to_vec();
                current.drop_runs_from(index);
            }
            Ok(())
        })?;
        for run in dropped {
            archive.delete_run(tenant, &run.name())?;
        }
        return Ok(());
    }
    for name in stored.keys().filter(|name| is_obsolete(name, &manifest.runs)) {
        archive.delete_run(tenant, name)?;
    }
    Ok(())
}

fn is_readable(archive: &Archive, tenant: &Tenant, run: &Run) -> Result<bool> {
    let files = archive.run_files(tenant, run);
    let read_all = || {
        files.read_segments()?;
        let mut entries = 0;
        for file in 0..run.files() {
            entries += files.read_key_file(file)?.len() as u64;
        }
        Result::<_>::Ok(entries == run.entries)
    };
    match read_all() {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        result => result,
    }
}

/// Whether no commit can come to name this folder, because another run holds its first event and reaches as far, or
/// starts before it.
fn is_obsolete(name: &str, runs: &[Run]) -> bool {
    let mut numbers = name.split('-').map(|number| number.parse::<Seq>().ok());
    let Some(first) = numbers.next().flatten() else { return false };
    let Some(last) = numbers.next().flatten() else { return false };
    let Some(holder) = runs.iter().find(|run| (run.whole.first..=run.whole.last).contains(&first)) else {
        return false;
    };
    holder.name() != name && (holder.whole.first < first || holder.whole.last >= last)
}
