//! Remembers values that were read from objects, until those objects are replaced.

use super::object::Object;
use crate::domain::{
    Result,
    event::{Seq, SeqRanges},
    index::Segment,
};
use crate::encoding::key_file::Directory;
use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

/// A cache that reaches this size is emptied.
const ENTRIES_MAX: usize = 16_384;

/// A cache of immutable objects that reaches this size is emptied.
const IMMUTABLE_BYTES_MAX: usize = 16 << 20;
/// About how much memory an entry takes besides its value.
const ENTRY_OVERHEAD_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct FileCache {
    /// The last `seq` in each file of events.
    pub ends: Cache<Seq>,
    /// Each chain's list of erased events.
    pub erasures: Cache<Arc<SeqRanges>>,
    /// The segments of each run of an index.
    pub segments: ImmutableCache<Vec<Segment>>,
    /// The directory of each key file.
    pub directories: ImmutableCache<Directory>,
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

/// Values from objects whose name stands for their content.
pub(super) struct ImmutableCache<T> {
    entries: Mutex<SizedEntries<T>>,
}

struct SizedEntries<T> {
    by_name: HashMap<String, Arc<T>>,
    bytes: usize,
}

impl<T> Default for ImmutableCache<T> {
    fn default() -> Self {
        Self { entries: Mutex::new(SizedEntries { by_name: HashMap::new(), bytes: 0 }) }
    }
}

impl<T> ImmutableCache<T> {
    /// `bytes_of` tells how much memory a value takes. No lock is held while `read` runs.
    pub fn get_or_read(
        &self,
        name: &str,
        bytes_of: impl FnOnce(&T) -> usize,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = lock(&self.entries).by_name.get(name) {
            return Ok(value.clone());
        }
        let value = Arc::new(read()?);
        let mut entries = lock(&self.entries);
        if entries.bytes >= IMMUTABLE_BYTES_MAX {
            entries.by_name.clear();
            entries.bytes = 0;
        }
        entries.bytes += ENTRY_OVERHEAD_BYTES + bytes_of(&value);
        entries.by_name.insert(name.to_owned(), value.clone());
        Ok(value)
    }
}
