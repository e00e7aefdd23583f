//! Checks the JSON that agents and tools send, and puts it in stored form.

use crate::domain::{Result, json};

/// A message in stored form. A message may wrap a proposal, so it may nest deeper than a proposal may.
pub fn read_message(text: &str) -> Result<String> {
    json::compact_to_depth(text, 2 * json::DEPTH_MAX)
}

/// A tool's result in stored form. Some tools cut text inside a surrogate pair. The half that is left becomes U+FFFD.
pub fn read_result(text: &str) -> Result<String> {
    json::compact_mending(text, 2 * json::DEPTH_MAX)
}
