//! Limits the requests that are under way.
//!
//! Each class of request has a limiter of its own, so that readers cannot crowd out the gate. Each limiter has a
//! reserve, so that one caller's flood cannot crowd out the other callers.

use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MIB: usize = 1 << 20;

/// The reserve comes on top of a limiter's capacity, and is that capacity divided by this.
const RESERVE_DIVISOR: usize = 4;

/// A caller with this many requests under way gets none of the reserve.
const RESERVE_REQUESTS_PER_CALLER: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum RequestClass {
    /// Requests that record an event.
    Gate,
    /// Stops, which must get through the very flood that they are to end.
    Control,
    Reading,
    /// Long polls for an approval.
    Waiting,
    /// Live streams of events.
    Streaming,
    /// Sign-ins to the console, which anyone can begin.
    SigningIn,
}

impl RequestClass {
    pub fn body_bytes_max(self) -> usize {
        match self {
            // The largest proposal fits, with what a release puts around it.
            Self::Gate => 17 * MIB,
            _ => 4 * MIB,
        }
    }
}

pub(super) struct Limiters {
    gate: ConcurrencyLimiter,
    control: ConcurrencyLimiter,
    reading: ConcurrencyLimiter,
    waiting: ConcurrencyLimiter,
    streaming: ConcurrencyLimiter,
    signing_in: ConcurrencyLimiter,
}

impl Limiters {
    pub fn new() -> Self {
        Self {
            gate: ConcurrencyLimiter::new(Capacity { requests: 512, body_bytes: 96 * MIB }),
            control: ConcurrencyLimiter::new(Capacity { requests: 16, body_bytes: 16 * MIB }),
            reading: ConcurrencyLimiter::new(Capacity { requests: 64, body_bytes: 32 * MIB }),
            waiting: ConcurrencyLimiter::new(Capacity { requests: 256, body_bytes: 8 * MIB }),
            signing_in: ConcurrencyLimiter::new(Capacity { requests: 16, body_bytes: 0 }),
            streaming: ConcurrencyLimiter::new(Capacity { requests: 64, body_bytes: 8 * MIB }),
        }
    }

    pub fn of(&self, class: RequestClass) -> &ConcurrencyLimiter {
        match class {
            RequestClass::Gate => &self.gate,
            RequestClass::Control => &self.control,
            RequestClass::SigningIn => &self.signing_in,
            RequestClass::Reading => &self.reading,
            RequestClass::Waiting => &self.waiting,
            RequestClass::Streaming => &self.streaming,
        }
    }
}

/// How many requests may be under way at once, and how many bytes their bodies may add up to.
#[derive(Clone, Copy)]
struct Capacity {
    requests: usize,
    body_bytes: usize,
}

struct Pool {
    requests: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

struct PoolPermit {
    _request: OwnedSemaphorePermit,
    body_bytes: OwnedSemaphorePermit,
}

impl Pool {
    fn new(capacity: Capacity) -> Self {
        Self {
            requests: Arc::new(Semaphore::new(capacity.requests)),
            body_bytes: Arc::new(Semaphore::new(capacity.body_bytes)),
        }
    }

    fn try_acquire(&self, body_bytes: u32) -> Option<PoolPermit> {
        let request = self.requests.clone().try_acquire_owned().ok()?;
        let body_bytes = self.body_bytes.clone().try_acquire_many_owned(body_bytes).ok()?;
        Some(PoolPermit { _request: request, body_bytes })
    }
}

/// How many requests each caller has under way.
type Callers = Arc<Mutex<HashMap<String, usize>>>;

pub(super) struct ConcurrencyLimiter {
    main: Pool,
    reserve: Pool,
    callers: Callers,
}

/// One request's share of a limiter, until it is dropped.
pub(super) struct Permit {
    pool_permit: PoolPermit,
    callers: Callers,
    caller: String,
}

impl ConcurrencyLimiter {
    fn new(capacity: Capacity) -> Self {
        let reserve = Capacity {
            requests: capacity.requests / RESERVE_DIVISOR,
            body_bytes: capacity.body_bytes / RESERVE_DIVISOR,
        };
        Self { main: Pool::new(capacity), reserve: Pool::new(reserve), callers: Callers::default() }
    }

    /// Gives `None`, without waiting, if there is no room for the request.
    pub fn try_acquire(&self, caller: &str, body_bytes: u32) -> Option<Permit> {
        let mut callers = lock(&self.callers);
        let under_way = callers.get(caller).copied().unwrap_or(0);
        let pool_permit = match self.main.try_acquire(body_bytes) {
            Some(permit) => permit,
            None if under_way < RESERVE_REQUESTS_PER_CALLER => self.reserve.try_acquire(body_bytes)?,
            None => return None,
        };
        *callers.entry(caller.to_owned()).or_default() += 1;
        Some(Permit { pool_permit, callers: self.callers.clone(), caller: caller.to_owned() })
    }
}

impl Permit {
    /// Gives back bytes that the body did not need.
    pub fn release_bytes(&mut self, bytes: usize) {
        let unneeded = self.pool_permit.body_bytes.split(bytes);
        drop(unneeded);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut callers = lock(&self.callers);
        match callers.get_mut(&self.caller) {
            Some(under_way) if *under_way > 1 => *under_way -= 1,
            _ => {
                callers.remove(&self.caller);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_others() {
        let limiter = ConcurrencyLimiter::new(Capacity { requests: 64, body_bytes: 4 * MIB });
        let flood: Vec<_> = std::iter::from_fn(|| limiter.try_acquire("flood", 10)).collect();
        let other: Vec<_> = std::iter::from_fn(|| limiter.try_acquire("other", 10)).collect();
        assert_eq!(flood.len(), 64);
        assert_eq!(other.len(), RESERVE_REQUESTS_PER_CALLER);
        drop(flood);
        drop(other);
        assert!(lock(&limiter.callers).is_empty());
        assert!(limiter.try_acquire("flood", 4 * MIB as u32).is_some());
    }
}
