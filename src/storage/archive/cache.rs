//! Remembers values that were read from objects, until those objects are replaced.

use super::object::Object;
use crate::domain::{
    Result,
    event::{Seq, SeqRanges},
};
use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

/// A cache that reaches this size is emptied.
const ENTRIES_MAX: usize = 16_384;

#[derive(Default)]
pub(super) struct FileCache {
    /// The last `seq` in each file of events.
    pub ends: Cache<Seq>,
    /// Each chain's list of erased events.
    pub erasures: Cache<Arc<SeqRanges>>,
}

#[derive(Default)]
pub(super) struct Cache<T> {
    by_name: Mutex<HashMap<String, Entry<T>>>,
}

struct Entry<T> {
    /// The version of the object that the value was read from.
    object: Object,
    value: T,
}

impl<T: Clone> Cache<T> {
    /// The value for this version of the object. No lock is held while `read` runs.
    pub fn get_or_read(&self, object: &Object, read: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.get(object) {
            return Ok(value);
        }
        let value = read()?;
        let mut entries = lock(&self.by_name);
        if entries.len() >= ENTRIES_MAX {
            entries.clear();
        }
        entries.insert(object.name.clone(), Entry { object: object.clone(), value: value.clone() });
        Ok(value)
    }

    fn get(&self, object: &Object) -> Option<T> {
        let entries = lock(&self.by_name);
        let entry = entries.get(&object.name)?;
        if entry.object == *object { Some(entry.value.clone()) } else { None }
    }
}
