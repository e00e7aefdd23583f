//! The archiver: runs of links to Parquet files. Any number may run at once, since all of them write the same rows.

pub mod merge;
pub mod service;
pub mod worker;

use super::{Progress, Workspace, checkpoints};
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Column, Event, Kind, Row, Runs},
};
use crate::encoding::{
    chain::{self, Tip},
    parquet,
};
use crate::storage::{
    archive::Archive,
    metrics,
    trail::{Query, Trail},
};
use std::{collections::BTreeMap, time::Duration};

/// The most that is held in memory for one file, and so the most that one file holds.
pub const FILE_WEIGHT_MAX: usize = 96 << 20;

/// How often a write is tried again because another archiver got in its way.
const TRIES_MAX: usize = 50;

impl Workspace {
    /// Archives all that is recorded, carries out erasures, and signs checkpoints. Gives how many events were waiting.
    pub fn archive_all(&self, progress: &dyn Progress) -> Result<u64> {
        let (count, failures) = self.archive_and_sign(progress)?;
        failures.into_iter().next().map_or(Ok(count), Err)
    }

    fn archive_and_sign(&self, progress: &dyn Progress) -> Result<(u64, Vec<Error>)> {
        let (tips, count, mut failures) = self.archive_tail(progress)?;
        let trail = Trail::of_archive(self.archive.clone());
        failures.extend(tips.keys().filter_map(|tenant| checkpoints::publish(&trail, &self.keys, tenant).err()));
        Ok((count, failures))
    }

    /// A chain that cannot be archived does not hold the others back; its error is given beside their tips.
    pub(super) fn archive_tail(&self, progress: &dyn Progress) -> Result<(BTreeMap<Tenant, Tip>, u64, Vec<Error>)> {
        let (tail, mut tips, mut count, mut failures) =
            (self.log().tail(&self.archive, None)?, BTreeMap::new(), 0, Vec::new());
        for tenant in tail.tips.keys() {
            let (mut run, mut weight) = (Vec::new(), 0);
            let mut flush = |run: Vec<Event>| {
                let length = run.len() as u64;
                if length > 0 {
                    tips.insert(tenant.clone(), append(&self.archive, tenant, Tip::default(), run)?);
                    count += length;
                }
                progress.advance(length)
            };
            let read = tail.read(tenant, 1, &mut |event| {
                weight += event.weight();
                run.push(event);
                if weight >= FILE_WEIGHT_MAX {
                    weight = 0;
                    flush(std::mem::take(&mut run))?;
                }
                Ok(true)
            });
            failures.extend(read.and_then(|()| flush(run)).err());
        }
        tail.shed(&tips).map(|()| (tips, count, failures))
    }
}

/// Adds events, in the log's order, to a chain's files, and gives the archive's tip. Those that are there already are
/// compared instead. A chain with no file yet goes on from `origin`.
pub fn append(archive: &Archive, tenant: &Tenant, origin: Tip, mut events: Vec<Event>) -> Result<Tip> {
    let trail = Trail { starts: [(tenant.clone(), origin.seq + 1)].into(), ..Trail::of_archive(archive.clone()) };
    'again: for _ in 0..TRIES_MAX {
        let (mut tip, lowest) = (origin, events.iter().map(|event| event.seq).min().unwrap_or(i64::MAX));
        let (last, mut known) = (trail.length(tenant)?, BTreeMap::new());
        trail.rows(tenant, &Query::of(&[Column::Hash]).seqs(lowest.min(last).max(1), last), |row| {
            tip = Tip::of(row);
            known.extend(Some((tip.seq, tip.hash)).filter(|_| tip.seq < lowest.saturating_add(events.len() as i64)));
            Ok(true)
        })?;
        events = new_links(tenant, tip, known, events)?;
        // An erasure is carried out before its event is archived, so readers need look for open ones only in the tail.
        let mut erased = Runs::default();
        events.iter().for_each(|event| erased.join(&Runs::erased_by(event)));
        erase(archive, tenant, &erased)?;
        events.iter_mut().filter(|event| erased.contains(event.seq)).for_each(Event::drop_inputs);
        for activation in
            events.iter().filter(|event| Row::kind(*event) == Some(Kind::PolicyActivated)).map(Row::detail)
        {
            activation
                .text_at("document")
                .map_or(Ok(()), |document| archive.put_policy(&document, activation.text_at("source").as_deref()))?;
        }
        for run in events.chunk_by(|a, b| a.at.day() == b.at.day()) {
            if !archive.store.create(&Archive::file_name(&run[0]), parquet::archive_file(run)?)? {
                // The other write may still be on its way.
                std::thread::sleep(Duration::from_millis(20));
                continue 'again;
            }
            metrics::archived(run.len());
        }
        return Ok(events.last().map_or(tip, Tip::of));
    }
    Err(Error::failed(format!("another writer keeps getting ahead in the archive of {tenant}; try again")))
}

/// Accepts the next `seq`, skips an identical repeat, and halts on anything else.
fn new_links(
    tenant: &Tenant,
    mut tip: Tip,
    mut known: BTreeMap<i64, Digest>,
    events: Vec<Event>,
) -> Result<Vec<Event>> {
    let (mut new, mut scratch) = (Vec::with_capacity(events.len()), String::new());
    for event in events {
        if event.seq <= tip.seq && known.get(&event.seq).is_none_or(|hash| hash.is(&event.hash)) {
            continue;
        }
        let hash = chain::check_place(&event, tip).and_then(|()| chain::check(&event, tenant, &mut scratch)).map_err(|fault| {
            Error::damaged(format!(
                "event #{} of {tenant} does not fit the chain, which reaches #{} ({fault}); check that --archive is this log's, and run `precedent audit verify`",
                event.seq, tip.seq
            ))
        })?;
        tip = Tip { seq: event.seq, hash };
        known.insert(tip.seq, hash);
        new.push(event);
    }
    Ok(new)
}

/// Rewrites the files that still hold erased inputs. Each is replaced whole, so a crash leaves the old or the new one.
fn erase(archive: &Archive, tenant: &Tenant, erased: &Runs) -> Result<()> {
    let Some((_, highest)) = erased.0.last() else { return Ok(()) };
    for _ in 0..TRIES_MAX {
        let mut settled = true;
        for file in archive.files(tenant)?.iter().filter(|file| file.first <= *highest) {
            let open = archive.open(file)?;
            if !erased.overlaps(file.first, open.last()) {
                continue;
            }
            let (mut events, mut changed) = (open.events()?, false);
            for event in events.iter_mut().filter(|event| erased.contains(event.seq)) {
                changed |= event.args.is_some() || event.context.is_some() || event.model_output.is_some();
                event.drop_inputs();
            }
            settled &= !changed || archive.store.replace(&file.object, parquet::archive_file(&events)?)?;
        }
        if settled {
            return Ok(());
        }
    }
    Err(Error::failed(format!("another writer keeps changing the archive of {tenant}; try again")))
}
