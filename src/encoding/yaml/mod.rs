//! Converts between YAML 1.2 and a policy's `Node` tree.

mod plain_scalar;
mod read;
mod write;

pub use read::{BYTES_MAX, parse};
pub use write::{flow, scalar, write};
