//! What programs written against release 0.1 still call by its old name or path. Nothing else in the crate uses it.
//! docs/library.md lists the new names.

pub mod jobs;
mod methods;
pub mod types;
mod workspace;
