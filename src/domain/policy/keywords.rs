//! Searches for several words at once, and uses that to pass over rules that cannot fire.

use super::{
    condition::{Comparison, Scope, Test, TextTest},
    field::{Reader, Value},
};
use crate::domain::{
    event::Column,
    json::{Json, Shape},
};
use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, packed};
use std::{collections::BTreeMap, sync::OnceLock};

/// Folded words, to be looked for in folded text.
pub(crate) struct Keywords {
    pub automaton: AhoCorasick,
    /// A search with vector instructions, where the machine and the words allow one.
    vector: Option<packed::Searcher>,
    /// No word holds a character that JSON escapes, so a miss in the raw text is a miss.
    pub are_plain: bool,
}

impl Keywords {
    pub fn new(words: &[String]) -> Result<Self, BuildError> {
        let vector = packed::Searcher::new(words);
        // The automaton's own shortcut stops at every rare letter, and in prose no letter is rare enough.
        let kind =
            (vector.is_some() && words.iter().map(String::len).sum::<usize>() < 1024).then_some(AhoCorasickKind::DFA);
        let automaton = AhoCorasick::builder().prefilter(vector.is_none()).kind(kind).build(words)?;
        Ok(Self {
            automaton,
            vector,
            are_plain: !words.iter().any(|word| word.contains(|c| c < ' ' || c == '"' || c == '\\')),
        })
    }

    pub fn occur_in(&self, text: &str) -> bool {
        match self.vector.as_ref().filter(|vector| text.len() >= vector.minimum_len()) {
            Some(vector) => vector.find(text).is_some(),
            None => self.automaton.is_match(text),
        }
    }
}

/// A test without which a rule cannot fire, in a form that is quick to fail.
pub(crate) enum Screen {
    /// A `contains` at a path in `args`, tried on the raw JSON. The finder is built on first use, since a command
    /// that decides one action needs few.
    Words { path: Vec<String>, words: Vec<String>, finder: Box<OnceLock<Option<Keywords>>> },
    /// The least `risk.score`.
    Score(u32),
}

impl Screen {
    /// `words` holds those of each `contains`, by the test as it is written.
    pub fn of(scope: &Scope, words: &BTreeMap<String, Vec<String>>) -> Option<Self> {
        scope.parts.iter().filter(|(part, _)| *part == "when").find_map(|(_, test)| Self::within(test, words))
    }

    fn within(test: &Test, words: &BTreeMap<String, Vec<String>>) -> Option<Self> {
        match test {
            Test::All(tests) => tests.iter().find_map(|test| Self::within(test, words)),
            Test::Field(field, test, written) => match (field.column, &**test) {
                (Some(Column::Args), Test::Text(TextTest::Contains(_))) => Some(Self::Words {
                    path: field.path.clone(),
                    words: words.get(written)?.clone(),
                    finder: Box::default(),
                }),
                (None, Test::Compare(Comparison::AtLeast, least)) => least.parse().ok().map(Self::Score),
                _ => None,
            },
            _ => None,
        }
    }

    /// True only if the whole test would be false. A value that is no text leaves `contains` undetermined.
    pub fn rules_out(&self, reader: &Reader) -> bool {
        let (path, words, finder) = match self {
            Self::Score(least) => return reader.score.doubt.is_none() && reader.score.least < *least,
            Self::Words { path, words, finder } => (path, words, finder),
        };
        let (Value::Other(args), Some((last, parents))) = (reader.input(Column::Args), path.split_last()) else {
            return false;
        };
        let shape = || parents.iter().try_fold(args, |json: Json, key| json.get(key))?.shape_of(last);
        let finder = finder.get_or_init(|| Keywords::new(words).ok().filter(|finder| finder.are_plain));
        finder.as_ref().is_some_and(|finder| !finder.occur_in(reader.folded_args()))
            && matches!(shape(), None | Some(Shape::Text | Shape::Null))
    }
}
