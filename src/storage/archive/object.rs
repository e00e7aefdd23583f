//! The name, size and version of an object in a store.

use crate::domain::digest::Digest;

/// An object as it was listed.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// The path from the root of the store, with `/` between its parts.
    pub name: String,
    pub size: u64,
    /// The version changes whenever the object is replaced. In a bucket it is the ETag.
    pub(super) version: Option<String>,
}

impl Object {
    /// A digest of the name and the version.
    pub(crate) fn fingerprint(&self) -> Digest {
        let version = self.version.as_deref().unwrap_or_default();
        Digest::of(format!("{}\n{version}", self.name))
    }
}
