//! Counts what an import has read and not taken.

use crate::domain::text::{clip, grouped};
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

/// A file chooses the names of its own types, so only this many are told apart.
const NAMES_MAX: usize = 100;

#[derive(Default, Serialize)]
pub(crate) struct PassedOver(BTreeMap<String, u64>);

impl PassedOver {
    pub(super) fn count(&mut self, what: &str) {
        let mut name = clip(what, 80);
        if self.0.len() >= NAMES_MAX && !self.0.contains_key(&name) {
            name = "others".to_owned();
        }
        *self.0.entry(name).or_default() += 1;
    }

    #[cfg(feature = "cli")]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(what, count)| format!("{what} ({})", grouped(*count))).collect();
        write!(out, "Passed over: {}.", counts.join(", "))
    }
}
