//! The checkpoints and the keys that the person who verifies already trusts.

use crate::domain::{Result, Tenant};
use crate::encoding::checkpoint::{Checkpoint, PublicKey};
use std::collections::BTreeSet;

/// What a chain is checked against, besides its own hashes.
#[derive(Default)]
pub struct Anchors {
    pub checkpoints: Vec<Checkpoint>,
    /// The keys whose signatures are trusted.
    pub keys: Vec<PublicKey>,
}

impl Anchors {
    /// Checks each checkpoint's signature, and returns the tenants whose chains must therefore exist.
    pub(super) fn checked_tenants(&self) -> Result<BTreeSet<Tenant>> {
        let mut tenants = BTreeSet::new();
        for checkpoint in &self.checkpoints {
            checkpoint.check(&self.keys)?;
            tenants.insert(checkpoint.tenant.clone());
        }
        Ok(tenants)
    }
}
