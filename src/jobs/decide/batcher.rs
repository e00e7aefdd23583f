//! Group commit: the proposals that arrive while one transaction is being made durable share the next.

use super::gate::Gate;
use crate::domain::{
    Error, Result,
    message::{Answer, Status},
    proposal::Proposal,
};
use crate::jobs::Stores;
use crate::storage::{lock, log::memory::partition_of, runtime, threads};
use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

const PROPOSALS_MAX: usize = 2000;
/// How many tenants can wait for a backfill at once, each on a thread of its own.
const SLOW_LANES: usize = 16;

struct Waiting {
    proposals: Vec<Proposal>,
    since: Instant,
    answers: oneshot::Sender<Result<Vec<(Proposal, Answer)>>>,
}

/// The caller bounds how many wait.
pub struct Batcher {
    queue: mpsc::Sender<Waiting>,
    gate: Gate,
    slow_lanes: [tokio::sync::Mutex<()>; SLOW_LANES],
}

fn no_answer() -> Error {
    Error::failed("the gate gave no answer, so nothing may go ahead; send it again with the same id").public()
}

impl Batcher {
    pub fn start(stores: &Arc<Stores>) -> Self {
        let (sender, receiver) = mpsc::channel::<Waiting>();
        let receiver = Arc::new(Mutex::new(receiver));
        let limits = stores.event_log.limits();
        for _ in 0..limits.batches_in_flight {
            // A thread holds the stores only while it works, so that dropping them ends a stand-in chainer at once.
            let stores = Arc::downgrade(stores);
            let receiver = receiver.clone();
            threads::spawn("batcher", move || {
                while let Some((batch, stores)) = next(&receiver).zip(stores.upgrade()) {
                    decide(&Gate::new(&stores), limits.timeout, batch);
                }
            });
        }
        Self { queue: sender, gate: Gate::new(stores), slow_lanes: Default::default() }
    }

    /// Answers once the proposals' events are durable.
    pub async fn decide(&self, proposals: Vec<Proposal>) -> Result<Vec<Answer>> {
        let (sender, receiver) = oneshot::channel();
        drop(self.queue.send(Waiting { proposals, since: Instant::now(), answers: sender }));
        let mut answers = Vec::new();
        let mut deferred = Vec::new();
        for (proposal, answer) in receiver.await.map_err(|_| no_answer())?? {
            if answer.status == Status::Retry {
                deferred.push(proposal);
            }
            answers.push(answer);
        }
        if !deferred.is_empty() {
            let second_answers = self.decide_apart(deferred).await?;
            let slots = answers.iter_mut().filter(|answer| answer.status == Status::Retry);
            slots.zip(second_answers).for_each(|(slot, answer)| *slot = answer);
        }
        Ok(answers)
    }

    /// Decides outside the shared batches, where a tenant's wait for its new limits holds up no other.
    async fn decide_apart(&self, proposals: Vec<Proposal>) -> Result<Vec<Answer>> {
        let lane = partition_of(&proposals[0].0.tenant, SLOW_LANES as i32);
        let _turn = self.slow_lanes[lane as usize].lock().await;
        let gate = self.gate.clone();
        runtime().spawn_blocking(move || gate.decide_all(&proposals)).await.map_err(|_| no_answer())?
    }
}

fn next(receiver: &Mutex<mpsc::Receiver<Waiting>>) -> Option<Vec<Waiting>> {
    let receiver = lock(receiver);
    let mut batch = vec![receiver.recv().ok()?];
    let mut count = batch[0].proposals.len();
    while count < PROPOSALS_MAX
        && let Ok(more) = receiver.try_recv()
    {
        count += more.proposals.len();
        batch.push(more);
    }
    Some(batch)
}

fn decide(gate: &Gate, timeout: Option<Duration>, mut batch: Vec<Waiting>) {
    // Those who have waited out a time-out behind others, or have gone, are refused without another.
    let patience = timeout.map(|timeout| timeout / 2);
    batch.retain(|waiting| {
        !waiting.answers.is_closed() && patience.is_none_or(|patience| waiting.since.elapsed() < patience)
    });
    let counts: Vec<_> = batch.iter().map(|waiting| waiting.proposals.len()).collect();
    let proposals: Vec<_> = batch.iter_mut().flat_map(|waiting| std::mem::take(&mut waiting.proposals)).collect();
    let answers = gate.decide_without_waiting(&proposals);
    let mut answers = answers.map(|answers| proposals.into_iter().zip(answers));
    for (waiting, count) in batch.into_iter().zip(counts) {
        drop(
            waiting
                .answers
                .send(answers.as_mut().map(|answers| answers.take(count).collect()).map_err(|error| error.clone())),
        );
    }
}
