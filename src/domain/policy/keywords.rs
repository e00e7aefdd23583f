//! A fast search for any of several words.

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, packed};

/// Words that are shorter than this in total get a DFA, which is the fastest automaton but also the largest.
const DFA_WORD_BYTES_LIMIT: usize = 1024;

/// Folded words, to be looked for in folded text.
pub(super) struct Keywords {
    automaton: AhoCorasick,
    /// A search with SIMD instructions, if the machine and the words allow one.
    simd: Option<packed::Searcher>,
    /// No word has a character that JSON escapes. A word that is not in some raw JSON is then in none of its strings.
    pub can_search_raw_json: bool,
}

impl Keywords {
    pub fn new(words: &[String]) -> Result<Self, BuildError> {
        let simd = packed::Searcher::new(words);
        let word_bytes: usize = words.iter().map(String::len).sum();
        let mut builder = AhoCorasick::builder();
        // The automaton's own prefilter stops at every rare letter, and in prose no letter is rare enough for that to
        // pay. It is turned off wherever the SIMD search can do its job.
        builder.prefilter(simd.is_none());
        if simd.is_some() && word_bytes < DFA_WORD_BYTES_LIMIT {
            builder.kind(Some(AhoCorasickKind::DFA));
        }
        let automaton = builder.build(words)?;
        let can_search_raw_json = !words.iter().any(|word| word.contains(is_escaped_in_json));
        Ok(Self { automaton, simd, can_search_raw_json })
    }

    /// Whether any of the words occurs in the text.
    pub fn occur_in(&self, text: &str) -> bool {
        match &self.simd {
            Some(simd) if text.len() >= simd.minimum_len() => simd.find(text).is_some(),
            _ => self.automaton.is_match(text),
        }
    }

    /// The index of the word at each occurrence in the text, including occurrences that overlap.
    pub fn occurrences(&self, text: &str) -> impl Iterator<Item = usize> {
        self.automaton.find_overlapping_iter(text).map(|found| found.pattern().as_usize())
    }
}

fn is_escaped_in_json(c: char) -> bool {
    c < ' ' || c == '"' || c == '\\'
}
