//! Signs checkpoints, and refuses to sign a chain that contradicts what was signed before.

use super::{links::hashes, stored};
use crate::domain::{Context, Error, ErrorKind, Result, Tenant, digest::Digest, event::Seq, merkle::Tree};
use crate::encoding::checkpoint::{Checkpoint, PrivateKey};
use crate::storage::{archive::Archive, files, keys::Keys, trail::Trail};
use serde::{Deserialize, Serialize};
use std::{path::Path, thread, time::Duration};

/// How often signing starts again because another signer got in its way.
const TRIES_MAX: u64 = 50;

/// The tree that was signed last. It is kept beside the key, where someone who can write the archive cannot reach it.
#[derive(Default, Serialize, Deserialize)]
struct Signed {
    tree: Tree,
    /// The hash of the tree's last event.
    last: Digest,
}

impl Signed {
    /// Parses the file at `path`. If there is no file, or its tree is malformed, signing starts from an empty tree.
    fn parse(text: Option<&str>, path: &Path) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        let signed: Self = serde_json::from_str(text).or_damaged(path.display())?;
        if !signed.tree.is_well_formed() {
            return Ok(Self::default());
        }
        Ok(signed)
    }

    /// Adds the chain's later events to the tree, and tells whether the chain still holds the tree's events.
    fn extend(&mut self, trail: &Trail, tenant: &Tenant) -> Result<Consistency> {
        let signed_size = self.tree.size as Seq;
        let mut consistency = if signed_size == 0 { Consistency::Consistent } else { Consistency::TooShort };
        // The scan starts at the tree's last event, whose hash covers all the events before it.
        hashes(trail, tenant, signed_size.max(1), Seq::MAX, |tip| {
            if tip.seq == signed_size {
                consistency = if tip.hash == self.last { Consistency::Consistent } else { Consistency::Rewritten };
            } else {
                self.tree.push(&tip.hash.0);
                self.last = tip.hash;
            }
            Ok(())
        })?;
        Ok(consistency)
    }
}

/// How a chain compares with the tree that was signed last.
enum Consistency {
    Consistent,
    /// The chain ends before the tree does.
    TooShort,
    /// The chain has another event where the tree ends.
    Rewritten,
}

enum Signing {
    Done(Checkpoint),
    /// The trail ends before the tree that was signed last. The error says so, for a caller that does not expect it.
    TrailTooShort(Error),
}

/// The key that signs this archive's checkpoints. A missing key is made only if the archive has no checkpoints yet.
pub(crate) fn signing_key(archive: &Archive, keys: &Keys) -> Result<PrivateKey> {
    // The key is looked for a second time, since another thread may have made it and signed meanwhile.
    if !keys.has_signing_key() && stored::has_any(archive)? && !keys.has_signing_key() {
        return Err(keys.lost_key(&format!("{} has checkpoints", archive.store.url)));
    }
    keys.signing_key()
}

/// Whether there is a key to sign with. A lost key is only logged, since archiving must go on without it.
pub(crate) fn can_sign(archive: &Archive, keys: &Keys) -> Result<bool> {
    match signing_key(archive, keys) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::Refused => {
            tracing::error!("events are archived with no checkpoint: {error}");
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Signs the chain as far as the trail reaches, unless that would contradict what this key has signed before.
pub fn sign(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Checkpoint> {
    match sign_with_retries(trail, keys, tenant)? {
        Signing::Done(checkpoint) => Ok(checkpoint),
        Signing::TrailTooShort(error) => Err(error),
    }
}

/// Signs a checkpoint, and stores it in the archive.
pub fn publish(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Checkpoint> {
    let checkpoint = sign(trail, keys, tenant)?;
    stored::put(&trail.archive, &checkpoint)?;
    Ok(checkpoint)
}

/// Like [`publish`], for an archive that may be behind the log. A proof or a bundle may have signed events that the
/// archive does not have yet, and then nothing is published until it has them.
pub fn publish_once_reached(archive: &Archive, keys: &Keys, tenant: &Tenant) -> Result<()> {
    if !can_sign(archive, keys)? {
        return Ok(());
    }
    let trail = Trail::of_archive(archive.clone());
    match sign_with_retries(&trail, keys, tenant)? {
        Signing::Done(checkpoint) => stored::put(archive, &checkpoint)?,
        Signing::TrailTooShort(_) => {
            tracing::warn!(%tenant, "no checkpoint until the archive reaches the last one signed");
        }
    }
    Ok(())
}

fn sign_with_retries(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Signing> {
    let key = signing_key(&trail.archive, keys)?;
    let path = keys.signed_path(trail.archive.store.identity(), tenant);
    for tries in 0..TRIES_MAX {
        if let Some(signing) = try_to_sign(trail, &key, tenant, &path)? {
            return Ok(signing);
        }
        // Each pause is a millisecond longer than the one before.
        thread::sleep(Duration::from_millis(tries));
    }
    Err(Error::failed(format!("another process keeps signing the chain of {tenant} at the same time; try again")))
}

/// `path` is the file of the tree that was signed last. Returns `None` if another signer changed that file meanwhile.
fn try_to_sign(trail: &Trail, key: &PrivateKey, tenant: &Tenant, path: &Path) -> Result<Option<Signing>> {
    let old_text = files::read_if_there(path)?;
    let mut signed = Signed::parse(old_text.as_deref(), path)?;
    let old_size = signed.tree.size;

    let refusal = || {
        Error::damaged(format!(
            "not signing: the chain of {tenant} no longer holds the {} events that were signed before; run `precedent audit verify`. If the trail was replaced on purpose, delete {}",
            old_size as Seq,
            path.display()
        ))
    };
    match signed.extend(trail, tenant)? {
        Consistency::Consistent => {}
        Consistency::TooShort => return Ok(Some(Signing::TrailTooShort(refusal()))),
        Consistency::Rewritten => return Err(refusal()),
    }

    // The tree is saved before it is signed, so that no signature exists which the file does not know of.
    if signed.tree.size != old_size {
        let new_text = serde_json::to_vec(&signed).or_failed("cannot write a tree")?;
        if !files::swap_secret(path, old_text.as_deref(), &new_text)? {
            return Ok(None);
        }
    }
    let checkpoint = key.sign(tenant, signed.tree.size, signed.tree.root());
    Ok(Some(Signing::Done(checkpoint)))
}
