//! JSON that keeps the digits of its numbers.
//!
//! `compact` checks text once, where it enters the program, and gives its *stored form*: no whitespace, and strings
//! escaped as in RFC 8785. `Json` then reads that form in place, without building a tree.

mod compact;
mod escape;
mod mend;
mod value;
mod write;

pub use compact::{DEPTH_MAX, compact, compact_to_depth};
pub(crate) use mend::compact_mending;
pub use value::{Json, Shape};
pub(crate) use write::compare_keys;
pub use write::{quoted, write_list, write_object, write_text};
