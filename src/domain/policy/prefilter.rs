//! Cheap checks that let evaluation skip a rule which cannot fire. They affect only speed, never a result.

use super::{
    condition::{Comparison, Scope, Test, TextTest, WHEN, compiler::ContainsWords},
    field::{Reader, Value},
    keywords::Keywords,
};
use crate::domain::{
    event::Column,
    json::{Json, Shape},
};
use std::sync::OnceLock;

/// One test that a rule's `when` requires, in a form that is quick to fail.
pub(super) enum Prefilter {
    /// A `contains` on a field of `args`.
    Contains(ContainsPrefilter),
    /// A `gte` on `risk.score`.
    MinimumScore(u32),
}

/// Searches the raw JSON of `args`, which is cheaper than finding the field and unescaping its text.
pub(super) struct ContainsPrefilter {
    /// The path of the field inside `args`.
    path: Vec<String>,
    words: Vec<String>,
    /// The search is built on first use, because a command that decides one action needs few of them. The inner value
    /// is `None` if the words cannot be looked for in raw JSON.
    search: Box<OnceLock<Option<Keywords>>>,
}

impl Prefilter {
    /// The prefilter for the first suitable test in the scope's `when`, if there is one.
    pub fn of(scope: &Scope, contains_words: &ContainsWords) -> Option<Self> {
        let (_, when) = scope.parts.iter().find(|(part, _)| *part == WHEN)?;
        Self::of_test(when, contains_words)
    }

    fn of_test(test: &Test, contains_words: &ContainsWords) -> Option<Self> {
        match test {
            Test::All(tests) => tests.iter().find_map(|test| Self::of_test(test, contains_words)),
            Test::Field(field, inner, written) => match inner.as_ref() {
                Test::Text(TextTest::Contains(_)) if field.column == Some(Column::Args) => {
                    let words = contains_words.get(written)?.clone();
                    Some(Self::Contains(ContainsPrefilter { path: field.path.clone(), words, search: Box::default() }))
                }
                Test::Compare(Comparison::AtLeast, minimum) if field.is_risk_score() => {
                    minimum.parse().ok().map(Self::MinimumScore)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns true only if the full test would be false for this action.
    pub fn rejects(&self, reader: &Reader) -> bool {
        match self {
            Self::Contains(contains) => contains.rejects(reader),
            Self::MinimumScore(minimum) => reader.score.doubt.is_none() && reader.score.least < *minimum,
        }
    }
}

impl ContainsPrefilter {
    #[inline]
    fn rejects(&self, reader: &Reader) -> bool {
        // If any of `args` is withheld, the raw JSON does not show what the field held.
        let Value::Other(args) = reader.input(Column::Args) else { return false };
        let Some((key, parent_keys)) = self.path.split_last() else { return false };
        let Some(search) = self.search.get_or_init(|| self.build_search()) else { return false };
        if search.occur_in(reader.folded_args()) {
            return false;
        }
        // `contains` is false for a missing value, but undetermined for a value that is not text.
        matches!(shape_at(args, parent_keys, key), None | Some(Shape::Text | Shape::Null))
    }

    fn build_search(&self) -> Option<Keywords> {
        Keywords::new(&self.words).ok().filter(|search| search.can_search_raw_json)
    }
}

fn shape_at(args: Json, parent_keys: &[String], key: &str) -> Option<Shape> {
    let mut parent = args;
    for parent_key in parent_keys {
        parent = parent.get(parent_key)?;
        // The path may go on inside this text, where escapes can hide a word from the search.
        if parent.shape() == Shape::Text {
            return Some(Shape::Object);
        }
    }
    parent.shape_of(key)
}
