//! Instants and spans of time, in milliseconds.

mod instant;
mod parse;
mod span;

pub use instant::Time;
pub use parse::zone;
pub use span::{DAY, HOUR, MINUTE, SECOND, Span};
