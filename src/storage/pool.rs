//! Runs blocking jobs on a bounded number of threads. A thread ends as soon as it finds no job.

use super::{lock, threads};
use crate::domain::{Context, Error, Result};
use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Condvar, Mutex},
    thread::Builder,
};

type Job = Box<dyn FnOnce() + Send>;

/// Clones share the threads.
#[derive(Clone)]
pub(crate) struct Pool {
    name: &'static str,
    threads_max: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
struct State {
    threads: usize,
    /// Jobs wait only while every thread is busy.
    waiting: VecDeque<Job>,
}

impl Pool {
    pub fn new(name: &'static str, threads_max: usize) -> Self {
        Self { name, threads_max, shared: Arc::default() }
    }

    /// Runs a job now, or fails if every thread is busy or the system gives no more.
    pub fn try_run(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut state = lock(&self.shared.state);
        if state.threads >= self.threads_max {
            return Err(Error::failed("too many calls are under way; try again"));
        }
        self.start_thread(&mut state, Box::new(job))
    }

    /// Runs a job now, or after those that came before it. The caller must bound how many jobs it has waiting.
    pub fn run_in_turn(&self, job: Job) -> Result<()> {
        let mut state = lock(&self.shared.state);
        if state.threads >= self.threads_max {
            state.waiting.push_back(job);
            return Ok(());
        }
        self.start_thread(&mut state, job)
    }

    /// Returns once every job has ended.
    pub fn wait_until_idle(&self) {
        let state = lock(&self.shared.state);
        drop(self.shared.became_idle.wait_while(state, |state| state.threads > 0));
    }

    fn start_thread(&self, state: &mut State, job: Job) -> Result<()> {
        let shared = self.shared.clone();
        let started = Builder::new().name(self.name.to_owned()).spawn(move || shared.work(job));
        started.or_failed("cannot start a thread")?;
        state.threads += 1;
        Ok(())
    }
}

impl Shared {
    fn work(&self, first: Job) {
        let _guard = threads::PanicGuard;
        let mut next = Some(first);
        while let Some(job) = next {
            // A panic fails its own job alone. Whoever waits for that job sees that no result is coming.
            drop(panic::catch_unwind(AssertUnwindSafe(job)));
            next = self.next_job_or_leave();
        }
    }

    fn next_job_or_leave(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        let job = state.waiting.pop_front();
        if job.is_none() {
            state.threads -= 1;
            self.became_idle.notify_all();
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[test]
    fn at_the_bound_a_job_is_refused_or_waits_its_turn() {
        let pool = Pool::new("test", 1);
        let (release, released) = mpsc::channel::<()>();
        pool.try_run(move || assert!(released.recv().is_err())).unwrap();
        assert!(pool.try_run(|| ()).is_err());

        let (sender, receiver) = mpsc::channel();
        pool.run_in_turn(Box::new(|| panic!("one job's fault"))).unwrap();
        for number in 0..3 {
            let sender = sender.clone();
            pool.run_in_turn(Box::new(move || sender.send(number).unwrap())).unwrap();
        }
        assert!(receiver.try_recv().is_err());

        drop(release);
        pool.wait_until_idle();
        assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [0, 1, 2]);
        pool.try_run(|| ()).unwrap();
    }
}
