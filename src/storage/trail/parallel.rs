//! Works on items on every core, and takes the results in order.

use crate::domain::Result;
use crate::storage::lock;
use std::{
    collections::VecDeque,
    sync::{Mutex, mpsc},
};

/// Whether to go on.
pub type Flow = Result<bool>;

/// How many items may be under way or waiting, for each worker.
const AHEAD: usize = 3;

/// Stops early if `take` gives false or fails, and gives what it gave.
pub fn in_order<I: Sync, T: Send>(
    items: &[I],
    workers: usize,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(&I, T) -> Flow,
) -> Flow {
    let workers = workers.min(items.len());
    if workers <= 1 {
        return items.iter().map(|item| take(item, work(item))).find(|flow| *flow != Ok(true)).unwrap_or(Ok(true));
    }
    // Whichever worker is free takes the next item, since items differ much in size.
    let (orders, open) = mpsc::channel::<(&I, mpsc::SyncSender<T>)>();
    let open = Mutex::new(open);
    let next = || lock(&open).recv().ok();
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| std::iter::from_fn(next).try_for_each(|(item, result)| result.send(work(item)).ok()));
        }
        let mut ordered = items.iter().map(move |item| {
            let (result, coming) = mpsc::sync_channel(1);
            drop(orders.send((item, result)));
            (item, coming)
        });
        let mut coming: VecDeque<_> = ordered.by_ref().take(workers * AHEAD).collect();
        while let Some((item, result)) = coming.pop_front() {
            if !take(item, result.recv().expect("a worker ends early only by a panic"))? {
                return Ok(false);
            }
            coming.extend(ordered.next());
        }
        Ok(true)
    })
}

pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
