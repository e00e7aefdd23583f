//! Answers those who watch a service: whether it is ready, and how far the stages are behind.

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

    pub fn metrics(&self) -> String {
        metrics::render(&self.log.status(self.reads_events))
    }
}
