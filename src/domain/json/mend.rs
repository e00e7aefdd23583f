//! Reads JSON whose text some tool has cut inside a surrogate pair.

use super::compact::compact_to_depth;
use crate::domain::Result;
use regex::{Captures, Regex};
use std::sync::LazyLock;

/// Matches an escaped backslash, a whole surrogate pair, or half a pair. The first two are matched only so that no part
/// of them is mistaken for the third.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2}")
        .expect("the pattern is fixed")
});

const REPLACEMENT_CHARACTER: &str = r"\ufffd";

/// As `compact_to_depth`, but half a surrogate pair becomes U+FFFD.
pub(crate) fn compact_mending(text: &str, depth_max: usize) -> Result<String> {
    compact_to_depth(text, depth_max)
        .or_else(|_| compact_to_depth(&ESCAPE.replace_all(text, replace_half_pair), depth_max))
}

fn replace_half_pair(found: &Captures) -> String {
    let escape = &found[0];
    let is_half_pair = escape.len() == r"\ud800".len();
    if is_half_pair { REPLACEMENT_CHARACTER.to_owned() } else { escape.to_owned() }
}
