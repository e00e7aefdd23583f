//! The work that does I/O: read, call the domain, write, commit. The CLI, REST and MCP all call it.
//!
//! A proposal enters at `decide::gate::Gate`, and gets its outcome in `pipeline/chainer/decide.rs`.
//!
//! The groups import each other in one order, which docs/ARCHITECTURE.md gives and tests/tidy.rs keeps.

pub mod decide;
pub mod demo;
pub mod integrity;
pub mod ops;
pub mod pipeline;
pub mod policies;
mod policy_cache;
pub mod query;
pub mod replay;
pub mod startup;
mod stores;
#[cfg(feature = "server")]
pub(crate) mod suggest;
pub mod transfer;

pub use crate::compat::jobs::*;
pub use crate::storage::progress::Progress;
pub use policy_cache::PolicyCache;
pub use stores::{Backend, Settings, Stores};
