//! Decides an action under a compiled policy, in two steps.
//!
//! 1. [`evaluate`] tests everything that needs no state, and gives a [`Finding`].
//! 2. [`settle`] adds the time and the tenant's counters, gives a [`Verdict`], and counts the action.
//!
//! Live traffic and replay run the same functions. This module imports `policy`, and `policy` never imports this one.

mod alternatives;
mod counters;
mod counting;
mod evaluate;
mod finding;
mod memory_counters;
pub(crate) mod origins;
mod settle;
mod verdict;
mod without;

pub use crate::compat::types::domain_decision::*;
// A policy is written in terms of these types, so `policy` defines them. Other modules import them from here.
pub use crate::domain::policy::{
    engine::ENGINE,
    outcome::Outcome,
    route::Route,
    rule::DEFAULT_EXPIRY,
    score::Score,
    tracker::Increment,
    truth::{Cause, Tri, Truth},
};
pub use alternatives::Alternatives;
pub(crate) use counters::SumNumbers;
pub use counters::{CounterStore, Sum};
pub(crate) use counting::observe_recorded;
pub use counting::{count, count_recorded, recorded_shares};
pub use evaluate::{evaluate, evaluate_planned};
pub(crate) use evaluate::{evaluate_as, readers};
pub use finding::{Count, Finding, Hit, Probe};
pub use memory_counters::MemoryCounterStore;
pub use settle::{resolve, settle};
pub use verdict::{Terms, Verdict, routing};
pub use without::Without;
