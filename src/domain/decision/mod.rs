//! Deciding: `evaluate` reads the action, `settle` adds the time and the tenant's state.

mod counters;
mod evaluate;
mod settle;
mod verdict;

pub use crate::compat::types::domain_decision::*;
pub use crate::domain::policy::truth::{Cause, Tri, Truth};
pub use counters::{CounterStore, Increment, MemoryCounterStore, Sum, Without};
pub use evaluate::{Count, Finding, Hit, Probe, Score, evaluate, evaluate_planned};
pub use settle::{Alternatives, count, count_recorded, recorded_shares, resolve, settle};
pub use verdict::{DEFAULT_EXPIRY, Route, Terms, Verdict, routing};

/// The version of the semantics. It rises whenever a policy could decide an action differently than before.
pub const ENGINE: i64 = 1;

super::named_enum! {
    /// From loose to strict.
    Outcome, "outcome" { Allow = "allow", Warn = "warn", RequireApproval = "require_approval", Block = "block" }
}

impl Outcome {
    pub fn goes_ahead(self, enforced: bool) -> bool {
        self <= Self::Warn || !enforced
    }
}
