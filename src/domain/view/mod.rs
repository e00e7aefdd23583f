//! Typed access to an event.
//!
//! `Event` is the stored row, in which most fields are optional and `detail` is free-form. Nothing outside this folder
//! names a key of `detail`.

mod details;
mod kinds;
mod notes;

pub(crate) use details::Details;
pub use kinds::*;
pub(crate) use notes::Note;
