//! The archiver: runs of links to Parquet files. Any number may run at once, since all of them write the same rows.

mod erasure;
pub mod merge;
#[cfg(feature = "kafka")]
pub(crate) mod on_kafka;
pub(crate) mod on_sqlite;
pub mod service;
#[cfg(feature = "kafka")]
pub mod worker;

use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Column, Event, Kind, Row, SeqRanges},
    view::Details,
};
use crate::encoding::{
    chain::{self, Tip},
    parquet,
};
use crate::jobs::{Progress, Stores, integrity::checkpoints};
use crate::storage::{
    archive::{Archive, TRIES_MAX},
    keys::Keys,
    log::EventLog,
    metrics,
    trail::{Query, Trail},
};
use std::{collections::BTreeMap, time::Duration};

/// The most that is held in memory for one file, and so the most that one file holds.
pub const FILE_BYTES_MAX: usize = 96 << 20;

/// Archives on request, whichever log it is.
pub struct Archiver<'a> {
    log: &'a dyn EventLog,
    archive: &'a Archive,
    keys: &'a Keys,
}

impl<'a> Archiver<'a> {
    pub fn new(stores: &'a Stores) -> Self {
        Self { log: &*stores.event_log, archive: &stores.archive, keys: &stores.keys }
    }

    /// Archives all that is recorded, carries out erasures, and signs checkpoints. Gives how many events were waiting.
    pub fn archive_all(&self, progress: &dyn Progress) -> Result<u64> {
        let (tips, count, failures) = self.archive_tail(progress)?;
        let unsigned = self.sign(&tips);
        failures.into_iter().chain(unsigned).next().map_or(Ok(count), Err)
    }

    /// `archive_all` for work that is done once its events are archived. A lost signing key is only a warning here.
    pub(crate) fn archive_even_unsigned(&self, progress: &dyn Progress) -> Result<u64> {
        let (count, failures) = self.archive_and_sign(progress)?;
        failures.into_iter().next().map_or(Ok(count), Err)
    }

    fn archive_and_sign(&self, progress: &dyn Progress) -> Result<(u64, Vec<Error>)> {
        let (tips, count, mut failures) = self.archive_tail(progress)?;
        if !tips.is_empty() && checkpoints::can_sign(self.archive, self.keys)? {
            failures.extend(self.sign(&tips));
        }
        Ok((count, failures))
    }

    /// Publishes a checkpoint of each chain, and gives the failures.
    fn sign(&self, tips: &BTreeMap<Tenant, Tip>) -> Vec<Error> {
        let trail = Trail::of_archive(self.archive.clone());
        tips.keys().filter_map(|tenant| checkpoints::publish(&trail, self.keys, tenant).err()).collect()
    }

    /// Removes from the archive every input whose erasure the chains record, as after a file was restored from a backup.
    /// It reads each chain whole. A chain that fails does not hold the others back.
    pub(crate) fn finish_erasures(&self, only: Option<&Tenant>) -> Result<()> {
        let mut result = Ok(());
        for tenant in self.archive.tenants()?.iter().filter(|tenant| only.is_none_or(|only| only == *tenant)) {
            result = result.and(erasure::finish_recorded(self.archive, tenant));
        }
        result
    }

    /// A chain that cannot be archived does not hold the others back; its error is given beside their tips.
    pub(crate) fn archive_tail(&self, progress: &dyn Progress) -> Result<(BTreeMap<Tenant, Tip>, u64, Vec<Error>)> {
        let (tail, mut tips, mut count, mut failures) = (self.log.tail(None)?, BTreeMap::new(), 0, Vec::new());
        for tenant in tail.tips.keys() {
            let (mut run, mut estimated_bytes) = (Vec::new(), 0);
            let mut flush = |run: Vec<Event>| {
                let length = run.len() as u64;
                if length > 0 {
                    tips.insert(tenant.clone(), append(self.archive, tenant, Tip::default(), run)?);
                    count += length;
                }
                progress.advance(length)
            };
            let read = tail.read(tenant, 1, &mut |event| {
                estimated_bytes += event.estimated_bytes();
                run.push(event);
                if estimated_bytes >= FILE_BYTES_MAX {
                    estimated_bytes = 0;
                    flush(std::mem::take(&mut run))?;
                }
                Ok(true)
            });
            failures.extend(read.and_then(|()| flush(run)).err());
        }
        tail.trim(&tips).map(|()| (tips, count, failures))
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
        let mut erased = SeqRanges::default();
        events.iter().for_each(|event| erased.join(&SeqRanges::erased_by(event)));
        erasure::carry_out(archive, tenant, &erased)?;
        events.iter_mut().filter(|event| erased.contains(event.seq)).for_each(Event::drop_inputs);
        for activation in events.iter().filter(|event| Row::kind(*event) == Some(Kind::PolicyActivated)) {
            if let Some(document) = activation.policy_document() {
                archive.put_policy(&document, activation.policy_source().as_deref())?;
            }
        }
        for run in events.chunk_by(|a, b| a.at.day() == b.at.day()) {
            if !archive.store.create(&Archive::file_name(&run[0]), parquet::archive_file(run)?)? {
                // The other write may still be on its way.
                std::thread::sleep(Duration::from_millis(20));
                continue 'again;
            }
            metrics::archived(run.len());
        }
        // An archiver that was paused may have written events that were archived, merged and erased meanwhile.
        if let (Some(first), Some(last)) = (events.first(), events.last()) {
            erasure::repeat_within(archive, tenant, first.seq, last.seq)?;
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
