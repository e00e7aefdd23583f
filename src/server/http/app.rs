//! The state that all requests share.

use super::{limiter::Limiters, replay_jobs::ReplayJobs, watcher::Watcher};
use crate::jobs::{
    Stores,
    decide::batcher::Batcher,
    ops::{monitor::Monitor, tokens::Tokens},
};
use crate::server::mcp;
use crate::storage::Shutdown;
use std::sync::Arc;
use tokio::sync::Semaphore;

const SCANS_AT_ONCE: usize = 4;

pub(super) struct App {
    pub stores: Arc<Stores>,
    pub tokens: Tokens,
    pub batcher: Batcher,
    pub monitor: Arc<Monitor>,
    pub watcher: Watcher,
    pub replays: ReplayJobs,
    pub mcp: mcp::HttpService,
    pub shutdown: Shutdown,
    pub limiters: Limiters,
    /// A request waits for one of these permits before it scans the trail, so that scans leave cores for the gate.
    pub scan_permits: Semaphore,
}

impl App {
    pub fn start(stores: &Arc<Stores>, shutdown: &Shutdown) -> Self {
        let may_read_events = true;
        Self {
            stores: stores.clone(),
            tokens: Tokens::of(&stores.settings.data),
            batcher: Batcher::start(stores),
            monitor: Arc::new(Monitor::start(stores, shutdown, may_read_events)),
            watcher: Watcher::start(stores, shutdown),
            replays: ReplayJobs::default(),
            mcp: mcp::http_service(stores),
            shutdown: shutdown.clone(),
            limiters: Limiters::new(),
            scan_permits: Semaphore::new(SCANS_AT_ONCE),
        }
    }
}
