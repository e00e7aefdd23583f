//! Reads files as people save them: gzipped or not, in UTF-8 or UTF-16, with or without a byte order mark, with any
//! line ending, and as JSON Lines or a JSON array.

mod nesting;
mod reader;
mod records;
mod sniff;
mod utf16;

pub use reader::Input;
pub use records::{Record, Records};
pub use sniff::{first_keys, is_export};
