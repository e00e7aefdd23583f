//! Kafka's transactions, fencing, compaction and retention, in memory, failing by the seed.

use fastrand::Rng;
use precedent::{
    domain::{Error, Result},
    storage::{
        lock,
        log::kafka::{
            Address, Topic,
            broker::{Broker, Commit, Cursor, Entry, Headers, Producer},
        },
        trail::Flow,
    },
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub const PARTITIONS: i32 = 2;

/// A promise that Kafka makes and this cluster breaks, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    NeverFences,
    ShowsAborted,
    ForgetsCommits,
}

type SourceOffset = (Topic, i32);

#[derive(Clone)]
struct Record {
    key: Vec<u8>,
    payload: Option<Vec<u8>>,
    /// The writer whose transaction is still open.
    open: Option<String>,
}

#[derive(Default)]
struct Log {
    first: i64,
    end: i64,
    records: BTreeMap<i64, Record>,
}

#[derive(Default)]
pub struct State {
    pub random: Rng,
    /// The chance that a call fails.
    pub trouble: f32,
    pub flaw: Option<Flaw>,
    pub counts: BTreeMap<String, u64>,
    /// Every record that was ever committed, whatever became of it.
    pub committed: BTreeMap<Topic, Vec<Vec<u8>>>,
    /// Rises when the cluster is lost.
    pub generation: u32,
    logs: BTreeMap<SourceOffset, Log>,
    epochs: BTreeMap<String, u64>,
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
}

impl State {
    pub fn count(&mut self, what: &str) {
        *self.counts.entry(what.to_owned()).or_default() += 1;
    }

    fn may_fail(&mut self, what: &str, estimated_bytes: f32) -> Result<()> {
        if self.random.f32() < self.trouble * estimated_bytes {
            self.count(what);
            return Err(Error::failed(what));
        }
        Ok(())
    }

    fn append(&mut self, place: SourceOffset, record: Record) {
        let log = self.logs.entry(place).or_default();
        log.records.insert(log.end, record);
        log.end += 1;
    }

    /// Writes outside any transaction.
    pub fn produce(&mut self, place: SourceOffset, payload: Vec<u8>) {
        self.append(place, Record { key: Vec::new(), payload: Some(payload), open: None });
    }

    /// Ends a writer's transaction, leaving a marker on each partition that it touched.
    fn settle(&mut self, name: &str, commits: bool) {
        let forgets = self.flaw == Some(Flaw::ForgetsCommits) && self.random.u8(..10) == 0;
        for ((topic, _), log) in &mut self.logs {
            let keeps =
                if commits { !(forgets && *topic == Topic::State) } else { self.flaw == Some(Flaw::ShowsAborted) };
            let mut touched = false;
            log.records.retain(|_, record| {
                if record.open.take_if(|open| open == name).is_none() {
                    return true;
                }
                touched = true;
                self.committed.entry(*topic).or_default().extend(record.payload.clone().filter(|_| keeps));
                keeps
            });
            log.end += i64::from(touched);
        }
    }

    fn fence(&mut self, name: &str) -> u64 {
        self.settle(name, false);
        *self.epochs.entry(name.to_owned()).and_modify(|epoch| *epoch += 1).or_default()
    }

    /// Keeps the last committed record of each key, and no tombstone.
    pub fn compact(&mut self, place: SourceOffset) {
        let (log, mut seen) = (self.logs.entry(place).or_default(), BTreeSet::new());
        let old = log
            .records
            .iter()
            .rev()
            .filter(|(_, record)| record.open.is_none() && (!seen.insert(&record.key) || record.payload.is_none()));
        for offset in old.map(|(offset, _)| *offset).collect::<Vec<_>>() {
            log.records.remove(&offset);
        }
    }

    pub fn expire(&mut self, place: SourceOffset, before: i64) {
        let log = self.logs.entry(place).or_default();
        log.first = log.first.max(before);
        log.records = log.records.split_off(&log.first);
    }

    pub fn lose_everything(&mut self) {
        self.generation += 1;
        self.logs.clear();
        self.jobs.clear();
    }
}

#[derive(Clone)]
pub struct Cluster {
    address: Arc<Address>,
    state: Arc<Mutex<State>>,
}

