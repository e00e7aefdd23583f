//! Runs blocking work for many callers on a bounded number of threads, so that no caller waits for another's backlog.
//!
//! Each caller has one thread to itself. Its further work waits for that thread, or for one that all callers share.

use crate::storage::{lock, runtime};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinError,
};

pub(crate) struct FairPool {
    /// The threads that callers can have to themselves.
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
    /// The one turn that each caller has at `own`. Idle callers are removed whenever one is added, so the map is no
    /// larger than the number of requests that were under way at once.
    turns: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The right to one thread.
pub(crate) struct Permit {
    _thread: OwnedSemaphorePermit,
    _turn: Option<OwnedSemaphorePermit>,
}

impl FairPool {
    /// Up to `callers` callers have a thread to themselves at once.
    pub fn new(callers: usize, shared: usize) -> Self {
        let own = Arc::new(Semaphore::new(callers));
        Self { own, shared: Arc::new(Semaphore::new(shared)), turns: Mutex::default() }
    }

    /// Waits for a thread, and runs `work` on it. An error says that the work panicked.
    pub async fn run<T: Send + 'static>(
        &self,
        caller: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let permit = self.acquire(caller).await;
        // The work goes on if the caller hangs up, so it is the work that holds the permit.
        let task = runtime().spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        task.await
    }

    /// Waits for the right to a thread, for work that starts the thread itself.
    pub async fn acquire(&self, caller: &str) -> Permit {
        let own = async {
            let turn = take(&self.turn_of(caller)).await;
            Permit { _thread: take(&self.own).await, _turn: Some(turn) }
        };
        tokio::select! {
            biased;
            permit = own => permit,
            thread = take(&self.shared) => Permit { _thread: thread, _turn: None },
        }
    }

    fn turn_of(&self, caller: &str) -> Arc<Semaphore> {
        let mut turns = lock(&self.turns);
        if let Some(turn) = turns.get(caller).and_then(Weak::upgrade) {
            return turn;
        }
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = Arc::new(Semaphore::new(1));
        turns.insert(caller.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

async fn take(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::{iter, sync::mpsc};

    #[test]
    fn one_callers_backlog_leaves_a_thread_for_another() {
        let pool = FairPool::new(2, 3);
        let busy: Vec<_> = iter::from_fn(|| pool.acquire("busy").now_or_never()).collect();
        assert_eq!(busy.len(), 4);
        let mut waiting = Box::pin(pool.acquire("busy"));
        assert!((&mut waiting).now_or_never().is_none());
        let other = pool.acquire("other").now_or_never();
        assert!(other.is_some());
        assert!(pool.acquire("third").now_or_never().is_none(), "the threads are bounded");
        drop(busy);
        assert!(waiting.now_or_never().is_some());
        drop(other);
        assert!(pool.acquire("fourth").now_or_never().is_some());
        assert_eq!(lock(&pool.turns).len(), 1);
    }

    #[test]
    fn work_keeps_its_thread_after_its_caller_has_gone() {
        let pool = FairPool::new(1, 0);
        let (finish, finished) = mpsc::channel::<()>();
        assert!(pool.run("a", move || finished.recv()).now_or_never().is_none());
        assert!(pool.acquire("a").now_or_never().is_none());
        drop(finish);
        assert_eq!(runtime().block_on(pool.run("a", || 1)).unwrap(), 1);
    }
}
