//! The `mentions` operator, which looks for whole words.

use super::source::Source;
use crate::domain::{
    policy::{
        field::Value,
        truth::{Cause, Truth},
    },
    text::fold,
};

/// Whether `at_least` of the folded `words` occur in the leaves of a value. Each leaf is either text or masked.
pub(super) fn test(words: &[String], at_least: usize, leaves: &[Value], source: Source) -> Truth {
    let texts: Vec<_> = leaves.iter().filter_map(Value::digits).map(fold).collect();
    let is_mentioned = |word: &str| texts.iter().any(|text| has_whole_word(text, word));
    let mentioned = words.iter().filter(|word| is_mentioned(word)).count();
    if mentioned >= at_least {
        Truth::TRUE
    } else if texts.len() == leaves.len() {
        Truth::FALSE
    } else {
        // The remaining words may be in a masked leaf.
        source.unknown(Cause::Masked)
    }
}

fn has_whole_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        let before = &text[..start];
        let after = &text[start + word.len()..];
        !before.ends_with(is_word_char) && !after.starts_with(is_word_char)
    })
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
