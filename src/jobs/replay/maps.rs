//! Helpers for the maps in which a replay keeps its sums.

use std::collections::{BTreeMap, btree_map::Entry};

/// Changes the value under `key`, which `new` makes if it is absent. Unlike `BTreeMap::entry`, this allocates the key
/// only for a new entry.
pub(super) fn update<T>(
    map: &mut BTreeMap<String, T>,
    key: &str,
    new: impl FnOnce() -> T,
    change: impl FnOnce(&mut T),
) {
    match map.get_mut(key) {
        Some(known) => change(known),
        None => change(map.entry(key.to_owned()).or_insert_with(new)),
    }
}

/// Adds entries to a map. `combine` joins a new value to one that is there already.
pub(super) fn merge_into<K: Ord, T>(
    map: &mut BTreeMap<K, T>,
    entries: impl IntoIterator<Item = (K, T)>,
    combine: impl Fn(&mut T, T),
) {
    for (key, value) in entries {
        match map.entry(key) {
            Entry::Occupied(known) => combine(known.into_mut(), value),
            Entry::Vacant(slot) => {
                slot.insert(value);
            }
        }
    }
}
