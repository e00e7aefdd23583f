//! The archiver as a service, on either log.

use super::{FILE_WEIGHT_MAX, append, merge::merge};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, Kind, Row},
    time::Span,
};
use crate::encoding::chain::Tip;
use crate::jobs::{Backend, Workspace, checkpoints, erase};
use crate::storage::{
    Stop,
    log::kafka::{Kafka, Mark, Message, Topic, group},
    now,
    trail::Trail,
};
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

#[derive(Clone, Copy)]
pub struct Plan {
    /// The longest that an event waits.
    pub interval: Duration,
    /// The most events that one partition collects before it writes.
    pub batch: usize,
    /// Erase inputs once they are this old.
    pub retention: Option<Span>,
}

const UPKEEP_EVERY: Duration = Duration::from_secs(600);
/// Small files are merged once a day has this many in a row.
const MERGE_LEAST: usize = 16;

pub fn run(workspace: &Workspace, plan: Plan, stop: &Stop) -> Result<()> {
    match &workspace.backend {
        Backend::Kafka(kafka) => {
            let held = AtomicUsize::new(0);
            group::for_own_partitions(kafka, "archiver", Topic::Audit, stop, |number, stop| {
                partition(workspace, kafka, plan, number, &held, stop)
            })
        }
        Backend::Embedded(log) => {
            let (mut flushed, mut upkeep) = (Instant::now(), Upkeep::default());
            group::keep_running("the archiver", stop, || {
                loop {
                    let carry_on = stop.pause(plan.interval.min(Duration::from_millis(500)));
                    if log.exists()
                        && (!carry_on || flushed.elapsed() >= plan.interval || log.backlog()? >= plan.batch as u64)
                    {
                        workspace.archive_all(&())?;
                        flushed = Instant::now();
                        upkeep.run(workspace, plan, |_| carry_on);
                    }
                    if !carry_on {
                        return Ok(());
                    }
                }
            });
            Ok(())
        }
    }
}

/// Merging and retention, now and then.
#[derive(Default)]
struct Upkeep(Option<Instant>);

impl Upkeep {
    fn run(&mut self, workspace: &Workspace, plan: Plan, is_mine: impl Fn(&Tenant) -> bool) {
        if self.0.is_some_and(|last| last.elapsed() < UPKEEP_EVERY) {
            return;
        }
        self.0 = Some(Instant::now());
        for tenant in workspace.archive.tenants().unwrap_or_default().iter().filter(|tenant| is_mine(tenant)) {
            let merged = merge(&workspace.archive, tenant, now().day() - 1, MERGE_LEAST);
            let retained =
                plan.retention.map_or(Ok(()), |age| erase::apply_retention(workspace, tenant, age).map(drop));
            drop(merged.and(retained).inspect_err(|error| tracing::warn!(%tenant, "upkeep failed: {error}")));
        }
    }
}

/// One partition's share of the weight that this process holds.
struct Held<'a>(&'a AtomicUsize, usize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

fn partition(
    workspace: &Workspace,
    kafka: &Kafka,
    plan: Plan,
    number: i32,
    all_held: &AtomicUsize,
    stop: &Stop,
) -> Result<()> {
    let archive = &workspace.archive;
    let mut mark = Mark::load(archive, &kafka.topic_id(&kafka.address.topic(Topic::Audit))?, number)?;
    let (mut reader, mut upkeep) =
        (kafka.reader("archiver-progress", Topic::Audit, number, mark.offset)?, Upkeep::default());
    // A halted chain keeps the mark where it is, so that none of its events is forgotten; the others go on.
    let mut halted: BTreeMap<Tenant, Error> = BTreeMap::new();
    while !stop.requested() {
        let (mut waiting, mut count, mut held) = (BTreeMap::<Tenant, Vec<Event>>::new(), 0, Held(all_held, 0));
        let mut due = Instant::now() + plan.interval;
        let is_full = |own: usize| {
            own >= FILE_WEIGHT_MAX
                || (own >= FILE_WEIGHT_MAX / 8 && all_held.load(Ordering::Relaxed) >= 2 * FILE_WEIGHT_MAX)
        };
        while Instant::now() < due && count < plan.batch && !is_full(held.1) && !stop.requested() {
            match reader.poll(Duration::from_millis(100), |message| {
                (Mark::tenant_of(message), Mark::event_in(message.payload()))
            })? {
                Some((Some(tenant), Ok(event))) if !halted.contains_key(&tenant) => {
                    if Row::kind(&event) == Some(Kind::Erased) {
                        due = Instant::now();
                    }
                    all_held.fetch_add(event.weight(), Ordering::Relaxed);
                    (count, held.1) = (count + 1, held.1 + event.weight());
                    waiting.entry(tenant).or_default().push(event);
                }
                Some((Some(tenant), Err(error))) => drop(halted.insert(tenant, error)),
                _ => {}
            }
        }
        for (tenant, events) in waiting {
            let signed =
                |tip| checkpoints::publish(&Trail::of_archive(archive.clone()), &workspace.keys, &tenant).map(|_| tip);
            match append(archive, &tenant, Tip::default(), events).and_then(signed) {
                Ok(tip) => drop(mark.tips.insert(tenant, tip)),
                Err(error) if error.kind() == ErrorKind::Damaged => drop(halted.insert(tenant, error)),
                Err(error) => return Err(error),
            }
        }
        halted.iter().for_each(|(tenant, error)| tracing::error!(%tenant, "this chain is not being archived: {error}"));
        if halted.is_empty() && reader.next_offset() > mark.offset {
            mark.offset = reader.next_offset();
            mark.save(archive)?;
            reader.commit(mark.offset);
        }
        upkeep.run(workspace, plan, |tenant| !stop.requested() && kafka.partition_of(tenant) == number);
    }
    Ok(())
}
