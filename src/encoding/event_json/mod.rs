//! Events as JSON: the line that is exported, and the canonical form that is hashed.

mod read;
mod write;

pub use read::{parse, parse_stored};
pub(crate) use write::canonical_forms_writer;
pub(crate) use write::{Embedded, embedded};
pub use write::{canonical_writer, line, raw, write_canonical, write_cell};