impl Cluster {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let address = Address {
            brokers: String::new(),
            prefix: "sim".to_owned(),
            properties: Vec::new(),
            timeout: Duration::ZERO,
        };
        Self {
            address: address.into(),
            state: Mutex::new(State { random: Rng::with_seed(seed), flaw, ..State::default() }).into(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Broker for Cluster {
    fn address(&self) -> &Address {
        &self.address
    }

    fn partition_count(&self) -> i32 {
        PARTITIONS
    }

    fn offsets(&self, topic: Topic, partition: i32) -> Result<(i64, i64)> {
        let mut state = self.state();
        state.may_fail("call failed", 0.1)?;
        Ok(state.logs.get(&(topic, partition)).map_or((0, 0), |log| (log.first, log.end)))
    }

    fn topic_id(&self, topic: Topic) -> Result<String> {
        Ok(format!("{topic}{}", self.state().generation))
    }

    fn cursor(&self, _: &str, topic: Topic, partition: i32, offset: i64) -> Result<Box<dyn Cursor>> {
        self.state().may_fail("call failed", 0.1)?;
        Ok(Box::new(Reader { cluster: self.clone(), place: (topic, partition), next: offset }))
    }

    fn transactional(&self, name: &str) -> Result<Box<dyn Producer>> {
        let epoch = self.state().fence(name);
        self.state().may_fail("call failed", 0.1)?;
        Ok(Box::new(Writer { cluster: self.clone(), name: name.to_owned(), epoch }))
    }

    fn provide_answers(&self, _: &str) -> Result<Result<()>> {
        self.state().may_fail("call failed", 0.1).map(Ok)
    }

    fn background(&self, work: Box<dyn FnOnce() + Send>) {
        self.state().count("seeding");
        self.state().jobs.push_back(work);
    }

    fn wait(&self) {
        let job = self.state().jobs.pop_front();
        job.into_iter().for_each(|job| job());
    }
}

struct Reader {
    cluster: Cluster,
    place: SourceOffset,
    next: i64,
}

impl Reader {
    /// The next committed record. An open transaction holds the reader back, or times out if the reader is `patient`.
    fn advance(&mut self, patient: bool) -> Result<Option<(i64, Record)>> {
        let mut state = self.cluster.state();
        state.may_fail("call failed", 0.02)?;
        loop {
            let log = state.logs.entry(self.place).or_default();
            let Some((offset, record)) =
                log.records.range(self.next..).next().map(|(offset, record)| (*offset, record.clone()))
            else {
                self.next = self.next.max(log.end);
                return Ok(None);
            };
            match &record.open {
                Some(name) if patient => drop(state.fence(name)),
                Some(_) => return Ok(None),
                None => {
                    self.next = offset + 1;
                    return Ok(Some((offset, record)));
                }
            }
        }
    }
}

fn entry((offset, record): &(i64, Record)) -> Entry<'_> {
    Entry { offset: *offset, key: &record.key, payload: record.payload.as_deref() }
}

impl Cursor for Reader {
    fn seek(&mut self, topic: Topic, partition: i32, offset: i64) -> Result<()> {
        (self.place, self.next) = ((topic, partition), offset);
        Ok(())
    }

    fn next_offset(&self) -> i64 {
        self.next
    }

    fn next(&mut self, _: Duration, take: &mut dyn FnMut(Entry)) -> Result<()> {
        self.advance(false).map(|found| found.iter().map(entry).for_each(take))
    }

    fn read_to(&mut self, end: i64, each: &mut dyn FnMut(Entry) -> Flow) -> Result<()> {
        while self.next < end
            && let Some(found) = self.advance(true)?
            && each(entry(&found))?
        {}
        Ok(())
    }

    fn report(&self, _: i64) {}
}

struct Writer {
    cluster: Cluster,
    name: String,
    epoch: u64,
}

impl Writer {
    fn commit(&self) -> Result<()> {
        let mut state = self.state()?;
        state.may_fail("commit lost", 0.5)?;
        state.settle(&self.name, true);
        state.may_fail("commit unacknowledged", 0.5)
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.cluster.state();
        if state.epochs[&self.name] != self.epoch && state.flaw != Some(Flaw::NeverFences) {
            state.count("fenced");
            return Err(Error::failed("fenced"));
        }
        Ok(state)
    }
}

impl Producer for Writer {
    fn send(&self, topic: &str, partition: Option<i32>, key: &str, value: Option<&[u8]>, _: Headers) -> Result<()> {
        let (mut state, topic) = (self.state()?, topic.trim_start_matches("sim.").parse()?);
        let record = Record { key: key.into(), payload: value.map(Into::into), open: Some(self.name.clone()) };
        state.append((topic, partition.unwrap_or(0)), record);
        state.may_fail("send failed", 0.05)
    }

    fn transact(&self, write: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        write()?;
        self.commit()
    }

    fn start_commit(self: Arc<Self>, write: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Commit>> {
        write()?;
        Ok(Box::new(SlowCommit { writer: self, looks_left: 6 }))
    }
}

/// It lands only when it is waited for, so the chainer answers some more submissions before that.
struct SlowCommit {
    writer: Arc<Writer>,
    looks_left: u8,
}

impl Commit for SlowCommit {
    fn has_ended(&mut self) -> bool {
        self.looks_left = self.looks_left.saturating_sub(1);
        self.looks_left == 0
    }

    fn wait(self: Box<Self>) -> Result<()> {
        let waited = self.writer.commit();
        if waited.is_err() && self.looks_left < 6 {
            self.writer.cluster.state().count("commit failed behind later answers");
        }
        waited
    }
}
