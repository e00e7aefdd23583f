//! Moving records in and out: history from files and other tools, exports and bundles.

pub mod export;
pub mod extract;
pub mod import;
pub mod ingest;
#[cfg(feature = "cli")]
pub(crate) mod trial;
