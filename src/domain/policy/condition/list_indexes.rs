//! Indexes the long lists of operands that one action is tested against again and again.
//!
//! An index costs more to build than one pass over its list, and most actions need one pass or none. So a list is
//! indexed only once an action has done enough work on it. Indexes affect only speed, never a result.

use super::{
    file_path::is_plain,
    hosts,
    mentions::{self, WordSet},
    paths::FolderSet,
    source::Source,
    text_operators::TextTest,
};
use crate::domain::{
    policy::{
        field::{Reader, Value},
        glob_set::GlobSet,
        shell::PatternSet,
        truth::Truth,
    },
    text::fold,
};
use std::{collections::BTreeMap, ptr};

/// A list of at most this many operands is never indexed.
const SHORT_LIST_MAX: usize = 16;
/// How many passes over a list are made before it is indexed.
const PLAIN_PASSES_MAX: usize = 32;
/// A pass with a long text counts once more for each so many bytes.
const BYTES_PER_PASS: usize = 64;

/// The indexes for one run of one condition, which has the lifetime `'t`. There is at most one for each of its lists.
#[derive(Default)]
pub(super) struct ListIndexes<'t> {
    texts: ByList<TextIndex<'t>>,
    words: ByList<Option<WordSet<'t>>>,
}

/// Each list is known by its address, which stays the same while the condition is borrowed.
struct ByList<I>(BTreeMap<usize, ListUse<I>>);

struct ListUse<I> {
    passes: usize,
    index: Option<I>,
}

