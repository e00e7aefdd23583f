//! Bounds the requests under way. Each kind of work has room of its own, so that readers cannot crowd out the gate,
//! and a reserve, so that one caller's flood cannot crowd out the others.

use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A caller with this many requests under way gets none of the reserve.
const MODEST_MAX: usize = 8;

type Callers = Arc<Mutex<HashMap<String, usize>>>;

pub(super) struct ConcurrencyLimiter {
    /// Requests and bytes of body: for all, then the reserve.
    spaces: [[Arc<Semaphore>; 2]; 2],
    callers: Callers,
}

pub(super) struct Permit {
    permits: [OwnedSemaphorePermit; 2],
    callers: Callers,
    caller: String,
}

impl ConcurrencyLimiter {
    /// The reserve is a quarter more.
    pub fn new((requests, mebibytes): (usize, usize)) -> Self {
        let space =
            |part: usize| [requests / part, (mebibytes << 20) / part].map(|size| Arc::new(Semaphore::new(size)));
        Self { spaces: [space(1), space(4)], callers: Callers::default() }
    }

    pub fn enter(&self, caller: &str, body_bytes: u32) -> Option<Permit> {
        let mut callers = lock(&self.callers);
        let open = if callers.get(caller).is_none_or(|count| *count < MODEST_MAX) { 2 } else { 1 };
        let permits = self.spaces[..open].iter().find_map(|[requests, bytes]| {
            Some([requests.clone().try_acquire_owned().ok()?, bytes.clone().try_acquire_many_owned(body_bytes).ok()?])
        })?;
        *callers.entry(caller.to_owned()).or_default() += 1;
        Some(Permit { permits, callers: self.callers.clone(), caller: caller.to_owned() })
    }
}

impl Permit {
    /// Gives back bytes that the body did not need.
    pub fn spare(&mut self, bytes: usize) {
        drop(self.permits[1].split(bytes));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut callers = lock(&self.callers);
        match callers.get_mut(&self.caller) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(callers.remove(&self.caller)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_others() {
        let limiter = ConcurrencyLimiter::new((64, 4));
        let flood: Vec<_> = std::iter::from_fn(|| limiter.enter("flood", 10)).collect();
        let other: Vec<_> = std::iter::from_fn(|| limiter.enter("other", 10)).collect();
        assert_eq!((flood.len(), other.len()), (64, MODEST_MAX));
        drop((flood, other));
        assert!(lock(&limiter.callers).is_empty() && limiter.enter("flood", 4 << 20).is_some());
    }
}
