//! The flag that asks long-running jobs to stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

/// How often `pause` looks at the flag.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Asks jobs to stop. Clones share one flag.
#[derive(Clone, Default)]
pub struct Shutdown {
    is_requested: Arc<AtomicBool>,
}

impl Shutdown {
    pub fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }

    pub fn requested(&self) -> bool {
        self.is_requested.load(Ordering::Relaxed)
    }

    /// Sleeps for `length`, or until a shutdown is requested. Returns whether the job should carry on.
    pub fn pause(&self, length: Duration) -> bool {
        let end = Instant::now() + length;
        while !self.requested() && Instant::now() < end {
            let remaining = end.saturating_duration_since(Instant::now());
            thread::sleep(remaining.min(POLL_INTERVAL));
        }
        !self.requested()
    }
}
