//! The only code that talks to a broker, a database, an object store or the file system.

pub mod archive;
#[cfg(any(feature = "cloud", feature = "kafka"))]
pub(crate) mod aws;
pub(crate) mod clock;
pub mod files;
pub mod foreign;
pub mod input;
pub mod keys;
pub mod log;
pub mod metrics;
#[cfg(any(feature = "kafka", feature = "server"))]
#[cfg_attr(not(all(feature = "kafka", feature = "server")), allow(dead_code))]
pub(crate) mod pool;
#[cfg(feature = "server")]
pub mod post;
mod process;
pub(crate) mod progress;
mod shutdown;
pub(crate) mod slow;
pub mod sort;
pub(crate) mod temporary;
pub(crate) mod threads;
pub mod trail;
#[cfg(feature = "kafka")]
pub(crate) mod watchdog;
#[cfg(any(feature = "kafka", feature = "server"))]
pub(crate) mod web;

pub use crate::compat::types::storage::*;
pub use process::{lock, now, runtime};
pub use shutdown::Shutdown;
