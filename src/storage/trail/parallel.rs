//! Works on items in parallel, and hands the results over in the items' order.

use crate::domain::Result;
use crate::storage::lock;
use std::{
    collections::VecDeque,
    sync::{
        LazyLock, Mutex,
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread,
};

/// What a callback returns to the loop that calls it: `Ok(true)` to go on, and `Ok(false)` to stop early.
pub type Flow = Result<bool>;

/// How many items may be queued, under way or finished but not yet taken, for each worker.
const IN_FLIGHT_PER_WORKER: usize = 3;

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
    mut take: impl FnMut(&I, T) -> Flow,
) -> Flow {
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
        take_results(items, workers * IN_FLIGHT_PER_WORKER, sender, take)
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
    in_flight_max: usize,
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
    let mut in_flight = VecDeque::with_capacity(in_flight_max.min(items.len()));
    for item in unqueued.by_ref().take(in_flight_max) {
        in_flight.push_back((item, enqueue(item)));
    }
    while let Some((item, receiver)) = in_flight.pop_front() {
        let result = receiver.recv().expect("a worker ends early only by a panic");
        if !take(item, result)? {
            return Ok(false);
        }
        if let Some(item) = unqueued.next() {
            in_flight.push_back((item, enqueue(item)));
        }
    }
    Ok(true)
}

/// How many threads this process can run at once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
