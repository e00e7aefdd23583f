//! Group commit: the proposals that arrive while one transaction is being made durable share the next.
//!
//! Proposals are evaluated before they join a batch, so that a slow one holds up no other.

use super::{
    fair_pool::FairPool,
    gate::Gate,
    quick_policies::{Entry, QuickPolicies},
};
use crate::domain::{
    Error, Result,
    message::{Answer, Status, Submission},
    proposal::Proposal,
};
use crate::jobs::Stores;
use crate::storage::{lock, log::memory::partition_of, runtime, threads};
use std::{
    convert::identity,
    num::NonZero,
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};
use tokio::sync::{Mutex as AsyncMutex, OwnedSemaphorePermit, Semaphore, oneshot};

/// A batch takes no further request once it has this many proposals.
const BATCH_PROPOSALS_MAX: usize = 2000;
/// How many bytes of submissions may be in the queue, or in a batch that is under way.
const QUEUE_BYTES_MAX: usize = 128 << 20;
/// How many tenants can wait for a backfill at once, each on a thread of its own.
const RETRY_LOCKS: usize = 16;
/// How many tenants can have a thread to themselves for evaluating. They also share one thread for each core.
const EVALUATING_TENANTS_MAX: usize = 64;

/// Decides the proposals of many asynchronous callers in shared batches.
///
/// A request waits for room in the queue, so the caller must limit how many requests are under way.
pub struct Batcher {
    queue: mpsc::Sender<Request>,
    /// One permit for each free byte of the queue. A request stays in the queue even if its caller has gone.
    room: Arc<Semaphore>,
    gate: Gate,
    evaluators: FairPool,
    quick_policies: Arc<QuickPolicies>,
    /// How long the log lets a submission wait for its answer.
    timeout: Option<Duration>,
    /// A tenant's retries take turns at one of these locks, so that a backfill ties up one thread and not many.
    retry_locks: [AsyncMutex<()>; RETRY_LOCKS],
}

/// One caller's submissions, while they wait for a batch.
struct Request {
    submissions: Vec<Submission>,
    /// How long the request waited for its evaluation to start.
    waited: Duration,
    queued_at: Instant,
    room: OwnedSemaphorePermit,
    reply: oneshot::Sender<Result<Vec<Answer>>>,
}

impl Batcher {
    /// Starts one thread for each batch that the log can have under way.
    pub fn start(stores: &Arc<Stores>) -> Self {
        let (sender, receiver) = mpsc::channel();
        let receiver = Arc::new(Mutex::new(receiver));
        let limits = stores.event_log.limits();
        for _ in 0..limits.batches_in_flight {
            let stores = Arc::downgrade(stores);
            let receiver = receiver.clone();
            threads::spawn("batcher", move || decide_batches(&receiver, &stores, limits.timeout));
        }
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            queue: sender,
            room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)),
            gate: Gate::new(stores),
            evaluators: FairPool::new(EVALUATING_TENANTS_MAX, cores),
            quick_policies: Arc::default(),
            timeout: limits.timeout,
            retry_locks: Default::default(),
        }
    }

    /// Answers once the proposals' events are durable.
    pub async fn decide(&self, proposals: Vec<Proposal>) -> Result<Vec<Answer>> {
        let proposals = Arc::new(proposals);
        let mut answers = self.decide_in_shared_batch(proposals.clone()).await?;
        let mut to_retry = Vec::new();
        for (proposal, answer) in proposals.iter().zip(&answers) {
            if answer.status == Status::Retry {
                to_retry.push(proposal.clone());
            }
        }
        if !to_retry.is_empty() {
            let second_answers = self.decide_separately(to_retry).await?;
            let first_answers = answers.iter_mut().filter(|answer| answer.status == Status::Retry);
            for (answer, second_answer) in first_answers.zip(second_answers) {
                *answer = second_answer;
            }
        }
        Ok(answers)
    }

    /// Gives the submissions, and how long their evaluation waited to start.
    async fn evaluate(&self, proposals: Arc<Vec<Proposal>>) -> Result<(Vec<Submission>, Duration)> {
        if let Some(Entry { policy, key, .. }) = self.quick_policies.get(&proposals) {
            return Ok((vec![self.gate.evaluate_under(&policy, &proposals[0], &key)?], Duration::ZERO));
        }
        let tenant = proposals[0].0.tenant.clone();
        let gate = self.gate.clone();
        let quick_policies = self.quick_policies.clone();
        let timeout = self.timeout;
        let arrived_at = Instant::now();
        let evaluate = move || {
            let waited = arrived_at.elapsed();
            if has_waited_too_long(waited, timeout) {
                return Err(no_answer());
            }
            let submissions = match proposals.as_slice() {
                [proposal] => vec![evaluate_and_offer(&gate, proposal, &quick_policies)?],
                several => gate.evaluate(several.iter(), identity)?,
            };
            Ok((submissions, waited))
        };
        self.evaluators.run(tenant.as_str(), evaluate).await.map_err(|_| no_answer())?
    }

    async fn decide_in_shared_batch(&self, proposals: Arc<Vec<Proposal>>) -> Result<Vec<Answer>> {
        if proposals.is_empty() {
            return Ok(Vec::new());
        }
        let (submissions, waited) = self.evaluate(proposals).await?;

        let queued_at = Instant::now();
        let bytes: usize = submissions.iter().map(|submission| submission.draft.memory_bytes()).sum();
        let room = self.room.clone().acquire_many_owned(bytes.min(QUEUE_BYTES_MAX) as u32);
        let room = room.await.map_err(|_| no_answer())?;
        let (reply, receiver) = oneshot::channel();
        let request = Request { submissions, waited, queued_at, room, reply };
        self.queue.send(request).map_err(|_| no_answer())?;
        receiver.await.map_err(|_| no_answer())?
    }

    /// Decides outside the shared batches, where a tenant's wait for its new limits holds up no other tenant.
    async fn decide_separately(&self, proposals: Vec<Proposal>) -> Result<Vec<Answer>> {
        let tenant = &proposals[0].0.tenant;
        let lock_index = partition_of(tenant, RETRY_LOCKS as i32) as usize;
        let _turn = self.retry_locks[lock_index].lock().await;
        let gate = self.gate.clone();
        let task = runtime().spawn_blocking(move || gate.decide_all(&proposals));
        task.await.map_err(|_| no_answer())?
    }
}

