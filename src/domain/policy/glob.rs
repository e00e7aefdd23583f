//! Globs, in which `*` is any run of characters and `?` is one character. They ignore case, and match the whole text.

use super::regexes::DeferredRegex;
use crate::domain::text::fold;
use std::{fmt, sync::Arc};

#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    /// The folded pattern, split at each `*`. There is always at least one part.
    parts: Vec<String>,
    /// The regex that this glob stands in for. `TextTest` is public, so it can gain no variant for a deferred regex,
    /// and a glob is its one operand that can carry something private. Only `Test::on_present` reads it.
    deferred_regex: Option<Arc<DeferredRegex>>,
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self { parts: fold(pattern).split('*').map(str::to_owned).collect(), deferred_regex: None }
    }

    pub(super) fn standing_in_for(regex: Arc<DeferredRegex>) -> Self {
        Self { deferred_regex: Some(regex), ..Self::new("*") }
    }

    pub(super) fn deferred_regex(&self) -> Option<&DeferredRegex> {
        self.deferred_regex.as_deref()
    }

    /// The one folded text that matches, if the glob has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [only] if !only.contains('?') => Some(only),
            _ => None,
        }
    }

    /// The runs of plain characters between the wildcards. A folded text that matches holds each of them.
    pub(super) fn fragments(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|part| part.split('?')).filter(|fragment| !fragment.is_empty())
    }

    /// Whether the glob is nothing but `*`, and so matches every text.
    pub fn is_any(&self) -> bool {
        self.parts.len() > 1 && self.parts.iter().all(String::is_empty)
    }

    /// Whether this glob matches every text that `other` matches. A true result is certain, but a false one is not.
    pub fn covers(&self, other: &Glob) -> bool {
        if self == other {
            return true;
        }
        // The other pattern is matched as text. A `?` would then match its `*`, which stands for more than a character.
        let has_question_mark = self.parts.iter().any(|part| part.contains('?'));
        !has_question_mark && self.matches_folded(&other.parts.join("*"))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matches_folded(&fold(text))
    }

    /// Like [`Glob::matches`], for text whose case is already folded.
    pub fn matches_folded(&self, text: &str) -> bool {
        let Some(mut rest) = strip_part(text, &self.parts[0]) else { return false };
        let [_first, middle @ .., last] = self.parts.as_slice() else {
            // A glob with no `*` has only one part, which must be the whole text.
            return rest.is_empty();
        };
        // Matching each part as early as possible leaves the most text for the later parts, so nothing is retried.
        for part in middle {
            let Some(after_part) = skip_past_part(rest, part) else { return false };
            rest = after_part;
        }
        ends_with_part(rest, last)
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.parts.join("*"))
    }
}

/// The text after `part`, if the text starts with it.
fn strip_part<'a>(text: &'a str, part: &str) -> Option<&'a str> {
    let mut chars = text.chars();
    for wanted in part.chars() {
        if !char_matches(wanted, chars.next()?) {
            return None;
        }
    }
    Some(chars.as_str())
}

/// The text after the first occurrence of `part`.
fn skip_past_part<'a>(text: &'a str, part: &str) -> Option<&'a str> {
    if part.contains('?') {
        text.char_indices().find_map(|(start, _)| strip_part(&text[start..], part))
    } else {
        text.split_once(part).map(|(_before, after)| after)
    }
}

fn ends_with_part(text: &str, part: &str) -> bool {
    let mut chars = text.chars().rev();
    part.chars().rev().all(|wanted| chars.next().is_some_and(|c| char_matches(wanted, c)))
}

fn char_matches(wanted: char, c: char) -> bool {
    wanted == '?' || wanted == c
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_span_the_text_and_ignore_case() {
        for (pattern, text, want) in [
            ("a*", "A.b/c\nd", true),
            ("a", "ab", false),
            ("*", "", true),
            ("?", "", false),
            ("?", "é", true),
            ("a*a", "a", false),
            ("*b?d*", "abxbcde", true),
            ("a**b", "ab", true),
            ("ΟΔΟΣ", "οδος", true),
            ("[a]", "a", false),
            ("*@corp.example", "x@corp.example.org", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), want, "{pattern} on {text}");
        }
    }
}
