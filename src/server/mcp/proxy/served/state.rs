//! What the requests to a served proxy share.

use super::super::{
    tool_calls::{Awaited, ToolCalls},
    upstream::Upstream,
};
use crate::domain::digest::Digest;
use crate::server::client::Client;
use crate::storage::lock;
use hashlink::LruCache;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};
use tokio::sync::Semaphore;

/// Past this many sessions, the one that has been idle longest is told that it has ended.
const SESSIONS_MAX: usize = 50_000;
const PENDING_MAX: usize = 10_000;
const BODY_BYTES_AT_ONCE: usize = 256 << 20;
const CALLS_MAX: usize = 256;
const CALLS_PER_TOKEN_MAX: usize = 64;

pub struct Shared {
    pub gate: Client,
    pub session: Option<String>,
    pub tool_calls: ToolCalls,
    pub upstream: Upstream,
    /// The id of the token that opened each of the server's sessions, by the digest of the session's id.
    pub session_owners: Mutex<LruCache<Digest, String>>,
    /// By the digest of the token's id, the server's session and the request's id. A cancellation and a response on a
    /// resumed stream find their request here.
    pub pending: Mutex<LruCache<Digest, Arc<Pending>>>,
    /// One permit for each byte that the bodies of requests may still take.
    pub body_bytes: Arc<Semaphore>,
    /// How many tool calls each token has under way.
    calls: Arc<Mutex<HashMap<String, usize>>>,
}

#[derive(Default)]
pub struct Pending {
    /// It is set once the request is forwarded, and taken by its response.
    pub awaited: Mutex<Option<Awaited>>,
    pub is_cancelled: AtomicBool,
}

/// Counts as one tool call under way, until it is dropped.
pub struct CallPermit {
    calls: Arc<Mutex<HashMap<String, usize>>>,
    token_id: String,
}

impl Shared {
    pub fn new(gate: Client, session: Option<String>, tool_calls: ToolCalls, upstream: Upstream) -> Self {
        Self {
            gate,
            session,
            tool_calls,
            upstream,
            session_owners: Mutex::new(LruCache::new(SESSIONS_MAX)),
            pending: Mutex::new(LruCache::new(PENDING_MAX)),
            body_bytes: Arc::new(Semaphore::new(BODY_BYTES_AT_ONCE)),
            calls: Arc::default(),
        }
    }

    pub fn start_call(&self, token_id: &str) -> Option<CallPermit> {
        let mut calls = lock(&self.calls);
        if calls.values().sum::<usize>() >= CALLS_MAX || calls.get(token_id) >= Some(&CALLS_PER_TOKEN_MAX) {
            return None;
        }
        *calls.entry(token_id.to_owned()).or_default() += 1;
        Some(CallPermit { calls: self.calls.clone(), token_id: token_id.to_owned() })
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        lock(&self.calls).retain(|token_id, count| {
            *count -= usize::from(*token_id == self.token_id);
            *count > 0
        });
    }
}
