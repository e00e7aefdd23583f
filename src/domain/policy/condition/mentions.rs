//! The `mentions` operator, which looks for whole words.

use super::source::Source;
use crate::domain::{
    policy::{
        field::Value,
        glob_set::search_for,
        truth::{Cause, Truth},
    },
    text::fold,
};
use aho_corasick::AhoCorasick;
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

/// Looks for many words in one pass over a text.
pub(super) struct WordSet<'a> {
    words: &'a [String],
    search: AhoCorasick,
}

impl<'a> WordSet<'a> {
    /// Returns `None` if the words cannot be looked for together.
    pub fn of(words: &'a [String]) -> Option<Self> {
        // The search would find an empty word in the middle of a character.
        if words.iter().any(String::is_empty) {
            return None;
        }
        Some(Self { words, search: search_for(words)? })
    }

    /// How many of the words are in the texts.
    fn count_in(&self, texts: &[Cow<str>]) -> usize {
        let mut mentioned = BTreeSet::new();
        for text in texts {
            let mut last_ends = BTreeMap::new();
            for found in self.search.find_overlapping_iter(&**text) {
                let index = found.pattern().as_usize();
                // `has_whole_word` does not see an occurrence that overlaps the one before it.
                let last_end = last_ends.entry(index).or_insert(0);
                if found.start() < *last_end {
                    continue;
                }
                *last_end = found.end();
                if stands_alone(text, found.start(), &self.words[index]) {
                    mentioned.insert(index);
                }
            }
        }
        mentioned.len()
    }
}

/// Whether `at_least` of the folded `words` occur in the leaves of a value. Each leaf is either text or masked.
/// `word_set` is that of `words`, if one has been built.
pub(super) fn test(
    words: &[String],
    word_set: Option<&WordSet>,
    at_least: usize,
    leaves: &[Value],
    source: Source,
) -> Truth {
    let texts: Vec<_> = leaves.iter().filter_map(Value::digits).map(fold).collect();
    let is_mentioned = |word: &str| texts.iter().any(|text| has_whole_word(text, word));
    let mentioned = match word_set {
        Some(word_set) => word_set.count_in(&texts),
        None => words.iter().filter(|word| is_mentioned(word)).count(),
    };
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
    text.match_indices(word).any(|(start, _)| stands_alone(text, start, word))
}

/// Whether the occurrence of `word` at `start` is no part of a longer word.
fn stands_alone(text: &str, start: usize, word: &str) -> bool {
    let before = &text[..start];
    let after = &text[start + word.len()..];
    !before.ends_with(is_word_char) && !after.starts_with(is_word_char)
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::samples::Rng;

    #[test]
    fn a_word_set_counts_what_the_plain_loop_counts() {
        for seed in 0..1000 {
            let mut rng = Rng::with_seed(seed);
            let mut text = |chars_max| -> String {
                (0..rng.usize(1..chars_max)).map(|_| ['a', 'a', 'é', ' ', ' '][rng.usize(0..5)]).collect()
            };
            let words = Vec::from_iter((0..8).map(|_| text(5)).collect::<BTreeSet<_>>());
            let texts = [Cow::from(text(20)), Cow::from(text(20))];
            let wanted = words.iter().filter(|word| texts.iter().any(|text| has_whole_word(text, word))).count();
            assert_eq!(WordSet::of(&words).unwrap().count_in(&texts), wanted, "seed {seed}");
        }
    }
}
