//! Deciding a proposal, and what follows from it: approvals, releases and receipts.

pub mod approvals;
pub mod batcher;
pub mod gate;
pub mod receipts;
pub(crate) mod release;
