//! This process's metrics. docs/operations.md says what each one means.
//!
//! A label holds only a name or a number, and never any of a proposal's inputs.

mod answers;
mod record;
mod registry;
mod scrape;

pub use answers::{Answered, Asked};
pub(crate) use record::StateMemory;
pub use record::{Halted, archived, restarted, served, started, throttled};
pub use scrape::{CONTENT_TYPE, Readings, render};
