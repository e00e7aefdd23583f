//! Globs: `*` is any run of characters and `?` is one. They ignore case and span the whole text.

use crate::domain::text::fold;

#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    /// The folded pattern, split at each `*`.
    parts: Vec<String>,
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self { parts: fold(pattern).split('*').map(str::to_owned).collect() }
    }

    /// The one text that matches, folded, if there is no wildcard.
    pub fn literal(&self) -> Option<&str> {
        match &self.parts[..] {
            [only] if !only.contains('?') => Some(only),
            _ => None,
        }
    }

    pub fn is_any(&self) -> bool {
        self.parts.len() > 1 && self.parts.iter().all(String::is_empty)
    }

    /// Whether this matches all that `other` does. It may miss a case, but never claims one wrongly.
    pub fn covers(&self, other: &Glob) -> bool {
        self == other
            || (!self.parts.iter().any(|part| part.contains('?')) && self.matches_folded(&other.parts.join("*")))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matches_folded(&fold(text))
    }

    pub fn matches_folded(&self, text: &str) -> bool {
        let Some(mut rest) = after(text, &self.parts[0]) else { return false };
        let [_, middle @ .., last] = &self.parts[..] else { return rest.is_empty() };
        // Taking the first place for each part leaves the most room for those after it.
        for part in middle {
            let found = match part.contains('?') {
                true => rest.char_indices().find_map(|(at, _)| after(&rest[at..], part)),
                false => rest.split_once(part.as_str()).map(|(_, after)| after),
            };
            let Some(found) = found else { return false };
            rest = found;
        }
        let mut ending = rest.chars().rev();
        last.chars().rev().all(|want| ending.next().is_some_and(|c| want == '?' || want == c))
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.parts.join("*"))
    }
}

/// What follows `part` at the start of the text.
fn after<'a>(text: &'a str, part: &str) -> Option<&'a str> {
    let mut chars = text.chars();
    part.chars().all(|want| chars.next().is_some_and(|c| want == '?' || want == c)).then_some(chars.as_str())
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
