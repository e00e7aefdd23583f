//! Group commit: the proposals that arrive while one transaction is being made durable share the next.

use super::Workspace;
use crate::domain::{Error, Result, message::Answer, proposal::Proposal};
use crate::storage::lock;
use std::{
    sync::{Arc, Mutex, mpsc},
    time::Instant,
};
use tokio::sync::oneshot;

const PROPOSALS_MAX: usize = 2000;

struct Waiting {
    proposals: Vec<Proposal>,
    since: Instant,
    answers: oneshot::Sender<Result<Vec<Answer>>>,
}

/// The caller bounds how many wait.
pub struct Batcher(mpsc::Sender<Waiting>);

impl Batcher {
    pub fn start(workspace: &Arc<Workspace>) -> Self {
        let (sender, receiver) = mpsc::channel::<Waiting>();
        let receiver = Arc::new(Mutex::new(receiver));
        // SQLite has one writer. On Kafka a batch spends its time waiting, so several can be under way.
        for _ in 0..if workspace.settings.kafka.is_some() { 4 } else { 1 } {
            let (workspace, receiver) = (Arc::downgrade(workspace), receiver.clone());
            std::thread::spawn(move || {
                while let Some((batch, workspace)) = next(&receiver).zip(workspace.upgrade()) {
                    decide(&workspace, batch);
                }
            });
        }
        Self(sender)
    }

    /// Answers once the proposals' events are durable.
    pub async fn decide(&self, proposals: Vec<Proposal>) -> Result<Vec<Answer>> {
        let (answers, answered) = oneshot::channel();
        drop(self.0.send(Waiting { proposals, since: Instant::now(), answers }));
        answered.await.unwrap_or_else(|_| {
            Err(Error::failed("the gate gave no answer, so nothing may go ahead; send it again with the same id"))
        })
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

fn decide(workspace: &Workspace, mut batch: Vec<Waiting>) {
    // Those who have waited out a time-out behind others, or have gone, are refused without another.
    let patience = workspace.settings.kafka.as_ref().map(|address| address.timeout / 2);
    batch.retain(|waiting| {
        !waiting.answers.is_closed() && patience.is_none_or(|patience| waiting.since.elapsed() < patience)
    });
    let counts: Vec<_> = batch.iter().map(|waiting| waiting.proposals.len()).collect();
    let proposals: Vec<_> = batch.iter_mut().flat_map(|waiting| std::mem::take(&mut waiting.proposals)).collect();
    let mut answers = workspace.decide_all(&proposals).map(Vec::into_iter);
    for (waiting, count) in batch.into_iter().zip(counts) {
        drop(
            waiting
                .answers
                .send(answers.as_mut().map(|answers| answers.take(count).collect()).map_err(|error| error.clone())),
        );
    }
}
