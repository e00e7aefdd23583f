//! What was read from an object, kept until the object is replaced.

use super::Object;
use crate::domain::{
    Result,
    event::{Seq, SeqRanges},
};
use crate::storage::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

const ENTRIES_MAX: usize = 16_384;

#[derive(Default)]
pub(super) struct FileCache {
    /// The last `seq` in each file of events.
    pub ends: Cache<Seq>,
    pub erasures: Cache<Arc<SeqRanges>>,
}

#[derive(Default)]
pub(super) struct Cache<T>(Mutex<HashMap<String, (Object, T)>>);

impl<T: Clone> Cache<T> {
    pub fn get_or_read(&self, object: &Object, read: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some((_, value)) = lock(&self.0).get(&object.name).filter(|(known, _)| known == object) {
            return Ok(value.clone());
        }
        let value = read()?;
        let mut entries = lock(&self.0);
        if entries.len() >= ENTRIES_MAX {
            entries.clear();
        }
        entries.insert(object.name.clone(), (object.clone(), value.clone()));
        Ok(value)
    }
}
