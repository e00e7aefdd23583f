//! The archive's copy of each policy version: `policies/<hash>.json`, and its source in `policies/<hash>.yaml`.

use super::layout::Archive;
use crate::domain::{Error, Result, digest::Digest};

impl Archive {
    /// Stores a version's document and its source. Whichever of them is there already is left as it is.
    pub fn put_policy(&self, document: &str, source: Option<&str>) -> Result<()> {
        let hash = Digest::of(document);
        self.store.create(&format!("policies/{hash}.json"), document.to_owned())?;
        if let Some(source) = source {
            self.store.create(&format!("policies/{hash}.yaml"), source.to_owned())?;
        }
        Ok(())
    }

    /// The document of a version, checked against its hash, or `None` if the archive has no such version.
    pub fn policy(&self, hash: &str) -> Result<Option<String>> {
        let Ok(digest) = hash.parse::<Digest>() else { return Ok(None) };
        let name = format!("policies/{hash}.json");
        let Some(bytes) = self.store.get(&name)? else { return Ok(None) };
        match String::from_utf8(bytes.into()) {
            Ok(document) if Digest::of(&document) == digest => Ok(Some(document)),
            _ => {
                let cause = format!("{} does not have that hash", self.store.url_of(&name));
                Err(Error::damaged(cause).with_hint("restore it from a backup"))
            }
        }
    }
}
