//! One run: the seed picks each step, then the faults end and the stages catch up.

use crate::{
    bucket::Bucket,
    check,
    cluster::{Cluster, Flaw, PARTITIONS},
    fleet::{Fleet, KEY},
};
use fastrand::Rng;
use precedent::{
    domain::{Error, ErrorKind, Result, digest::Digest},
    jobs::{
        PolicyCache,
        pipeline::{
            archiver::{self, merge::merge},
            chainer::{self, Chainer},
        },
    },
    storage::{
        archive::{Archive, Store},
        lock,
        log::kafka::{ArchiveOffset, Topic, broker::Broker, trail_on},
    },
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

const STEPS: usize = 160;

#[derive(Debug, PartialEq)]
pub struct Story {
    /// Faults and events, by kind.
    pub counts: BTreeMap<String, u64>,
    /// Of every committed record, in order.
    digest: Digest,
}

/// Each partition has two places for a worker, so that one may be a zombie of the other.
type Workers<W> = BTreeMap<(i32, bool), W>;

struct World<'a> {
    chainer: &'a Chainer<'a>,
    cluster: Cluster,
    bucket: Arc<Bucket>,
    archive: &'a Archive,
    fleet: Fleet,
    chainers: Workers<chainer::service::Worker<'a>>,
    archivers: Workers<archiver::worker::Worker>,
}

pub fn run(seed: u64, flaw: Option<Flaw>, compiled: &PolicyCache) -> Result<Story, String> {
    let mut random = Rng::with_seed(seed);
    with_world(Cluster::new(random.u64(..), flaw), compiled, |world| live(world, random))
}

fn with_world<T>(cluster: Cluster, compiled: &PolicyCache, work: impl FnOnce(World) -> T) -> T {
    let bucket = Arc::new(Bucket::default());
    let (archive, chainer) =
        (Archive { store: Store::bucket("memory", bucket.clone()) }, Chainer { compiled, key: KEY });
    let (fleet, (chainers, archivers)) = (Fleet::new(&cluster), Default::default());
    work(World { chainer: &chainer, cluster, bucket, archive: &archive, fleet, chainers, archivers })
}

fn live(mut world: World, mut random: Rng) -> Result<Story, String> {
    let trouble = [0.02, 0.1, 0.25][random.usize(..3)];
    world.fleet.change_policy(None, random.usize(..3));
    for step in 0..STEPS {
        world.set_trouble(random.u64(..), trouble);
        // A fault may fail a step, but must never look like damage.
        if let Some(error) = world.step(&mut random).err().filter(|error| error.kind() != ErrorKind::Failed) {
            return Err(format!("step {step}: {error}"));
        }
    }
    world.recover(&mut random).map_err(|error| format!("with no more faults: {error}"))?;
    let events = check::promises(&world.cluster, &world.fleet, world.archive)?;
    let mut state = world.cluster.state();
    events.iter().for_each(|event| state.count(&event.kind));
    state.counts.extend(
        Some(("put unacknowledged".to_owned(), *lock(&world.bucket.unacknowledged))).filter(|(_, count)| *count > 0),
    );
    let manifests = world.archive.store.list("manifests").map_err(|error| error.to_string())?;
    manifests.iter().filter(|object| object.name.ends_with(".keys")).for_each(|_| state.count("indexed"));
    let records: Vec<_> = state.committed.values().flatten().map(Vec::as_slice).collect();
    Ok(Story { counts: state.counts.clone(), digest: Digest::of_parts(&records) })
}

