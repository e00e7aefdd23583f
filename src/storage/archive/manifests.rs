//! Reads and commits a chain's manifest, `manifests/chain=<tenant>/head.json`.
//!
//! A conditional put of the manifest is the commit. It promises that the files hold every event up to its tip, and it
//! names the runs of the index. Whatever it names is stored before the commit, and is deleted only after a later one.

use super::layout::{Archive, TRIES_MAX};
use crate::domain::{Error, ErrorKind, Result, Tenant};
use crate::encoding::manifest::Manifest;

/// How often a reader starts again because runs were merged while it read them.
const READ_TRIES_MAX: usize = 8;

const FOLDER: &str = "manifests";

pub(super) fn manifest_folder(tenant: &Tenant) -> String {
    format!("{FOLDER}/chain={tenant}")
}

fn manifest_name(tenant: &Tenant) -> String {
    format!("{}/head.json", manifest_folder(tenant))
}

impl Archive {
    /// The tenants that have a manifest. Each must have events too.
    pub(crate) fn tenants_with_manifests(&self) -> Result<Vec<Tenant>> {
        self.chains_in(FOLDER)
    }

    /// The chain's manifest as it is stored, or the empty one if there is none. A damaged one is an error.
    pub(crate) fn stored_manifest(&self, tenant: &Tenant) -> Result<Manifest> {
        let name = manifest_name(tenant);
        match self.store.get(&name)? {
            Some(bytes) => Manifest::decode(&bytes).map_err(|error| error.at(self.store.url_of(&name))),
            None => Ok(Manifest::default()),
        }
    }

    /// The chain's manifest, for a reader. A damaged one counts as none, since the files are the record.
    pub(crate) fn manifest(&self, tenant: &Tenant) -> Result<Manifest> {
        match self.stored_manifest(tenant) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                warn_of_damage(&error);
                Ok(Manifest::default())
            }
            result => result,
        }
    }

    /// Gives what `read` finds in the index, with the manifest that it used. If the index is damaged, `read` gets a
    /// manifest with no runs, so that the caller reads the events themselves.
    pub(crate) fn with_index<T>(
        &self,
        tenant: &Tenant,
        read: impl Fn(&Manifest) -> Result<T>,
    ) -> Result<(Manifest, T)> {
        let mut manifest = self.manifest(tenant)?;
        for _ in 0..READ_TRIES_MAX {
            let damage = match read(&manifest) {
                Ok(found) => return Ok((manifest, found)),
                Err(error) if error.kind() == ErrorKind::Damaged => error,
                Err(error) => return Err(error),
            };
            // A run's files are deleted once it has been merged into another.
            let newer = self.manifest(tenant)?;
            if newer.runs == manifest.runs {
                warn_of_damage(&damage);
                break;
            }
            manifest = newer;
        }
        manifest.drop_runs_from(0);
        let found = read(&manifest)?;
        Ok((manifest, found))
    }

    /// Commits what `change` makes of the manifest, and gives the result. If another writer commits first, `change`
    /// runs again on that writer's version. A damaged manifest is replaced.
    pub(crate) fn commit(
        &self,
        tenant: &Tenant,
        mut change: impl FnMut(&mut Manifest) -> Result<()>,
    ) -> Result<Manifest> {
        let name = manifest_name(tenant);
        for _ in 0..TRIES_MAX {
            let stored = self.store.get_for_update(&name)?;
            let before = match stored.as_ref().map(|(bytes, _)| Manifest::decode(bytes)) {
                Some(Ok(manifest)) => manifest,
                Some(Err(error)) if error.kind() != ErrorKind::Damaged => {
                    return Err(error.at(self.store.url_of(&name)));
                }
                _ => Manifest::default(),
            };
            let mut after = before.clone();
            change(&mut after)?;
            if after == before {
                return Ok(after);
            }
            after.revision += 1;
            let is_committed = match &stored {
                Some((_, condition)) => self.store.put_if(condition, after.encode()?)?,
                None => self.store.create(&name, after.encode()?)?,
            };
            if is_committed {
                return Ok(after);
            }
        }
        Err(Error::failed(format!("another writer keeps changing the manifest of {tenant}")).with_hint("try again"))
    }
}

fn warn_of_damage(error: &Error) {
    tracing::warn!("reading without the index, which is slower: {error}; `precedent archive` builds it again");
}
