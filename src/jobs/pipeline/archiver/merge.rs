//! Merges a day's small files. The merged file takes the first one's place before the others go, so a reader always
//! finds every event.

use super::{FILE_BYTES_MAX, erasure};
use crate::domain::{Error, Result, Tenant, event::Event};
use crate::encoding::{
    chain::{self, Tip},
    parquet,
};
use crate::storage::archive::{Archive, EventFile, OpenFile};

/// A file of this weight is left as it is.
const SMALL_FILE_BYTES_MAX: usize = FILE_BYTES_MAX / 4;

/// Merges runs of at least `least` small files, looking at days from `first_day` on. Gives how many files are gone.
pub fn merge(archive: &Archive, tenant: &Tenant, first_day: i64, least: usize) -> Result<usize> {
    let mut gone = 0;
    let is_recent = |day: &&[EventFile]| day[0].day >= first_day;
    archive.with_files(tenant, |files| {
        for day in files.chunk_by(|a, b| a.day == b.day).filter(is_recent) {
            gone += delete_covered(archive, day)?;
        }
        Ok(())
    })?;
    archive.with_files(tenant, |files| {
        for day in files.chunk_by(|a, b| a.day == b.day).filter(is_recent).filter(|day| day.len() >= least) {
            gone += merge_day(archive, tenant, day, least)?;
        }
        Ok(())
    })?;
    Ok(gone)
}

/// Deletes the files whose events earlier ones hold: what a merge that was cut short, or a paused archiver, left behind.
fn delete_covered(archive: &Archive, day: &[EventFile]) -> Result<usize> {
    let mut covered = Vec::new();
    let mut reach = 0;
    for file in day {
        let end = archive.end_of(file)?;
        if end <= reach {
            covered.push(file);
        }
        reach = reach.max(end);
    }
    covered.iter().try_for_each(|file| archive.store.delete(&file.object.name))?;
    Ok(covered.len())
}

fn merge_day(archive: &Archive, tenant: &Tenant, day: &[EventFile], least: usize) -> Result<usize> {
    let mut run: Vec<OpenFile> = Vec::new();
    let mut gone = 0;
    for file in day {
        let open = archive.open(file)?;
        let is_small = open.estimated_bytes() <= SMALL_FILE_BYTES_MAX;
        if !is_small || run.iter().map(OpenFile::estimated_bytes).sum::<usize>() > FILE_BYTES_MAX - SMALL_FILE_BYTES_MAX
        {
            gone += join(archive, tenant, &std::mem::take(&mut run), least)?;
        }
        if is_small {
            run.push(open);
        }
    }
    Ok(gone + join(archive, tenant, &run, least)?)
}

fn join(archive: &Archive, tenant: &Tenant, run: &[OpenFile], least: usize) -> Result<usize> {
    if run.len() < least.max(2) {
        return Ok(0);
    }
    let (mut events, mut scratch) = (Vec::<Event>::new(), String::new());
    for event in run.iter().map(OpenFile::events).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let tip = events.last().map(Tip::of);
        if tip.is_none_or(|tip| event.seq > tip.seq) {
            let checked = tip
                .map_or(Ok(()), |tip| chain::check_place(&event, tip))
                .and_then(|()| chain::check(&event, tenant, &mut scratch));
            checked.map_err(|fault| {
                Error::damaged(format!(
                    "not merging the files of {tenant}: {fault} at event #{}; run `precedent audit verify`",
                    event.seq
                ))
            })?;
            events.push(event);
        }
    }
    let first = &run[0].file;
    // The claim comes before the list is read. It stays until the file has another version, whatever else goes wrong.
    let claim = erasure::merge_claim(tenant, first);
    archive.store.put(&claim, first.object.name.clone())?;
    let erased = archive.erased(tenant)?;
    events.iter_mut().filter(|event| erased.contains(event.seq)).for_each(Event::drop_inputs);
    let bytes = parquet::archive_file(&events)?;
    let now = archive.files(tenant)?;
    // A file that has changed may have had an input erased by an older release, which keeps no list.
    if !run.iter().all(|open| now.contains(&open.file)) {
        return Ok(0);
    }
    let is_replaced = archive.store.replace(&first.object, bytes)?;
    archive.store.delete(&claim)?;
    if !is_replaced {
        return Ok(0);
    }
    run[1..].iter().try_for_each(|open| archive.store.delete(&open.file.object.name))?;
    Ok(run.len() - 1)
}
