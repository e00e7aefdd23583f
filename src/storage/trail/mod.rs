//! One trail for every reader: the events in the archive, followed by the log's tail that is not archived yet.

mod chains;
mod events;
mod evidence;
mod outline;
pub mod parallel;
mod query;
mod scan;
mod tiles;

pub use chains::Trail;
pub(crate) use evidence::{EvidenceChecker, tampered};
pub use parallel::Flow;
pub use query::Query;
pub(crate) use tiles::Subtrees;
pub(crate) use {
    parallel::{Sharers, cores},
    scan::{Deferral, MapTallies},
};
