//! Text with gaps: a word or a path of a shell line, of which some parts are known only when the line runs.
//!
//! A gap is one of the characters below. Unicode reserves them for a program's own use, and a line that holds one
//! itself is not analysed.

use super::{glob::Glob, truth::Tri};
use crate::domain::text::fold;

/// Stands for any text, such as a command's output.
pub(super) const ANY: char = '\u{fdd0}';
/// Stands for what a wildcard matches: a part of one file's name, but not its leading dot.
pub(super) const NAME: char = '\u{fdd1}';
/// Stands for a whole number.
pub(super) const NUMBER: char = '\u{fdd2}';
/// Stands for the home folder, until the action's context is read.
pub(super) const HOME: char = '\u{fdd3}';
/// Stands for the folder in which the line starts, until the action's context is read.
pub(super) const START: char = '\u{fdd4}';

/// A longer text with gaps is taken to be anything, since comparing it takes time in proportion to both sides.
const COMPARED_BYTES_MAX: usize = 4096;

pub(super) fn is_gap(c: char) -> bool {
    (ANY..=START).contains(&c)
}

pub(super) fn has_gap(text: &str) -> bool {
    !text.is_ascii() && text.contains(is_gap)
}

/// The text before the first gap.
pub(super) fn known_start(text: &str) -> &str {
    text.split(is_gap).next().unwrap_or_default()
}

/// Whether the text is `wanted`. The result is undetermined if that depends on its gaps.
pub(super) fn equals(text: &str, wanted: &str) -> Tri {
    if !has_gap(text) {
        return Tri::from(text == wanted);
    }
    let wanted: Vec<Step> = wanted.chars().map(Step::Char).collect();
    if may_meet(text, &wanted) { Tri::Undetermined } else { Tri::False }
}

/// Whether the text matches the glob, however its gaps are filled. The result is undetermined if that depends on them.
pub(super) fn matches(text: &str, glob: &Glob) -> Tri {
    let text = fold(text);
    let pattern = glob.to_string();
    // Only a `*` can take a gap, which may be of any length.
    let takes_gap_for_one_character = pattern.contains('?') && has_gap(&text);
    if !takes_gap_for_one_character && glob.matches_folded(&text) {
        return Tri::True;
    }
    let steps: Vec<Step> = pattern.chars().map(Step::of_glob).collect();
    if may_meet(&text, &steps) { Tri::Undetermined } else { Tri::False }
}

/// One step of a pattern.
#[derive(Clone, Copy)]
enum Step {
    Char(char),
    One(Class),
    /// Any number of characters of a class.
    Many(Class),
    /// The first character that a wildcard matches at the start of a name. If the wildcard may match nothing, this and
    /// the `Many` after it can be skipped together.
    Initial {
        may_be_empty: bool,
    },
}

#[derive(Clone, Copy)]
enum Class {
    Anything,
    InName,
    InNumber,
}

impl Step {
    fn of_glob(c: char) -> Self {
        match c {
            '*' => Self::Many(Class::Anything),
            '?' => Self::One(Class::Anything),
            _ => Self::Char(c),
        }
    }

    fn takes(self, c: char) -> bool {
        match self {
            Self::Char(own) => own == c,
            Self::One(class) | Self::Many(class) => match class {
                Class::Anything => true,
                Class::InName => c != '/',
                Class::InNumber => c == '-' || c.is_ascii_digit(),
            },
            Self::Initial { .. } => c != '/' && c != '.',
        }
    }

    /// Whether some character passes both steps. Every class takes a digit.
    fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::Char(c), step) | (step, Self::Char(c)) => step.takes(c),
            _ => true,
        }
    }

    /// How many steps can be passed from here without a character.
    fn skip(self) -> Option<usize> {
        match self {
            Self::Many(_) => Some(1),
            Self::Initial { may_be_empty: true } => Some(2),
            _ => None,
        }
    }

    /// How many steps a character passes.
    fn advance(self) -> usize {
        usize::from(!matches!(self, Self::Many(_)))
    }
}

fn steps_of(text: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut previous = '/';
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            NAME if previous == '/' => {
                steps.push(Step::Initial { may_be_empty: chars.peek() != Some(&'.') });
                steps.push(Step::Many(Class::InName));
            }
            NAME => steps.push(Step::Many(Class::InName)),
            NUMBER => steps.extend([Step::One(Class::InNumber), Step::Many(Class::InNumber)]),
            ANY => steps.push(Step::Many(Class::Anything)),
            HOME | START => steps.extend([Step::Char('/'), Step::Many(Class::Anything)]),
            _ => steps.push(Step::Char(c)),
        }
        previous = c;
    }
    steps
}

/// Whether some filling of the text's gaps passes the `other` steps.
fn may_meet(text: &str, other: &[Step]) -> bool {
    if text.len() > COMPARED_BYTES_MAX {
        return true;
    }
    let own = steps_of(text);
    // `reached[i][j]` says that one text can lead through the first `i` own steps and the first `j` of the others.
    let mut reached = vec![vec![false; other.len() + 1]; own.len() + 1];
    reached[0][0] = true;
    for i in 0..=own.len() {
        for j in 0..=other.len() {
            if !reached[i][j] {
                continue;
            }
            if let Some(skipped) = own.get(i).and_then(|step| step.skip()) {
                reached[i + skipped][j] = true;
            }
            if let Some(skipped) = other.get(j).and_then(|step| step.skip()) {
                reached[i][j + skipped] = true;
            }
            if let Some((left, right)) = own.get(i).zip(other.get(j))
                && left.overlaps(*right)
            {
                reached[i + left.advance()][j + right.advance()] = true;
            }
        }
    }
    reached[own.len()][other.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_decided_only_if_every_filling_agrees() {
        for (text, glob, want) in [
            ("A/.env", "*/.env", Tri::True),
            ("A.txt", "*.pem", Tri::False),
            ("A", "*.pem", Tri::Undetermined),
            ("/a/N", "*/.env", Tri::False),
            ("/a/N.env", "*/.env", Tri::False),
            ("/a/Nenv", "/a/env", Tri::Undetermined),
            ("/a/.eN", "*/.env", Tri::Undetermined),
            ("/a/N", "/a/b/c", Tri::False),
            ("/a/A", "/a/?", Tri::Undetermined),
            ("/a/#", "/a/key", Tri::False),
        ] {
            let with_gaps = text.replace('A', "\u{fdd0}").replace('N', "\u{fdd1}").replace('#', "\u{fdd2}");
            assert_eq!(matches(&with_gaps, &Glob::new(glob)), want, "{text} against {glob}");
        }
    }
}
