//! How far each destination has been served, as stored in `<data>/notifier.json`.

use crate::domain::{Context, Result, Tenant, event::Seq, time::Time};
use crate::storage::files;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf};

/// How far one destination has been served on one route.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The last event of each chain that needs no more attention.
    pub seqs: BTreeMap<Tenant, Seq>,
    /// When the last digest went out.
    pub sent: Option<Time>,
}

/// The cursors by name. Each destination has its own, so that one which fails does not hold the others back.
pub(super) struct CursorFile {
    path: PathBuf,
    cursors: BTreeMap<String, Cursor>,
}

impl CursorFile {
    pub fn load(path: PathBuf) -> Result<Self> {
        let cursors = match files::read_if_there(&path)? {
            Some(text) => serde_json::from_str(&text).or_damaged(path.display())?,
            None => BTreeMap::new(),
        };
        Ok(Self { path, cursors })
    }

    pub fn get(&self, name: &str) -> Cursor {
        self.cursors.get(name).cloned().unwrap_or_default()
    }

    /// Stores a cursor, if it has changed. The file is replaced whole, so a crash leaves the old cursors or the new.
    pub fn save(&mut self, name: &str, cursor: &Cursor) -> Result<()> {
        let old = self.cursors.insert(name.to_owned(), cursor.clone());
        if old.as_ref() == Some(cursor) {
            return Ok(());
        }
        let bytes = serde_json::to_vec(&self.cursors).or_failed("cannot write the notifier's place")?;
        let replace = true;
        files::write_secret(&self.path, &bytes, replace)?;
        Ok(())
    }
}
