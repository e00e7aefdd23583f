//! Ends the process if a loop that must keep turning has stopped, as when a call into a library never returns.

use super::{Shutdown, threads};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

/// The loop counts as stuck after this many checks with no turn. Checks are counted, rather than the time that has
/// passed, so that a process which was suspended does not count as stuck.
const IDLE_CHECKS_MAX: u32 = 120;
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// It watches until it is dropped.
pub(crate) struct Watchdog {
    idle_checks: Arc<AtomicU32>,
    dropped: Shutdown,
}

impl Watchdog {
    /// `what` names the loop in the message with which the process ends.
    pub fn start(what: String) -> Self {
        let watchdog = Self { idle_checks: Arc::default(), dropped: Shutdown::default() };
        let idle_checks = watchdog.idle_checks.clone();
        let dropped = watchdog.dropped.clone();
        threads::spawn("watchdog", move || {
            // The supervisor ends the process after a panic.
            assert!(!gets_stuck(&idle_checks, || dropped.pause(CHECK_EVERY)), "{what} is stuck");
        });
        watchdog
    }

    /// The loop calls this on each turn.
    pub fn feed(&self) {
        self.idle_checks.store(0, Ordering::Relaxed);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.dropped.request();
    }
}

/// Checks after each `pause`, until that gives false or the loop is stuck.
fn gets_stuck(idle_checks: &AtomicU32, mut pause: impl FnMut() -> bool) -> bool {
    while pause() {
        if idle_checks.fetch_add(1, Ordering::Relaxed) >= IDLE_CHECKS_MAX {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_has_stopped_turning_is_stuck() {
        for (turn_every, is_stuck) in [(IDLE_CHECKS_MAX, false), (IDLE_CHECKS_MAX + 2, true)] {
            let watchdog = Watchdog { idle_checks: Arc::default(), dropped: Shutdown::default() };
            let mut checks = 0;
            let pause = || {
                checks += 1;
                if checks % turn_every == 0 {
                    watchdog.feed();
                }
                checks < 10 * IDLE_CHECKS_MAX
            };
            assert_eq!(gets_stuck(&watchdog.idle_checks, pause), is_stuck);
        }
    }
}
