//! Works on items in parallel, and hands the results over in the items' order.

use crate::domain::Result;
use crate::storage::lock;
use std::{
    collections::VecDeque,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread,
};

/// What a callback returns to the loop that calls it: `Ok(true)` to go on, and `Ok(false)` to stop early.
pub type Flow = Result<bool>;

/// How many items may be queued, under way or finished but not yet taken, for each worker.
const IN_FLIGHT_PER_WORKER: usize = 3;

/// Counts the calls of `in_order_sharing` that run side by side.
#[derive(Default)]
pub(crate) struct Sharers(AtomicUsize);

struct Membership<'a>(&'a AtomicUsize);

impl Sharers {
    fn join(&self) -> Membership<'_> {
        self.0.fetch_add(1, Relaxed);
        Membership(&self.0)
    }

    /// It is at least one.
    fn share_of(&self, total: usize) -> usize {
        total.div_ceil(self.0.load(Relaxed).max(1))
    }
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// An item for a worker, and where to send its result.
struct Task<'a, I, T> {
    item: &'a I,
    result: SyncSender<T>,
}

/// Runs `work` on up to `workers` threads, and calls `take` on this thread with each result in order.
///
/// If `take` returns false or fails, this stops and returns the same.
pub fn in_order<I: Sync, T: Send>(
    items: &[I],
    workers: usize,
    work: impl Fn(&I) -> T + Sync,
    take: impl FnMut(&I, T) -> Flow,
) -> Flow {
    in_order_sharing(items, workers, &Sharers::default(), work, take)
}

/// As `in_order`, with only this call's share of the items in flight, so that memory does not grow with the sharers.
pub(crate) fn in_order_sharing<I: Sync, T: Send>(
    items: &[I],
    workers: usize,
    sharers: &Sharers,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(&I, T) -> Flow,
) -> Flow {
    let _membership = sharers.join();
    let in_flight_total = workers * IN_FLIGHT_PER_WORKER;
    let workers = workers.min(items.len());
    if workers <= 1 {
        for item in items {
            if !take(item, work(item))? {
                return Ok(false);
            }
        }
        return Ok(true);
    }

    // The workers share one queue, since items differ much in size: whichever worker is free takes the next item.
    let (sender, receiver) = mpsc::channel();
    let queue = Mutex::new(receiver);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| run_tasks(&queue, &work));
        }
        take_results(items, || sharers.share_of(in_flight_total), sender, take)
    })
}

/// One worker's loop. It ends when the queue is closed, or when nobody waits for a result any longer.
fn run_tasks<I, T>(queue: &Mutex<Receiver<Task<I, T>>>, work: &impl Fn(&I) -> T) {
    loop {
        // This is a statement of its own, so that the lock is released before the work starts.
        let received = lock(queue).recv();
        let Ok(task) = received else { return };
        let result = work(task.item);
        if task.result.send(result).is_err() {
            return;
        }
    }
}

/// Queues the items a few at a time, and passes their results to `take`. This function owns `queue`, so that the queue
/// closes and the workers end however it returns.
fn take_results<'a, I, T>(
    items: &'a [I],
    in_flight_max: impl Fn() -> usize,
    queue: Sender<Task<'a, I, T>>,
    mut take: impl FnMut(&I, T) -> Flow,
) -> Flow {
    let enqueue = |item: &'a I| {
        let (sender, receiver) = mpsc::sync_channel(1);
        // The send cannot fail, since `in_order` keeps the receiving end until the workers have ended.
        let _ = queue.send(Task { item, result: sender });
        receiver
    };
    let mut unqueued = items.iter();
    let mut in_flight = VecDeque::new();
    loop {
        let room = in_flight_max().saturating_sub(in_flight.len());
        in_flight.extend(unqueued.by_ref().take(room).map(|item| (item, enqueue(item))));
        let Some((item, receiver)) = in_flight.pop_front() else { return Ok(true) };
        let result = receiver.recv().expect("a worker ends early only by a panic");
        if !take(item, result)? {
            return Ok(false);
        }
    }
}

/// How many threads this process can run at once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_shares_with_others_keeps_only_its_share_in_flight() {
        let sharers = Sharers::default();
        let _others = [sharers.join(), sharers.join()];
        let items: Vec<usize> = (0..200).collect();
        let started = AtomicUsize::new(0);
        let mut taken = Vec::new();
        let take = |item: &usize, _| {
            assert!(started.load(Relaxed) <= item + 2);
            taken.push(*item);
            Ok(true)
        };
        assert!(in_order_sharing(&items, 2, &sharers, |_| started.fetch_add(1, Relaxed), take).unwrap());
        assert_eq!(taken, items);
        assert_eq!(sharers.share_of(6), 3);
    }
}