fn evaluate_and_offer(gate: &Gate, proposal: &Proposal, quick_policies: &QuickPolicies) -> Result<Submission> {
    let tenant = &proposal.0.tenant;
    let looked_up_at = Instant::now();
    gate.prepare()?;
    let entry = Entry { key: gate.request_key()?, policy: gate.policy_deferring_regexes(tenant)?, looked_up_at };
    let submission = gate.evaluate_under(&entry.policy, proposal, &entry.key)?;
    quick_policies.offer(tenant, &entry);
    Ok(submission)
}

fn no_answer() -> Error {
    Error::failed("the gate gave no answer, so nothing may go ahead; send it again with the same id").public()
}

/// The work of one thread, until the batcher or the stores are dropped.
///
/// The thread holds the stores only while it works, so that dropping them ends a stand-in chainer at once.
fn decide_batches(receiver: &Mutex<mpsc::Receiver<Request>>, stores: &Weak<Stores>, timeout: Option<Duration>) {
    while let Some(mut batch) = next_batch(receiver) {
        let Some(stores) = stores.upgrade() else {
            return;
        };
        batch.retain(|request| is_worth_deciding(request, timeout));
        decide_batch(&Gate::new(&stores), batch);
    }
}

/// Waits for one request, and adds those that wait behind it. Gives `None` once the batcher is dropped.
fn next_batch(receiver: &Mutex<mpsc::Receiver<Request>>) -> Option<Vec<Request>> {
    let receiver = lock(receiver);
    let first = receiver.recv().ok()?;
    let mut proposals = first.submissions.len();
    let mut batch = vec![first];
    while proposals < BATCH_PROPOSALS_MAX
        && let Ok(request) = receiver.try_recv()
    {
        proposals += request.submissions.len();
        batch.push(request);
    }
    Some(batch)
}

fn is_worth_deciding(request: &Request, timeout: Option<Duration>) -> bool {
    !request.reply.is_closed() && !has_waited_too_long(request.waited + request.queued_at.elapsed(), timeout)
}

/// A request is dropped once it has waited half a time-out. The log is then probably down, so the caller gets
/// `no_answer` now and not after a time-out of its own.
fn has_waited_too_long(waited: Duration, timeout: Option<Duration>) -> bool {
    timeout.is_some_and(|timeout| waited >= timeout / 2)
}

/// Decides all the submissions of a batch together, and gives each caller its share of the answers.
fn decide_batch(gate: &Gate, batch: Vec<Request>) {
    let mut submissions = Vec::new();
    let mut callers = Vec::with_capacity(batch.len());
    let mut room_taken = Vec::with_capacity(batch.len());
    for request in batch {
        room_taken.push(request.room);
        callers.push((request.reply, request.submissions.len()));
        submissions.extend(request.submissions);
    }
    // A reply cannot be sent if its caller has gone meanwhile. The decisions are recorded all the same.
    match gate.submit_without_waiting(submissions) {
        Ok(answers) => {
            let mut answers = answers.into_iter();
            for (reply, count) in callers {
                let share = answers.by_ref().take(count).collect();
                let _ = reply.send(Ok(share));
            }
        }
        Err(error) => {
            for (reply, _) in callers {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}
