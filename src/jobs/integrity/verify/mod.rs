//! Verification: recomputes each chain's hashes and Merkle roots, and names the chain's first fault.
//!
//! [`trail()`] verifies the archive and the log. [`file()`] verifies an export or a bundle.

mod anchors;
mod export_reader;
mod file;
mod findings;
mod manifest;
mod range;
mod trail;
mod verifier;

pub use anchors::Anchors;
pub(crate) use export_reader::read_export;
pub(crate) use file::examine_file;
pub use file::file;
pub use findings::{Break, ChainState, Verification};
pub(crate) use findings::{BundleRange, Findings};
pub use trail::trail;
pub(crate) use trail::{Extent, examine_trail};
