//! Keeps compiled policies, so that each document is compiled once.

use crate::domain::{
    Error, Result,
    digest::Digest,
    policy::{Policy, baseline},
};
use crate::storage::{lock, log::StateStore, trail::Trail};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

/// The cache is emptied when it holds this many policies.
const POLICIES_MAX: usize = 4096;
/// How many shared documents are recognised by their address.
const RECENT_MAX: usize = 64;

/// The policies that were compiled last.
#[derive(Default)]
pub struct PolicyCache {
    by_hash: Mutex<HashMap<String, Arc<Policy>>>,
    /// The newest comes first.
    recent: Mutex<Vec<SharedDocument>>,
}

struct SharedDocument {
    /// Holding the document keeps its address from being given to another.
    document: Arc<str>,
    policy: Arc<Policy>,
}

impl PolicyCache {
    /// The policy that a document compiles to.
    pub fn of(&self, document: &str) -> Result<Arc<Policy>> {
        let policy = self.deferring_regexes(document)?;
        policy.compile_regexes()?;
        Ok(policy)
    }

    fn deferring_regexes(&self, document: &str) -> Result<Arc<Policy>> {
        let hash = Digest::of(document).to_string();
        if let Some(policy) = self.find_by_hash(&hash) {
            return Ok(policy);
        }
        // Compiling can be slow, so no lock is held meanwhile.
        let policy = Arc::new(Policy::from_document_deferring_regexes(document)?);
        self.keep(&policy);
        Ok(policy)
    }

    fn keep(&self, policy: &Arc<Policy>) {
        let mut by_hash = lock(&self.by_hash);
        if by_hash.len() == POLICIES_MAX {
            by_hash.clear();
        }
        by_hash.insert(policy.hash.clone(), policy.clone());
    }

    /// A tenant's policy joined with the baseline. With no baseline it is the tenant's policy itself.
    pub(crate) fn under(&self, own: Arc<Policy>, baseline: Option<&Arc<Policy>>) -> Arc<Policy> {
        let Some(baseline) = baseline else { return own };
        if let Some(joined) = self.find_by_hash(&baseline::name_of(&own.hash, Some(&baseline.hash))) {
            return joined;
        }
        let joined = Arc::new(Policy::joined(&own, baseline));
        self.keep(&joined);
        joined
    }

    /// The policy with this name, which is one hash or that of a joined policy. `load` gives a hash's document.
    pub(crate) fn named(&self, name: &str, mut load: impl FnMut(&str) -> Result<String>) -> Result<Arc<Policy>> {
        if let Some(policy) = self.find_by_hash(name) {
            return Ok(policy);
        }
        let (own_hash, baseline_hash) = baseline::split_name(name);
        let mut part = |hash: &str| match self.find_by_hash(hash) {
            Some(policy) => Ok(policy),
            None => self.deferring_regexes(&load(hash)?),
        };
        let own = part(own_hash)?;
        let baseline = baseline_hash.map(part).transpose()?;
        Ok(self.under(own, baseline.as_ref()))
    }

    /// As `named`, for a version that a trail has recorded, with its regexes compiled.
    pub(crate) fn recorded(&self, trail: &Trail, name: &str) -> Result<Arc<Policy>> {
        let policy = self.named(name, |hash| trail.policy(hash))?;
        policy.compile_regexes()?;
        Ok(policy)
    }

    /// As `of`, but a document that was asked for lately is recognised by its address, and is not hashed again.
    pub fn of_shared(&self, document: Arc<str>) -> Result<Arc<Policy>> {
        let policy = self.shared_deferring_regexes(document)?;
        policy.compile_regexes()?;
        Ok(policy)
    }

    /// As `of_shared`, for a stored document. Each regex is compiled when it is first needed.
    pub(crate) fn shared_deferring_regexes(&self, document: Arc<str>) -> Result<Arc<Policy>> {
        if let Some(policy) = self.find_by_address(&document) {
            return Ok(policy);
        }
        let policy = self.deferring_regexes(&document)?;
        let mut recent = lock(&self.recent);
        recent.truncate(RECENT_MAX - 1);
        recent.insert(0, SharedDocument { document, policy: policy.clone() });
        Ok(policy)
    }

    /// The policy with this hash. Its document is read from the state store, unless it is compiled already. Each
    /// regex is compiled when it is first needed.
    pub fn stored(&self, state_store: &mut dyn StateStore, hash: &str) -> Result<Arc<Policy>> {
        self.named(hash, |hash| {
            let document = state_store.document(hash)?;
            document.ok_or_else(|| Error::damaged(format!("the log has lost the policy {hash}; apply it again")))
        })
    }

    fn find_by_hash(&self, hash: &str) -> Option<Arc<Policy>> {
        lock(&self.by_hash).get(hash).cloned()
    }

    fn find_by_address(&self, document: &Arc<str>) -> Option<Arc<Policy>> {
        let recent = lock(&self.recent);
        let known = recent.iter().find(|known| Arc::ptr_eq(&known.document, document))?;
        Some(known.policy.clone())
    }
}
