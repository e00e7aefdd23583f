//! Logs where the time of a slow write went. `PRECEDENT_LOG=precedent::storage::slow=debug` shows it.

use std::time::{Duration, Instant};

const SLOW: Duration = Duration::from_millis(20);

/// The steps of one write. They are logged when it is dropped, if the write was slow.
pub(crate) struct Steps {
    what: &'static str,
    step_began: Instant,
    ended: Vec<(&'static str, Duration)>,
}

impl Steps {
    pub fn new(what: &'static str) -> Self {
        Self { what, step_began: Instant::now(), ended: Vec::new() }
    }

    /// Ends the step that began when the one before it ended.
    pub fn end(&mut self, name: &'static str) {
        let now = Instant::now();
        self.ended.push((name, now - self.step_began));
        self.step_began = now;
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        let total: Duration = self.ended.iter().map(|(_, time)| *time).sum();
        if total >= SLOW {
            let steps: Vec<_> =
                self.ended.iter().map(|(name, time)| format!("{name} {} ms", time.as_millis())).collect();
            tracing::debug!("{} was slow: {}", self.what, steps.join(", "));
        }
    }
}
