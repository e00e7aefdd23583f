//! The policies of busy tenants, under which a small proposal is evaluated on the thread that received it.
//!
//! Handing a proposal to another thread and looking up its policy cost more than most evaluations do. An entry that
//! is out of date does no harm: the chainer evaluates a submission again if another policy is in force.

use crate::domain::{Tenant, digest::RequestKey, policy::Policy, proposal::Proposal};
use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// How long a policy is taken to be in force after it was looked up.
const KEPT_FOR: Duration = Duration::from_millis(20);
/// A policy is kept only after an evaluation under it took no longer than this.
const QUICK: Duration = Duration::from_millis(1);
/// These two sizes bound the time for which an evaluation can keep a thread from other requests.
const DOCUMENT_BYTES_MAX: usize = 16 << 10;
const PROPOSAL_BYTES_MAX: usize = 8 << 10;
const TENANTS_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct QuickPolicies {
    by_tenant: Mutex<HashMap<Tenant, Entry>>,
}

/// All that an evaluation needs from the log.
#[derive(Clone)]
pub(super) struct Entry {
    pub policy: Arc<Policy>,
    pub key: RequestKey,
    pub looked_up_at: Instant,
}

impl QuickPolicies {
    /// The policy for these proposals, if they may be evaluated at once.
    pub fn get(&self, proposals: &[Proposal]) -> Option<Entry> {
        let [Proposal(draft)] = proposals else { return None };
        if draft.memory_bytes() > PROPOSAL_BYTES_MAX {
            return None;
        }
        let by_tenant = lock(&self.by_tenant);
        by_tenant.get(&draft.tenant).filter(|entry| entry.looked_up_at.elapsed() < KEPT_FOR).cloned()
    }

    /// Keeps a policy that has just been used. It may block, to compile the policy's regexes.
    pub fn offer(&self, tenant: &Tenant, entry: &Entry) {
        let Entry { policy, looked_up_at, .. } = entry;
        let document_bytes: usize = policy.each_part().map(|part| part.document.len()).sum();
        if looked_up_at.elapsed() > QUICK || document_bytes > DOCUMENT_BYTES_MAX || policy.compile_regexes().is_err() {
            return;
        }
        let mut by_tenant = lock(&self.by_tenant);
        if by_tenant.len() == TENANTS_MAX {
            by_tenant.clear();
        }
        by_tenant.insert(tenant.clone(), entry.clone());
    }
}
