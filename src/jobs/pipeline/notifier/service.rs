//! The notifier as a service: it decides when the next round is due.

use super::destinations::{Notifier, route_of};
use crate::domain::{Result, decision::Route};
use crate::jobs::{Stores, query::follow::Follower};
use crate::storage::{Shutdown, threads};
use std::time::{Duration, Instant};

/// The bounds of the pause after a round with failures. It doubles with each such round.
const BACKOFF_MIN: Duration = Duration::from_millis(500);
const BACKOFF_MAX: Duration = Duration::from_secs(60);
/// While nothing is urgent there are this many rounds in a digest's period, within the bounds below.
const ROUNDS_PER_DIGEST: u64 = 4;
const ROUND_INTERVAL_MIN: Duration = Duration::from_millis(200);
const ROUND_INTERVAL_MAX: Duration = Duration::from_secs(15);

impl Notifier {
    /// Delivers until asked to stop, backing off while a destination fails.
    pub fn run(&self, stores: &Stores, shutdown: &Shutdown) {
        threads::keep_running("the notifier", shutdown, || self.run_until_failure(stores, shutdown));
    }

    fn run_until_failure(&self, stores: &Stores, shutdown: &Shutdown) -> Result<()> {
        // The follower only wakes the loop early. What is sent is found from the cursors, so no event is missed.
        let mut follower = Follower::start(stores)?;
        let mut next_round = Instant::now();
        let mut backoff = Duration::ZERO;
        while !shutdown.requested() {
            let is_urgent = follower.poll()?.iter().any(|event| route_of(event) == Some(Route::Immediate));
            if !is_urgent && Instant::now() < next_round {
                continue;
            }
            let flush_digests = false;
            let round = self.deliver(stores, flush_digests)?;
            for failure in &round.failures {
                tracing::warn!("will try again: {failure}");
            }
            if round.failures.is_empty() {
                backoff = Duration::ZERO;
                next_round = Instant::now() + self.round_interval();
            } else {
                backoff = (2 * backoff).clamp(BACKOFF_MIN, BACKOFF_MAX);
                next_round = Instant::now() + backoff;
            }
        }
        Ok(())
    }

    fn round_interval(&self) -> Duration {
        let digest_millis = self.digest_every.0 as u64;
        Duration::from_millis(digest_millis / ROUNDS_PER_DIGEST).clamp(ROUND_INTERVAL_MIN, ROUND_INTERVAL_MAX)
    }
}
