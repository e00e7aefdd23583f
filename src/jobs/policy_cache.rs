//! Compiled policies, kept by hash.

use crate::domain::{Error, Result, digest::Digest, policy::Policy};
use crate::storage::{lock, log::StateStore};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

/// The policies that were compiled last, so that each is compiled once.
#[derive(Default)]
pub struct PolicyCache {
    by_hash: Mutex<HashMap<String, Arc<Policy>>>,
    recent: Mutex<Vec<(Arc<str>, Arc<Policy>)>>,
}

const KEPT_MAX: usize = 4096;

impl PolicyCache {
    pub fn of(&self, document: &str) -> Result<Arc<Policy>> {
        let hash = Digest::of(document).to_string();
        if let Some(policy) = lock(&self.by_hash).get(&hash) {
            return Ok(policy.clone());
        }
        let (policy, mut kept) = (Arc::new(Policy::from_document(document)?), lock(&self.by_hash));
        if kept.len() == KEPT_MAX {
            kept.clear();
        }
        kept.insert(hash, policy.clone());
        Ok(policy)
    }

    /// `of`, without hashing a document that was asked for lately.
    pub fn of_shared(&self, document: Arc<str>) -> Result<Arc<Policy>> {
        if let Some((_, policy)) = lock(&self.recent).iter().find(|(known, _)| Arc::ptr_eq(known, &document)) {
            return Ok(policy.clone());
        }
        let (policy, mut recent) = (self.of(&document)?, lock(&self.recent));
        recent.truncate(63);
        recent.insert(0, (document, policy.clone()));
        Ok(policy)
    }

    pub fn stored(&self, state_store: &mut dyn StateStore, hash: &str) -> Result<Arc<Policy>> {
        if let Some(policy) = lock(&self.by_hash).get(hash) {
            return Ok(policy.clone());
        }
        self.of(&state_store
            .document(hash)?
            .ok_or_else(|| Error::damaged(format!("the log has lost the policy {hash}; apply it again")))?)
    }
}
