//! Finds the globs of a long list that can match a text, without trying each.

use super::glob::Glob;
use aho_corasick::{AhoCorasick, AhoCorasickKind};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// If either of two lists is no longer than this, trying each pair is quicker than building a set.
const SHORT_LIST_MAX: usize = 16;

/// Each glob is known by its position in the list that the set was built from. A repeated glob is kept once.
pub(super) struct GlobSet<'a> {
    globs: Vec<&'a Glob>,
    /// The globs that have no wildcard, by their text.
    exact: BTreeMap<&'a str, usize>,
    /// Looks for one fragment of each other glob, which is the one that the fewest globs share.
    search: Option<AhoCorasick>,
    /// The globs that were filed under each fragment of `search`.
    by_fragment: Vec<Vec<usize>>,
    /// The globs that must be tried on every text.
    unfiled: Vec<usize>,
}

impl<'a> GlobSet<'a> {
    pub fn of(globs: impl IntoIterator<Item = &'a Glob>) -> Self {
        let globs: Vec<_> = globs.into_iter().collect();
        let mut exact = BTreeMap::new();
        let mut wildcards = BTreeMap::new();
        for (position, glob) in globs.iter().enumerate() {
            match glob.literal() {
                Some(text) => exact.entry(text).or_insert(position),
                None => wildcards.entry(glob.to_string()).or_insert(position),
            };
        }
        let mut uses: BTreeMap<&str, usize> = BTreeMap::new();
        for fragment in wildcards.values().flat_map(|&position| globs[position].fragments()) {
            *uses.entry(fragment).or_default() += 1;
        }
        let mut filed: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        let mut unfiled = Vec::new();
        for position in wildcards.into_values() {
            match globs[position].fragments().min_by_key(|fragment| (uses[fragment], Reverse(fragment.len()))) {
                Some(fragment) => filed.entry(fragment).or_default().push(position),
                None => unfiled.push(position),
            }
        }
        let search = if filed.is_empty() { None } else { search_for(filed.keys()) };
        let by_fragment: Vec<_> = filed.into_values().collect();
        if search.is_none() {
            unfiled.extend(by_fragment.iter().flatten());
        }
        Self { globs, exact, search, by_fragment, unfiled }
    }

    /// Whether any of the globs matches a text whose case is already folded.
    pub fn matches_folded(&self, text: &str) -> bool {
        self.candidates(text).any(|position| self.globs[position].matches_folded(text))
    }

    /// The positions of the globs that [cover](Glob::covers) `narrow`.
    pub fn covering(&self, narrow: &Glob) -> Vec<usize> {
        let pattern = narrow.to_string();
        self.candidates(&pattern).filter(|&position| self.globs[position].covers(narrow)).collect()
    }

    /// The positions of all the globs that match the text, and of some that do not.
    fn candidates(&self, text: &str) -> impl Iterator<Item = usize> {
        let mut seen = BTreeSet::new();
        let occurrences = self.search.iter().flat_map(move |search| search.find_overlapping_iter(text));
        let fragments = occurrences.map(|found| found.pattern().as_usize()).filter(move |index| seen.insert(*index));
        let filed = fragments.flat_map(|index| &self.by_fragment[index]);
        self.exact.get(text).into_iter().chain(&self.unfiled).chain(filed).copied()
    }
}

/// A search that reports every occurrence of the words. It is of the kind that is quickest to build, since it may
/// serve only one action. Returns `None` if the words are too many for the library.
pub(super) fn search_for(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(words).ok()
}

/// Whether a list of globs matches every text that another list matches. A list that is `None` matches every text. As
/// with [`Glob::covers`], only a true result is certain.
pub(super) fn list_covers(wide: Option<&[Glob]>, narrow: Option<&[Glob]>) -> bool {
    let Some(wide) = wide else { return true };
    let is_covered = |glob: &Glob| wide.iter().any(|wide_glob| wide_glob.covers(glob));
    let Some(narrow) = narrow else { return is_covered(&Glob::new("*")) };
    if wide.len().min(narrow.len()) <= SHORT_LIST_MAX {
        return narrow.iter().all(is_covered);
    }
    let wide = GlobSet::of(wide);
    narrow.iter().all(|glob| !wide.covering(glob).is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::samples::Rng;

    fn text(rng: &mut Rng, alphabet: &str) -> String {
        let alphabet: Vec<_> = alphabet.chars().collect();
        (0..rng.usize(0..7)).map(|_| alphabet[rng.usize(0..alphabet.len())]).collect()
    }

    #[test]
    fn a_set_agrees_with_the_plain_loop() {
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let globs: Vec<_> = (0..rng.usize(0..12)).map(|_| Glob::new(&text(&mut rng, "aabÉ.*?"))).collect();
            let set = GlobSet::of(&globs);
            for _ in 0..30 {
                let text = text(&mut rng, "aabé.*?");
                let matches = globs.iter().any(|glob| glob.matches_folded(&text));
                assert_eq!(set.matches_folded(&text), matches, "seed {seed}: {text}");
                let narrow = Glob::new(&text);
                let found: BTreeSet<_> = set.covering(&narrow).into_iter().map(|at| globs[at].to_string()).collect();
                let wanted = globs.iter().filter(|glob| glob.covers(&narrow)).map(Glob::to_string).collect();
                assert_eq!(found, wanted, "seed {seed}: {text}");
            }
        }
    }

    #[test]
    fn a_text_is_tried_on_few_globs_of_a_long_list() {
        let patterns = (0..500).flat_map(|n| {
            [format!("h{n}.example"), format!("*.h{n}.example"), format!("https://a-long-shared.example/*/{n}/*")]
        });
        let globs: Vec<_> = patterns.map(|pattern| Glob::new(&pattern)).collect();
        let set = GlobSet::of(&globs);
        for (text, tried) in
            [("h77.example", 1), ("www.h77.example", 1), ("https://a-long-shared.example/x/77/y", 1), ("b.example", 0)]
        {
            assert_eq!(set.candidates(text).count(), tried, "{text}");
        }
    }
}
