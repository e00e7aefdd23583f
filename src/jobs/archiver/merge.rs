//! Merges a day's small files. The merged file takes the first one's place before the others go, so a reader always
//! finds every event.

use super::FILE_WEIGHT_MAX;
use crate::domain::{Error, Result, Tenant, event::Event};
use crate::encoding::{
    chain::{self, Tip},
    parquet,
};
use crate::storage::archive::{Archive, OpenFile};

/// A file of this weight is left as it is.
const SMALL_WEIGHT_MAX: usize = FILE_WEIGHT_MAX / 4;

/// Merges runs of at least `least` small files, looking at days from `first_day` on. Gives how many files are gone.
pub fn merge(archive: &Archive, tenant: &Tenant, first_day: i64, least: usize) -> Result<usize> {
    let (files, mut gone) = (archive.files(tenant)?, 0);
    for day in files.chunk_by(|a, b| a.day == b.day).filter(|day| day.len() >= least && day[0].day >= first_day) {
        let (mut run, mut reach): (Vec<OpenFile>, _) = (Vec::new(), 0);
        for file in day {
            let open = archive.open(file)?;
            if open.last() <= reach {
                // A merge that was cut short left it behind.
                archive.store.delete(&file.object.name)?;
                gone += 1;
                continue;
            }
            if open.weight() > SMALL_WEIGHT_MAX
                || run.iter().map(OpenFile::weight).sum::<usize>() > FILE_WEIGHT_MAX - SMALL_WEIGHT_MAX
            {
                gone += join(archive, tenant, &std::mem::take(&mut run), least)?;
            }
            reach = open.last();
            run.extend(Some(open).filter(|open| open.weight() <= SMALL_WEIGHT_MAX));
        }
        gone += join(archive, tenant, &run, least)?;
    }
    Ok(gone)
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
    let (bytes, now) = (parquet::archive_file(&events)?, archive.files(tenant)?);
    // A file that has changed may have had an input erased, which this copy would bring back.
    if !run.iter().all(|open| now.contains(&open.file)) || !archive.store.replace(&run[0].file.object, bytes)? {
        return Ok(0);
    }
    run[1..].iter().try_for_each(|open| archive.store.delete(&open.file.object.name)).map(|()| run.len() - 1)
}
