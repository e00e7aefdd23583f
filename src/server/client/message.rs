//! Checks the JSON that agents and tools send, and puts it in stored form.

use crate::domain::{Result, json};
use regex::{Captures, Regex};
use std::sync::LazyLock;

/// Matches an escaped backslash, a whole surrogate pair, or half a pair. The first two are matched only so that no part
/// of them is mistaken for the third.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2}")
        .expect("the pattern is fixed")
});

const REPLACEMENT_CHARACTER: &str = r"\ufffd";

/// A message in stored form. A message may wrap a proposal, so it may nest deeper than a proposal may.
pub fn read_message(text: &str) -> Result<String> {
    json::compact_to_depth(text, 2 * json::DEPTH_MAX)
}

/// A tool's result in stored form. Some tools cut text inside a surrogate pair. The half that is left becomes U+FFFD.
pub fn read_result(text: &str) -> Result<String> {
    if let Ok(stored) = read_message(text) {
        return Ok(stored);
    }
    let mended = ESCAPE.replace_all(text, replace_half_pair);
    read_message(&mended)
}

fn replace_half_pair(found: &Captures) -> String {
    let escape = &found[0];
    let is_half_pair = escape.len() == r"\ud800".len();
    if is_half_pair { REPLACEMENT_CHARACTER.to_owned() } else { escape.to_owned() }
}
