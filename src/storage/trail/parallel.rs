//! Works on items on every core, and takes the results in order.

use crate::domain::Result;
use std::sync::mpsc;

/// Whether to go on.
pub type Flow = Result<bool>;

/// How many results a worker may have waiting.
const AHEAD: usize = 2;

/// Stops early if `take` gives false or fails, and gives what it gave.
pub fn in_order<I: Sync, T: Send>(
    items: &[I],
    workers: usize,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(&I, T) -> Flow,
) -> Flow {
    let workers = workers.min(items.len());
    std::thread::scope(|scope| {
        let spawn = |worker: usize| {
            let ((sender, receiver), work) = (mpsc::sync_channel(AHEAD), &work);
            scope.spawn(move || {
                items.iter().skip(worker).step_by(workers).try_for_each(|item| sender.send(work(item)).ok())
            });
            receiver
        };
        let results: Vec<_> = (0..if workers > 1 { workers } else { 0 }).map(spawn).collect();
        for (index, item) in items.iter().enumerate() {
            let result = match results.get(index % workers) {
                Some(results) => results.recv().expect("a worker ends early only by a panic"),
                None => work(item),
            };
            if !take(item, result)? {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
