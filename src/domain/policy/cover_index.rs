//! Finds the rules that may fire wherever a given rule does, so that not every pair of rules has to be compared.
//!
//! A wide rule *needs* some things of each rule that it covers: actions that its globs take, and the caller's keys,
//! which stand for parts of its conditions. It is filed under the need that the fewest rules share. The index only
//! rules out: the caller still compares the rules that it finds.

use super::{glob::Glob, glob_set::GlobSet};
use std::collections::{BTreeMap, BTreeSet};

/// What a rule needs of every rule that it covers.
pub(super) struct Needs<'a, K> {
    /// The rule's `match.action`.
    pub actions: Option<&'a [Glob]>,
    /// The covered rule has at least one key of each of these lists.
    pub keys: Vec<Vec<K>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Label<K> {
    /// A position in `CoverIndex::actions`.
    Action(usize),
    Key(K),
}

/// Each rule is known by its position in the list that the index was built from.
pub(super) struct CoverIndex<'a, K> {
    actions: GlobSet<'a>,
    filed: BTreeMap<Label<K>, Vec<usize>>,
    /// The rules that need nothing.
    unfiled: Vec<usize>,
    rule_count: usize,
}

impl<'a, K: Ord + Copy> CoverIndex<'a, K> {
    pub fn of(rules: impl IntoIterator<Item = Needs<'a, K>>) -> Self {
        let mut globs = Vec::new();
        let mut glob_positions = BTreeMap::new();
        let mut label_of = |glob: &'a Glob| {
            let position = glob_positions.entry(glob.to_string()).or_insert_with(|| {
                globs.push(glob);
                globs.len() - 1
            });
            Label::Action(*position)
        };
        let mut needs_by_rule = Vec::new();
        for rule in rules {
            let mut needs: Vec<Vec<_>> = Vec::new();
            needs.extend(rule.actions.map(|actions| actions.iter().map(&mut label_of).collect()));
            needs.extend(rule.keys.into_iter().map(|keys| keys.into_iter().map(Label::Key).collect()));
            needs_by_rule.push(needs);
        }
        let mut uses: BTreeMap<_, usize> = BTreeMap::new();
        for label in needs_by_rule.iter().flatten().flatten() {
            *uses.entry(*label).or_default() += 1;
        }
        let rule_count = needs_by_rule.len();
        let mut index = Self { actions: GlobSet::of(globs), filed: BTreeMap::new(), unfiled: Vec::new(), rule_count };
        for (position, needs) in needs_by_rule.into_iter().enumerate() {
            let Some(rarest) = needs.into_iter().min_by_key(|need| need.iter().map(|label| uses[label]).max()) else {
                index.unfiled.push(position);
                continue;
            };
            for label in BTreeSet::from_iter(rarest) {
                index.filed.entry(label).or_default().push(position);
            }
        }
        index
    }

    /// The positions of the rules that may cover one with these actions and keys. They come in no particular order, and
    /// may repeat. If `keys` is `None`, the rule's keys are not known, and nothing is ruled out.
    pub fn find(&self, actions: Option<&[Glob]>, keys: Option<&BTreeSet<K>>) -> Box<dyn Iterator<Item = usize> + '_> {
        let every_action = [Glob::new("*")];
        // A covering rule takes all the actions, and so it takes the first. Any rule covers an empty list.
        let first_action = actions.unwrap_or(&every_action).first();
        let Some((action, keys)) = first_action.zip(keys) else { return Box::new(0..self.rule_count) };
        let action_labels = self.actions.covering(action).into_iter().map(Label::Action);
        let labels = keys.iter().copied().map(Label::Key).chain(action_labels);
        let lists: Vec<_> = labels.filter_map(|label| self.filed.get(&label)).collect();
        Box::new(lists.into_iter().flatten().chain(&self.unfiled).copied())
    }
}
