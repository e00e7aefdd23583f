//! The rules of the product as pure functions: no clock, no randomness, no I/O.

pub mod approval;
pub(crate) mod clock;
pub(crate) mod coding_tools;
pub mod decimal;
pub mod decision;
pub mod digest;
mod error;
pub mod event;
pub(crate) mod index;
pub mod json;
mod macros;
pub mod merkle;
pub mod message;
pub(crate) mod panics;
pub mod policy;
pub mod proposal;
mod seq_ranges;
pub(crate) mod stop;
pub mod submission;
pub(crate) mod tally;
mod tenant;
pub mod text;
pub mod time;
pub(crate) mod trace;
pub mod view;

pub(crate) use error::Damage;
pub use error::{Context, Error, ErrorKind, Result};
pub(crate) use macros::{named_enum, serde_as_text};
pub use tenant::Tenant;