enum TextIndex<'t> {
    Glob(GlobSet<'t>),
    Host(GlobSet<'t>),
    Under {
        folders: FolderSet,
        /// The result for a path whose text does not tell.
        if_untold: Truth,
        /// Whether both engines read these folders alike. The set reads them as engine 1 does.
        is_plain: bool,
    },
    Runs(PatternSet<'t>),
    OnlyRuns(PatternSet<'t>),
}

impl<I> Default for ByList<I> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<I> ByList<I> {
    /// Counts a pass over `list` with so many bytes of text, and returns the list's index if it is time to use one.
    fn index<T>(&mut self, list: &[T], text_bytes: usize, build: impl FnOnce() -> I) -> Option<&I> {
        if list.len() <= SHORT_LIST_MAX {
            return None;
        }
        let list_use = self.0.entry(ptr::from_ref(list).addr()).or_insert(ListUse { passes: 0, index: None });
        list_use.passes += 1 + text_bytes / BYTES_PER_PASS;
        if list_use.passes <= PLAIN_PASSES_MAX {
            return None;
        }
        Some(list_use.index.get_or_insert_with(build))
    }
}

impl<'t> ListIndexes<'t> {
    /// Gives the result of `test.on`.
    #[inline]
    pub fn test_text(&mut self, test: &'t TextTest, text: &str, reader: &Reader) -> Truth {
        let bytes = text.len();
        let index = match test {
            TextTest::Glob(globs) => self.texts.index(globs, bytes, || TextIndex::Glob(GlobSet::of(globs))),
            TextTest::Host(globs) => self.texts.index(globs, bytes, || TextIndex::Host(GlobSet::of(globs))),
            TextTest::Under(folders, cwd_field) => self.texts.index(folders, bytes, || {
                let cwd = reader.read(cwd_field);
                let if_untold = Source::of(cwd_field).truth_of_unusable(&cwd, reader);
                let is_plain = cwd.as_text().into_iter().chain(folders.iter().map(String::as_str)).all(is_plain);
                TextIndex::Under { folders: FolderSet::of(folders, cwd.as_text()), if_untold, is_plain }
            }),
            TextTest::Runs(patterns) => self.texts.index(patterns, bytes, || TextIndex::Runs(PatternSet::of(patterns))),
            TextTest::OnlyRuns(patterns) => {
                self.texts.index(patterns, bytes, || TextIndex::OnlyRuns(PatternSet::of(patterns)))
            }
            // `contains` is one search already, and a policy has few regexes.
            TextTest::Contains(_) | TextTest::Regex(_) => None,
        };
        match index {
            Some(index) => index.on(test, text, reader),
            None => test.on(text, reader),
        }
    }

    /// Whether `at_least` of the folded `words` occur in the leaves of a value.
    pub fn test_mentions(&mut self, words: &'t [String], at_least: usize, leaves: &[Value], source: Source) -> Truth {
        let bytes = leaves.iter().filter_map(Value::digits).map(|text| text.len() + 1).sum();
        let word_set = self.words.index(words, bytes, || WordSet::of(words)).and_then(Option::as_ref);
        mentions::test(words, word_set, at_least, leaves, source)
    }
}

impl TextIndex<'_> {
    fn on(&self, test: &TextTest, text: &str, reader: &Reader) -> Truth {
        match self {
            Self::Glob(globs) => globs.matches_folded(&fold(text)).into(),
            Self::Host(globs) => match hosts::host_of(text) {
                Some(host) => globs.matches_folded(&fold(&host)).into(),
                None => Truth::UNDETERMINED,
            },
            Self::Under { folders, if_untold, .. } if reader.is_first_engine() => {
                folders.holds(text).map_or(*if_untold, Truth::from)
            }
            Self::Under { folders, is_plain: true, .. }
                if is_plain(text)
                    && let Some(holds) = folders.holds(text) =>
            {
                holds.into()
            }
            Self::Under { .. } => test.on(text, reader),
            Self::Runs(patterns) | Self::OnlyRuns(patterns) if !reader.is_first_engine() => {
                test.on_script(&Value::Text(text.into()), reader, |name| patterns.of_program(name))
            }
            Self::Runs(patterns) => patterns.are_run_by(&reader.shell(text)).into(),
            Self::OnlyRuns(patterns) => patterns.are_all_that_is_run_by(&reader.shell(text)).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        event::Event,
        policy::{
            condition::text_operators::{TextOperator, TextTestBuilder},
            field::FieldTable,
            samples::Rng,
            score::Score,
        },
    };

    fn joined(rng: &mut Rng, starts: &[&str], parts: &[&str]) -> String {
        let start = starts[rng.usize(0..starts.len())].to_owned();
        (0..rng.usize(1..6)).fold(start, |text, _| text + parts[rng.usize(0..parts.len())])
    }

    /// An operand of the operator, or a text to test with it.
    fn sample(rng: &mut Rng, operator: TextOperator, is_operand: bool) -> String {
        let path_parts = ["/a", "/b", "/C", "/d", "/e", "/..", "/."];
        match operator {
            TextOperator::Under if is_operand && rng.usize(0..20) > 0 => {
                joined(rng, &["/a/b", "/d/e"], &path_parts[..5])
            }
            TextOperator::Under => joined(rng, &["", "/a/b", "~", "c:", "D:", "x", "file:"], &path_parts),
            TextOperator::Runs | TextOperator::OnlyRuns if is_operand => {
                joined(rng, &["git", "/bin/git", "rm", "ls"], &[" a", " b", " c", " -rf", " --x"])
            }
            TextOperator::Runs | TextOperator::OnlyRuns => {
                let parts = [" a", " b", " c", " -f -r", " --x=1", " $v", " *", "; rm", "; ls", " > f"];
                joined(rng, &["git", "/bin/git", "g*", "$p", "V=1 ls", "cat"], &parts)
            }
            _ if is_operand => joined(rng, &["a", "b", "*.a", "?"], &["a", "b", ".c", "É", "d*", "?"]),
            _ => joined(rng, &["a", "B", "https://x.a", "a b"], &["a", "b", ".c", "é", "d"]),
        }
    }

    #[test]
    fn an_indexed_list_gives_what_the_plain_loop_gives() {
        use TextOperator::{Glob, Host, OnlyRuns, Runs, Under};
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let operator = [Glob, Host, Under, Runs, OnlyRuns][seed as usize % 5];
            let operands: Vec<_> = (0..=SHORT_LIST_MAX).map(|_| sample(&mut rng, operator, true)).collect();
            let operands: Vec<_> = operands.iter().map(String::as_str).collect();
            let test = TextTestBuilder::default().build(operator, &operands, &mut FieldTable::default()).unwrap();
            let contexts = ["{}", r#"{"cwd":"/a/b"}"#, r#"{"cwd":"c:/a"}"#, r#"{"cwd":"~"}"#, r#"{"cwd":5}"#];
            let context = Some(contexts[rng.usize(0..contexts.len())].to_owned());
            let event = Event { context, ..Event::default() };
            let reader = Reader::new(&event, Score::exactly(0), rng.bool()).under_engine(1 + seed as i64 / 5 % 2);
            let mut indexes = ListIndexes::default();
            for _ in 0..3 * PLAIN_PASSES_MAX {
                let text = sample(&mut rng, operator, false);
                assert_eq!(indexes.test_text(&test, &text, &reader), test.on(&text, &reader), "seed {seed}: {text}");
            }
            assert!(indexes.texts.0.values().any(|list_use| list_use.index.is_some()), "seed {seed}");
        }
    }
}
