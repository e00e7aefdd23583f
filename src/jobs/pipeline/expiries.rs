//! Records that holds have expired, where no notifier does so along with its deliveries.

use crate::jobs::{Stores, decide::approvals::Approvals};
use crate::storage::Shutdown;
use std::time::{Duration, Instant};

const PAUSE_MIN: Duration = Duration::from_secs(15);
/// A round reads every tenant's open holds. The pause after it is this many times as long, so it never keeps a core busy.
const PAUSE_PER_ROUND: u32 = 50;

pub(crate) fn run(stores: &Stores, shutdown: &Shutdown) {
    let mut pause = PAUSE_MIN;
    loop {
        shutdown.pause(pause);
        if shutdown.requested() {
            return;
        }
        let started = Instant::now();
        let round = stores.trail().and_then(|trail| Approvals::new(stores).notice_expiries(&trail));
        pause = match round {
            Ok(_) => PAUSE_MIN.max(started.elapsed() * PAUSE_PER_ROUND),
            Err(error) => {
                tracing::warn!("expired holds are not recorded yet: {error}");
                PAUSE_MIN
            }
        };
    }
}
