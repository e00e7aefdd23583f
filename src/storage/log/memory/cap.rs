//! The cap on the memory of one partition's state. docs/operations.md says what callers see at the cap.
//!
//! Nothing that a decision may still depend on is dropped to make room. A proposal is put off instead, so it is neither
//! allowed nor recorded, and replay need not know of the cap.

use super::tenant_store::MemoryTenantStore;
use crate::domain::{policy::Policy, time::MINUTE};
use crate::storage::log::RETRY_MILLIS;

pub(crate) const STATE_BYTES_DEFAULT: usize = 4 << 30;

/// The memory of a tenant, a remembered answer and a hold, with the room that their containers leave unused on average.
const TENANT_BYTES: usize = 2048;
const ANSWER_BYTES: usize = 200;
const HOLD_BYTES: usize = 600;

/// State expires by its tenant's clock, and only a decision moves that clock. So a tenant that has no room still gets
/// one decision in this span, and what has expired is dropped as often.
pub(super) const TRICKLE_EVERY: i64 = MINUTE;

pub(super) struct Cap {
    pub bytes_max: usize,
    /// What the state held when it was last measured.
    pub bytes_used: usize,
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
    pub fn is_near(&self) -> bool {
        self.bytes_used >= self.bytes_max / 4 * 3
    }
}

impl MemoryTenantStore {
    pub(super) fn estimated_bytes(&self) -> usize {
        TENANT_BYTES
            + self.answers.len() * ANSWER_BYTES
            + (self.holds.len() + self.stops.len()) * HOLD_BYTES
            + self.counters.estimated_bytes()
    }

    /// Drops what has expired by the tenant's clock. Ids are kept only for the part of the retry horizon that is a time.
    pub(super) fn drop_expired(&mut self, policy: &Policy) {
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
