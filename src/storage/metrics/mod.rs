//! This process's metrics. docs/operations.md says what each one means.
//!
//! A label holds only a name or a number, and never any of a proposal's inputs.

mod answers;
mod holds;
mod record;
mod registry;
mod scrape;

pub use answers::{Answered, Asked};
pub(crate) use holds::hold_changed;
pub use record::{Halted, archived, restarted, served, started, throttled};
pub(crate) use record::{StateMemory, shadow_changed, shadowed};
pub use scrape::{CONTENT_TYPE, Readings, render};
