//! Reading the trail: finding, listing, following and explaining events.

pub mod approvals;
pub mod audit;
pub mod backfill;
pub mod explain;
pub mod follow;
pub(crate) mod hold_stats;
#[cfg(feature = "server")]
pub(crate) mod inbox;
pub(crate) mod origins;
pub mod receipts;
pub mod selection;
