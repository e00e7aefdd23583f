//! Finds the scopes whose `match.action` takes an action name, without testing each scope.

use super::{condition::Scope, glob::Glob};
use std::collections::BTreeMap;

/// Each scope is known by its position in the list that the index was built from.
#[derive(Default)]
pub(super) struct ActionIndex {
    /// The scopes that name an action with no wildcard, by the folded name.
    exact: BTreeMap<String, Vec<u32>>,
    /// Each glob that has a wildcard, and its scope.
    wildcards: Vec<(Glob, u32)>,
    /// The scopes that have no `match.action`, and so take every action.
    unrestricted: Vec<u32>,
}

impl ActionIndex {
    pub fn of<'a>(scopes: impl Iterator<Item = &'a Scope>) -> Self {
        let mut index = Self::default();
        for (scope, position) in scopes.zip(0..) {
            let Some(globs) = &scope.actions else {
                index.unrestricted.push(position);
                continue;
            };
            for glob in globs {
                match glob.literal() {
                    Some(name) => index.exact.entry(name.to_owned()).or_default().push(position),
                    None => index.wildcards.push((glob.clone(), position)),
                }
            }
        }
        index
    }

    /// The positions of the scopes that take the action, in ascending order.
    pub fn find(&self, folded_action: &str) -> Vec<u32> {
        let mut found = self.unrestricted.clone();
        if let Some(positions) = self.exact.get(folded_action) {
            found.extend_from_slice(positions);
        }
        for (glob, position) in &self.wildcards {
            if glob.matches_folded(folded_action) {
                found.push(*position);
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
