//! The cap on the memory of one partition's state. docs/operations.md says what callers see at the cap.
//!
//! Nothing that a decision may still depend on is dropped to make room. A proposal is put off instead, so it is neither
//! allowed nor recorded, and replay need not know of the cap.

use super::{store::MemoryStateStore, tenant_store::MemoryTenantStore};
use crate::domain::{
    Tenant,
    policy::Policy,
    time::{MINUTE, Time},
};
use crate::storage::log::RETRY_MILLIS;

pub(crate) const STATE_BYTES_DEFAULT: usize = 4 << 30;

/// The memory of a tenant, a remembered answer and a hold, with the room that their containers leave unused on average.
const TENANT_BYTES: usize = 2048;
const ANSWER_BYTES: usize = 200;
const HOLD_BYTES: usize = 600;

/// State expires by its tenant's clock, and only a decision moves that clock. So a tenant that has no room still gets
/// one decision in this span, and what has expired is dropped as often.
const TRICKLE_EVERY: i64 = MINUTE;

pub(super) struct Cap {
    bytes_max: usize,
    /// What the state held when it was last measured.
    bytes_used: usize,
}

impl Default for Cap {
    fn default() -> Self {
        Self { bytes_max: STATE_BYTES_DEFAULT, bytes_used: 0 }
    }
}

impl Cap {
    pub fn is_reached(&self) -> bool {
        self.bytes_used >= self.bytes_max
    }

    /// The last quarter is kept for the tenants that hold less than the average.
    fn is_near(&self) -> bool {
        self.bytes_used >= self.bytes_max / 4 * 3
    }
}

impl MemoryStateStore {
    pub(crate) fn set_bytes_max(&mut self, bytes_max: usize) {
        self.cap.bytes_max = bytes_max;
    }

    /// Estimates the state's memory. The cap goes by this figure until the next call.
    pub(crate) fn measure(&mut self) -> usize {
        let tenant_bytes: usize = self.tenant_stores.values().map(MemoryTenantStore::estimated_bytes).sum();
        let document_bytes: usize = self.documents.values().map(String::len).sum();
        self.cap.bytes_used = tenant_bytes + document_bytes;
        self.cap.bytes_used
    }

    /// The figure that `measure` last gave, less what was dropped since to make room.
    pub(crate) fn bytes_used(&self) -> usize {
        self.cap.bytes_used
    }

    /// Whether the tenant may add a decision of the time `at` to its state.
    pub(super) fn make_room_under_cap(&mut self, tenant: &Tenant, policy: &Policy, at: Time) -> bool {
        if !self.cap.is_near() {
            return true;
        }
        let tenant_count = self.tenant_stores.len();
        let Some(tenant_store) = self.tenant_stores.get_mut(tenant) else { return true };
        let bytes_before = tenant_store.estimated_bytes();
        tenant_store.drop_expired(policy);
        let bytes = tenant_store.estimated_bytes();
        self.cap.bytes_used = self.cap.bytes_used.saturating_sub(bytes_before - bytes);

        let is_small = bytes * tenant_count < self.cap.bytes_used;
        let has_room = !self.cap.is_near() || (is_small && !self.cap.is_reached());
        has_room || at >= tenant_store.head.clock.plus(TRICKLE_EVERY)
    }
}

impl MemoryTenantStore {
    pub(super) fn estimated_bytes(&self) -> usize {
        TENANT_BYTES
            + self.answers.len() * ANSWER_BYTES
            + self.holds.len() * HOLD_BYTES
            + self.counters.estimated_bytes()
    }

    /// Drops what has expired by the tenant's clock. Ids are kept only for the part of the retry horizon that is a time.
    fn drop_expired(&mut self, policy: &Policy) {
        let clock = self.head.clock;
        if clock < self.expired_at.plus(TRICKLE_EVERY) {
            return;
        }
        self.expired_at = clock;
        for tracker in &policy.trackers {
            self.counters.drop_expired(tracker, clock);
        }
        self.drop_lapsed_holds();
        self.answers.forget_before(clock.minus(RETRY_MILLIS));
    }
}
