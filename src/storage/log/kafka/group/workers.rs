//! Runs one worker thread for each partition that a consumer group assigns to this process.

use super::member::Member;
use crate::domain::Result;
use crate::storage::{
    Shutdown,
    log::kafka::{Kafka, Topic},
    threads,
    watchdog::Watchdog,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    thread::{self, Scope},
};

/// Runs a worker for each partition that is assigned to this process. The group only spreads the work and does not
/// fence anyone, so a worker that runs on after its partition has moved must be harmless by itself.
pub fn for_own_partitions(
    kafka: &Kafka,
    stage: &str,
    topic: Topic,
    shutdown: &Shutdown,
    work: impl Fn(i32, &Shutdown) -> Result<()> + Sync,
) -> Result<()> {
    let work = &work;
    let topic = kafka.address.topic(topic);
    let join = || Member::join(kafka, stage, &topic, "latest");
    let mut member = join()?;
    // The closure owns the member, so the process leaves the group before the scope waits for the workers to end.
    thread::scope(move |scope| {
        let _guard = threads::PanicGuard;
        let mut workers: BTreeMap<i32, Shutdown> = BTreeMap::new();
        let watchdog = Watchdog::start(format!("the {stage}'s membership of its group"));
        loop {
            watchdog.feed();
            if member.is_stranded() {
                tracing::warn!(stage, "joining the group anew, since no partition has come");
                if let Ok(new_member) = join() {
                    member = new_member;
                }
            }
            let partitions = match partitions_to_work_on(&member, shutdown) {
                Ok(partitions) => partitions,
                Err(error) => {
                    stop_workers_except(&mut workers, &BTreeSet::new());
                    return Err(error);
                }
            };
            stop_workers_except(&mut workers, &partitions);
            if shutdown.requested() && workers.is_empty() {
                return Ok(());
            }
            for partition in partitions {
                workers.entry(partition).or_insert_with(|| start_worker(scope, stage, partition, work));
            }
        }
    })
}

fn partitions_to_work_on(member: &Member, shutdown: &Shutdown) -> Result<BTreeSet<i32>> {
    // If a worker has panicked, this process must leave the group so that another takes over the partition.
    threads::check_alive()?;
    if shutdown.requested() {
        return Ok(BTreeSet::new());
    }
    member.assigned_partitions()
}

fn stop_workers_except(workers: &mut BTreeMap<i32, Shutdown>, kept: &BTreeSet<i32>) {
    for (_, worker) in workers.extract_if(.., |partition, _| !kept.contains(partition)) {
        worker.request();
    }
}

/// Starts a partition's worker, and gives the means to stop it.
fn start_worker<'scope>(
    scope: &'scope Scope<'scope, '_>,
    stage: &'scope str,
    partition: i32,
    work: &'scope (impl Fn(i32, &Shutdown) -> Result<()> + Sync),
) -> Shutdown {
    tracing::info!(stage, partition, "taking over");
    let stopper = Shutdown::default();
    let shutdown = stopper.clone();
    threads::spawn_in(scope, &format!("{stage}-{partition}"), move || {
        let description = format!("the {stage} of partition {partition}");
        threads::keep_running(&description, &shutdown, || work(partition, &shutdown));
    });
    stopper
}
