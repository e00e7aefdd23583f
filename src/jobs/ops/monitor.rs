//! Gives a service's readiness and its metrics, which include how far each stage is behind.

use crate::domain::{Error, Result};
use crate::jobs::Stores;
use crate::storage::{Shutdown, log::EventLog, metrics, threads};
use std::sync::Arc;

pub struct Monitor {
    log: Arc<dyn EventLog>,
    shutdown: Shutdown,
    /// Whether this process's account is meant to read the audit topic.
    reads_events: bool,
}

impl Monitor {
    /// Starts whatever the log needs in order to be watched.
    pub fn start(stores: &Arc<Stores>, shutdown: &Shutdown, reads_events: bool) -> Self {
        stores.event_log.start_monitoring();
        Self { log: stores.event_log.clone(), shutdown: shutdown.clone(), reads_events }
    }

    /// Fails if work should not be sent here now.
    pub fn check_ready(&self) -> Result<()> {
        threads::check_alive()?;
        if self.shutdown.requested() {
            return Err(Error::failed("this process is stopping"));
        }
        self.log.check_ready()
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let readings = self.log.status(self.reads_events);
        metrics::render(&readings)
    }
}
