//! Replay decides recorded actions again under another policy, and reports what would change. It only reads.
//!
//! Each chain is replayed in two steps, which `run` drives:
//!
//! 1. `evaluate` takes batches of rows on every core. It judges and sums up the decisions that need no state.
//!    `reuse` spares it the decisions whose rules the candidate has not changed.
//! 2. `chain_replay` takes the remaining rows in the chain's order, and keeps the counters that limits and session
//!    rules read.
//!
//! Both steps compare a decision with its record in `judge`, and add the result to `sums`. At the end,
//! `report_builder` turns the sums into a [`Report`]. `shards` runs the first step on many machines.

mod assessment;
mod candidate;
mod chain_replay;
mod evaluate;
mod field_coverage;
mod groups;
mod idle;
mod judge;
mod line;
mod maps;
mod origins;
mod pending;
mod policy_loader;
mod policy_set;
mod preview;
mod reference;
mod report;
mod report_builder;
mod reuse;
mod run;
mod scan_query;
mod shadow;
pub mod shards;
mod sums;
mod tallied;
mod timeline;

pub use crate::compat::types::jobs_replay::*;
pub(crate) use assessment::Assessment;
pub use candidate::Candidate;
pub(crate) use candidate::{Against, Reference};
pub use line::{Line, Sink};
pub(crate) use preview::PolicyChange;
pub use report::{ApprovalLoad, Change, Example, Group, Report, RuleCount};
pub use run::Replay;
pub(crate) use shadow::Shadow;
pub(crate) use timeline::check_lines;
pub use timeline::session;