impl World<'_> {
    fn set_trouble(&self, step: u64, trouble: f32) {
        self.cluster.state().trouble = trouble;
        *lock(&self.bucket.weather) = (step, trouble / 4.0);
    }

    fn broker(&self) -> Arc<dyn Broker> {
        Arc::new(self.cluster.clone())
    }

    fn step(&mut self, random: &mut Rng) -> Result<()> {
        let place @ (partition, _) = (random.i32(0..PARTITIONS), random.u8(..5) == 0);
        match random.u32(..200) {
            0..52 => self.fleet.propose(random),
            52..60 if !self.fleet.proposals.is_empty() => self.fleet.retry(random.usize(..self.fleet.proposals.len())),
            60..84 => self.fleet.evaluate(random.usize(1..8), random),
            84..88 => self.fault("evaluator killed", |world| world.fleet.restart_evaluator()),
            88..100 => self.fleet.review(random),
            100..104 => self.fleet.change_policy(random.bool().then(|| Fleet::tenant(random)), random.usize(..3)),
            104..156 => self.chain(place, random.usize(1..12))?,
            156..162 => self.fault("chainer killed", |world| drop(world.chainers.remove(&place))),
            162..176 => self.cluster.wait(),
            176..184 => self.archive(place, random.usize(1..20), random.u8(..3) > 0)?,
            184..186 => self.fault("archiver killed", |world| drop(world.archivers.remove(&place))),
            186..192 => self.fault("compaction", |world| world.cluster.state().compact((Topic::State, partition))),
            192..197 => {
                let archived =
                    ArchiveOffset::load(self.archive, &self.cluster.topic_id(Topic::Audit)?, partition)?.offset;
                self.fault("retention", |world| world.cluster.state().expire((Topic::Audit, partition), archived));
            }
            197 => self.archive.tenants()?.iter().try_for_each(|tenant| merge(self.archive, tenant, 0, 2).map(drop))?,
            198 => check::readers(&self.cluster, &trail_on(&self.broker(), self.archive, None)?)?,
            199 if random.u8(..4) == 0 => {
                self.set_trouble(0, 0.0);
                self.archive_all()?;
                self.fault("cluster lost", |world| {
                    world.cluster.state().lose_everything();
                    world.chainers.clear();
                    world.archivers.clear();
                    world.fleet.lose_requests();
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn fault(&mut self, what: &str, inject: impl FnOnce(&mut Self)) {
        self.cluster.state().count(what);
        inject(self);
    }

    /// As in the service, a worker that fails is dropped, and another is started in its place.
    fn chain(&mut self, place: (i32, bool), most: usize) -> Result<()> {
        let start =
            || chainer::service::Worker::start(self.chainer, Arc::new(self.cluster.clone()), self.archive, place.0);
        let mut worker = self.chainers.remove(&place).map_or_else(start, Ok)?;
        if most.is_multiple_of(2) {
            // The second round then begins while this one's commit is under way.
            worker.start_round(most / 2)?;
        }
        worker.round(most).map(|()| drop(self.chainers.insert(place, worker)))
    }

    fn archive(&mut self, place: (i32, bool), most: usize, flushes: bool) -> Result<()> {
        let start = || archiver::worker::Worker::start(&self.cluster, self.archive, place.0);
        let mut worker = self.archivers.remove(&place).map_or_else(start, Ok)?;
        for _ in 0..most {
            if worker.take(Duration::ZERO)?.is_none() {
                break;
            }
        }
        if flushes {
            worker.flush(|_| Ok(()))?;
        }
        if let Some(error) = worker.halted().values().next() {
            return Err(error.clone());
        }
        self.archivers.insert(place, worker);
        Ok(())
    }

    fn archive_all(&mut self) -> Result<()> {
        self.archivers.clear();
        (0..PARTITIONS).try_for_each(|partition| self.archive((partition, false), usize::MAX, true))
    }

    /// Agents that have no decision send their requests again, until all have one.
    fn recover(&mut self, random: &mut Rng) -> Result<()> {
        self.set_trouble(0, 0.0);
        self.chainers.clear();
        for _ in 0..10 {
            self.fleet.evaluate(usize::MAX, random);
            for partition in (0..PARTITIONS).cycle().take(16) {
                self.chain((partition, false), usize::MAX)?;
                self.cluster.wait();
            }
            let decided: Vec<_> =
                self.fleet.answers().into_iter().filter_map(|answer| answer.decision.and(answer.id)).collect();
            let waiting: Vec<_> =
                (0..self.fleet.proposals.len()).filter(|proposal| !decided.contains(&proposal.to_string())).collect();
            if waiting.is_empty() {
                return self.archive_all();
            }
            waiting.into_iter().for_each(|proposal| self.fleet.retry(proposal));
        }
        Err(Error::failed("some requests are never decided"))
    }
}

#[test]
fn answers_that_record_nothing_share_one_seeding() {
    with_world(Cluster::new(0, None), &PolicyCache::default(), |mut world| {
        let random = &mut Rng::with_seed(0);
        world.fleet.change_policy(None, 0);
        world.fleet.propose(random);
        world.recover(random).unwrap();
        world.fleet.change_policy(None, 2);
        (0..20).for_each(|_| world.fleet.retry(0));
        world.recover(random).unwrap();
        assert_eq!((world.fleet.answers().len(), world.cluster.state().counts["seeding"]), (21, 1));
    })
}
