//! The checkpoints in the archive: `checkpoints/chain=<tenant>/<size>.checkpoint`.

use crate::domain::{ErrorKind, Result, Tenant};
use crate::encoding::checkpoint::{Checkpoint, PublicKey};
use crate::storage::archive::Archive;
use std::collections::BTreeMap;

const FOLDER: &str = "checkpoints";
/// How many of a chain's newest checkpoints are tried in search of one that can be used.
const CANDIDATES_MAX: usize = 8;

/// What the archive's checkpoints say of one chain.
#[derive(Default)]
pub(crate) struct Stored {
    /// The newest checkpoint that can be used.
    pub usable: Option<Checkpoint>,
    /// The size in the newest checkpoint's name.
    pub size: u64,
    /// The newest checkpoint's address, if it is unreadable or its signature is invalid.
    pub unreadable: Option<String>,
    /// Whether the newest checkpoint was passed over because no trusted key signed it.
    pub is_untrusted: bool,
}

/// What one stored checkpoint turned out to be.
enum Candidate {
    Usable(Checkpoint),
    /// No trusted key has signed the checkpoint.
    Untrusted,
    /// The checkpoint cannot be parsed, contradicts its name, or has an invalid signature.
    Unreadable,
}

/// Whether the archive has checkpoints of any chain.
pub(super) fn has_any(archive: &Archive) -> Result<bool> {
    let chains = archive.store.folders(FOLDER)?;
    Ok(!chains.is_empty())
}

/// Stores a checkpoint, unless the chain already has one of that size.
pub(super) fn put(archive: &Archive, checkpoint: &Checkpoint) -> Result<()> {
    let name = format!("{FOLDER}/chain={}/{:020}.checkpoint", checkpoint.tenant, checkpoint.size);
    archive.store.create(&name, checkpoint.note.clone())?;
    Ok(())
}

/// The tenant and the size that a checkpoint's name gives.
fn parse_name(name: &str) -> Option<(Tenant, u64)> {
    let (_, in_folder) = name.split_once("/chain=")?;
    let (tenant, size) = in_folder.strip_suffix(".checkpoint")?.split_once('/')?;
    Some((tenant.parse().ok()?, size.parse().ok()?))
}

/// The sizes and names of the archive's checkpoints, smallest first, for one chain or for all.
pub(crate) fn names(archive: &Archive, only: Option<&Tenant>) -> Result<BTreeMap<Tenant, Vec<(u64, String)>>> {
    let folder = match only {
        Some(tenant) => format!("{FOLDER}/chain={tenant}"),
        None => FOLDER.to_owned(),
    };
    let mut by_tenant = BTreeMap::<Tenant, Vec<_>>::new();
    for object in archive.store.list(&folder)? {
        if let Some((tenant, size)) = parse_name(&object.name) {
            by_tenant.entry(tenant).or_default().push((size, object.name));
        }
    }
    Ok(by_tenant)
}

/// Each chain's newest checkpoint, or an earlier one if the newest cannot be used. Signatures are checked only if
/// `trusted` is given.
pub(crate) fn newest_stored(
    archive: &Archive,
    only: Option<&Tenant>,
    trusted: Option<&[PublicKey]>,
) -> Result<BTreeMap<Tenant, Stored>> {
    let mut by_tenant = BTreeMap::new();
    for (tenant, names) in names(archive, only)? {
        let stored = newest_of_chain(archive, &tenant, &names, trusted)?;
        by_tenant.insert(tenant, stored);
    }
    Ok(by_tenant)
}

fn newest_of_chain(
    archive: &Archive,
    tenant: &Tenant,
    names: &[(u64, String)],
    trusted: Option<&[PublicKey]>,
) -> Result<Stored> {
    let mut stored = Stored::default();
    let newest_first = names.iter().rev().take(CANDIDATES_MAX);
    for (index, (size, name)) in newest_first.enumerate() {
        let is_newest = index == 0;
        if is_newest {
            stored.size = *size;
        }
        let bytes = archive.store.get(name)?.unwrap_or_default();
        match examine(&bytes, tenant, *size, trusted) {
            Candidate::Usable(checkpoint) => {
                stored.usable = Some(checkpoint);
                break;
            }
            Candidate::Untrusted if is_newest => stored.is_untrusted = true,
            Candidate::Unreadable if is_newest => stored.unreadable = Some(format!("{}/{name}", archive.store.url)),
            Candidate::Untrusted | Candidate::Unreadable => {}
        }
    }
    Ok(stored)
}

/// Examines the bytes of a checkpoint whose name gives `tenant` and `size`.
fn examine(bytes: &[u8], tenant: &Tenant, size: u64, trusted: Option<&[PublicKey]>) -> Candidate {
    let mut parsed = Checkpoint::parse_all(&String::from_utf8_lossy(bytes)).unwrap_or_default();
    let Some(checkpoint) = parsed.pop() else { return Candidate::Unreadable };
    if checkpoint.tenant != *tenant || checkpoint.size != size || !checkpoint.has_signature() {
        return Candidate::Unreadable;
    }
    let Some(keys) = trusted else { return Candidate::Usable(checkpoint) };
    match checkpoint.check(keys) {
        Ok(()) => Candidate::Usable(checkpoint),
        Err(error) if error.kind() == ErrorKind::Damaged => Candidate::Unreadable,
        Err(_) => Candidate::Untrusted,
    }
}

/// The newest readable checkpoint of each chain in the archive. If a newer one is unreadable, that is logged.
pub fn archived(archive: &Archive) -> Result<Vec<Checkpoint>> {
    let mut checkpoints = Vec::new();
    for stored in newest_stored(archive, None, None)?.into_values() {
        if let Some(name) = stored.unreadable {
            tracing::warn!("{name} is unreadable; run `precedent audit verify`");
        }
        if let Some(checkpoint) = stored.usable {
            checkpoints.push(checkpoint);
        }
    }
    Ok(checkpoints)
}
