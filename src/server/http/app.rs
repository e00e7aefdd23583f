//! The state that all requests share.

use super::{limiter::Limiters, replay_jobs::ReplayJobs, watcher::Watcher};
use crate::jobs::{
    Stores,
    decide::{batcher::Batcher, fair_pool::FairPool},
    ops::{monitor::Monitor, token_registry::TokenRegistry},
    query::inbox::Inbox,
};
use crate::server::{mcp, oidc::Provider};
use crate::storage::Shutdown;
use std::sync::Arc;

/// How many callers can have a thread to themselves in each pool.
const CALLERS_AT_ONCE: usize = 8;
/// The threads that the callers share in each pool. They are few, so that this work leaves cores for the gate.
const SHARED_SCANS: usize = 3;
const SHARED_COMPILATIONS: usize = 1;
const SHARED_TRIALS: usize = 1;

pub(super) struct App {
    pub stores: Arc<Stores>,
    pub tokens: Arc<TokenRegistry>,
    pub provider: Option<Arc<Provider>>,
    pub batcher: Batcher,
    pub monitor: Arc<Monitor>,
    pub watcher: Watcher,
    pub replays: ReplayJobs,
    pub inbox: Inbox,
    pub mcp: mcp::HttpService,
    pub shutdown: Shutdown,
    pub limiters: Limiters,
    /// The threads that read the trail.
    pub scans: FairPool,
    /// The threads that compile a policy which a request brings.
    pub compilations: FairPool,
    /// The threads that replay events under such a policy while the request waits.
    pub trials: FairPool,
}

impl App {
    pub fn start(stores: &Arc<Stores>, provider: Option<Arc<Provider>>, shutdown: &Shutdown) -> Self {
        let may_read_events = true;
        Self {
            stores: stores.clone(),
            tokens: TokenRegistry::following(stores, shutdown),
            provider,
            batcher: Batcher::start(stores),
            monitor: Arc::new(Monitor::start(stores, shutdown, may_read_events)),
            watcher: Watcher::start(stores, shutdown),
            replays: ReplayJobs::default(),
            inbox: Inbox::default(),
            mcp: mcp::http_service(stores),
            shutdown: shutdown.clone(),
            limiters: Limiters::new(),
            scans: FairPool::new(CALLERS_AT_ONCE, SHARED_SCANS),
            compilations: FairPool::new(CALLERS_AT_ONCE, SHARED_COMPILATIONS),
            trials: FairPool::new(CALLERS_AT_ONCE, SHARED_TRIALS),
        }
    }
}
