//! One trail for every reader: the events in the archive, followed by the log's tail that is not archived yet.

mod chains;
mod events;
mod evidence;
pub mod parallel;
mod query;
mod scan;

pub use chains::Trail;
pub(crate) use evidence::{EvidenceChecker, tampered};
pub use parallel::Flow;
pub use query::Query;
