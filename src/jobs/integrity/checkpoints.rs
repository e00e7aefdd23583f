//! Signs checkpoints and makes inclusion proofs.

use crate::domain::{
    Context, Error, ErrorKind, Result, Tenant,
    digest::Digest,
    event::{Column, Event, Seq},
    merkle::{Prover, Tree},
};
use crate::encoding::{
    chain::{self, Tip},
    checkpoint::{Checkpoint, PrivateKey, Proof, PublicKey},
    event_json,
};
use crate::storage::{
    archive::Archive,
    files,
    keys::Keys,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::Path, time::Duration};

/// How often signing starts again because another signer got in its way.
const TRIES_MAX: u64 = 50;
const FOLDER: &str = "checkpoints";
/// How many of a chain's newest checkpoints are tried for one that can be used.
const FALLBACKS_MAX: usize = 8;

/// The tree that was signed last. It is kept beside the key, where whoever can write the archive cannot reach it.
#[derive(Default, Serialize, Deserialize)]
struct Signed {
    tree: Tree,
    last: Digest,
}

/// Gives the hashes of a stretch of a chain, checking that they link.
pub fn hashes(
    trail: &Trail,
    tenant: &Tenant,
    first: Seq,
    last: Seq,
    mut each: impl FnMut(Tip) -> Result<()>,
) -> Result<()> {
    let mut tip = None;
    trail
        .rows(tenant, &Query::of(&[Column::PrevHash, Column::Hash]).seqs(first, last), |row| {
            if let Some(tip) = tip
                && let Err(fault) = chain::check_place(row, tip)
            {
                return Err(Error::damaged(format!(
                    "the chain of {tenant} breaks after event #{} ({fault}); run `precedent audit verify`",
                    tip.seq
                )));
            }
            each(*tip.insert(Tip::of(row))).map(|()| true)
        })
        .map(drop)
}

/// The key that signs this archive's checkpoints. A missing one is made only if the archive has none yet.
pub(crate) fn signing_key(archive: &Archive, keys: &Keys) -> Result<PrivateKey> {
    // The key is looked for again, since another thread may have made it and signed meanwhile.
    if !keys.has_signing_key() && !archive.store.folders(FOLDER)?.is_empty() && !keys.has_signing_key() {
        return Err(keys.lost_key(&format!("{} has checkpoints", archive.store.url)));
    }
    keys.signing_key()
}

/// Whether there is a key to sign with. If it is lost, that is logged, since archiving must go on without it.
pub(crate) fn can_sign(archive: &Archive, keys: &Keys) -> Result<bool> {
    match signing_key(archive, keys) {
        Err(error) if error.kind() == ErrorKind::Refused => {
            tracing::error!("events are archived with no checkpoint: {error}");
            Ok(false)
        }
        key => key.map(|_| true),
    }
}

/// What came of growing the tree that was signed last.
enum Growth {
    Kept(Checkpoint),
    /// The trail ends before that tree does.
    Short(Error),
}

/// Signs the chain as far as the trail reaches, unless that would contradict what this key has signed before.
pub fn sign(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Checkpoint> {
    match grow(trail, keys, tenant)? {
        Growth::Kept(checkpoint) => Ok(checkpoint),
        Growth::Short(error) => Err(error),
    }
}

fn grow(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Growth> {
    let (key, path) = (signing_key(&trail.archive, keys)?, keys.signed_path(trail.archive.store.identity(), tenant));
    for pause in 0..TRIES_MAX {
        if let Some(growth) = try_to_grow(trail, &key, tenant, &path)? {
            return Ok(growth);
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    Err(Error::failed(format!("another process keeps signing the chain of {tenant} at the same time; try again")))
}

/// Gives nothing if another signer got in the way.
fn try_to_grow(trail: &Trail, key: &PrivateKey, tenant: &Tenant, path: &Path) -> Result<Option<Growth>> {
    let seen = files::read_if_there(path)?;
    let stored = seen.as_deref().map(|text| serde_json::from_str(text).or_damaged(path.display()));
    let mut signed: Signed =
        stored.transpose()?.filter(|signed: &Signed| signed.tree.is_well_formed()).unwrap_or_default();
    let size = signed.tree.size as Seq;
    let mut agrees = (size == 0).then_some(true);
    hashes(trail, tenant, size.max(1), Seq::MAX, |tip| {
        if tip.seq == size {
            agrees = Some(tip.hash == signed.last);
        } else {
            signed.tree.push(&tip.hash.0);
            signed.last = tip.hash;
        }
        Ok(())
    })?;
    if agrees != Some(true) {
        let refusal = Error::damaged(format!(
            "not signing: the chain of {tenant} no longer holds the {size} events that were signed before; run `precedent audit verify`. If the trail was replaced on purpose, delete {}",
            path.display()
        ));
        return if agrees.is_none() { Ok(Some(Growth::Short(refusal))) } else { Err(refusal) };
    }
    let is_kept = signed.tree.size as Seq == size
        || files::swap_secret(path, seen.as_deref(), &serde_json::to_vec(&signed).or_failed("cannot write a tree")?)?;
    Ok(is_kept.then(|| Growth::Kept(key.sign(tenant, signed.tree.size, signed.tree.root()))))
}

/// Signs a checkpoint and stores it in the archive.
pub fn publish(trail: &Trail, keys: &Keys, tenant: &Tenant) -> Result<Checkpoint> {
    store(&trail.archive, sign(trail, keys, tenant)?)
}

/// The same for an archive that is catching up. A proof or a bundle may have signed events that it has yet to get.
pub fn publish_once_reached(archive: &Archive, keys: &Keys, tenant: &Tenant) -> Result<()> {
    if !can_sign(archive, keys)? {
        return Ok(());
    }
    match grow(&Trail::of_archive(archive.clone()), keys, tenant)? {
        Growth::Kept(checkpoint) => drop(store(archive, checkpoint)?),
        Growth::Short(_) => tracing::warn!(%tenant, "no checkpoint until the archive reaches the last one signed"),
    }
    Ok(())
}

fn store(archive: &Archive, checkpoint: Checkpoint) -> Result<Checkpoint> {
    let name = format!("{FOLDER}/chain={}/{:020}.checkpoint", checkpoint.tenant, checkpoint.size);
    archive.store.create(&name, checkpoint.note.clone()).map(|_| checkpoint)
}

/// What the archive's checkpoints say of one chain.
#[derive(Default)]
pub(crate) struct Stored {
    /// The newest that can be used.
    pub usable: Option<Checkpoint>,
    /// The size in the newest one's name.
    pub size: u64,
    /// The newest one's name, if it is unreadable or its signature is invalid.
    pub unreadable: Option<String>,
    /// Whether the newest one was passed over because no trusted key signed it.
    pub is_untrusted: bool,
}

/// The sizes and names of the archive's checkpoints, smallest first, for one chain or for all.
pub(crate) fn names(archive: &Archive, only: Option<&Tenant>) -> Result<BTreeMap<Tenant, Vec<(u64, String)>>> {
    let folder = only.map_or(FOLDER.to_owned(), |tenant| format!("{FOLDER}/chain={tenant}"));
    let parse = |name: &str| {
        let (tenant, size) = name.split_once("/chain=")?.1.strip_suffix(".checkpoint")?.split_once('/')?;
        Some((tenant.parse::<Tenant>().ok()?, size.parse().ok()?))
    };
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for object in archive.store.list(&folder)? {
        if let Some((tenant, size)) = parse(&object.name) {
            found.entry(tenant).or_default().push((size, object.name));
        }
    }
    Ok(found)
}

/// Each chain's newest checkpoint, or the one before if that cannot be used. With `trusted`, signatures are checked.
pub(crate) fn newest_stored(
    archive: &Archive,
    only: Option<&Tenant>,
    trusted: Option<&[PublicKey]>,
) -> Result<BTreeMap<Tenant, Stored>> {
    let mut found = BTreeMap::new();
    for (tenant, names) in names(archive, only)? {
        let mut stored = Stored::default();
        for (age, (size, name)) in names.iter().rev().take(FALLBACKS_MAX).enumerate() {
            let note = archive.store.get(name)?.unwrap_or_default();
            let parsed = Checkpoint::parse_all(&String::from_utf8_lossy(&note)).unwrap_or_default().pop();
            let parsed = parsed.filter(|read| read.tenant == tenant && read.size == *size && read.has_signature());
            let refusal = parsed.as_ref().zip(trusted).and_then(|(checkpoint, keys)| checkpoint.check(keys).err());
            if age == 0 {
                stored.size = *size;
                stored.is_untrusted = refusal.as_ref().is_some_and(|error| error.kind() != ErrorKind::Damaged);
                if parsed.is_none() || (refusal.is_some() && !stored.is_untrusted) {
                    stored.unreadable = Some(format!("{}/{name}", archive.store.url));
                }
            }
            if parsed.is_some() && refusal.is_none() {
                stored.usable = parsed;
                break;
            }
        }
        found.insert(tenant, stored);
    }
    Ok(found)
}

/// The newest readable checkpoint of each chain in the archive. A newer one that is unreadable is logged.
pub fn archived(archive: &Archive) -> Result<Vec<Checkpoint>> {
    let mut found = Vec::new();
    for stored in newest_stored(archive, None, None)?.into_values() {
        if let Some(name) = stored.unreadable {
            tracing::warn!("{name} is unreadable; run `precedent audit verify`");
        }
        found.extend(stored.usable);
    }
    Ok(found)
}

/// Proves that the event is in the checkpoint's tree. The proof carries the event without its inputs.
pub fn prove(trail: &Trail, event: &Event, checkpoint: Checkpoint) -> Result<Proof> {
    let index = event.seq as u64 - 1;
    if index >= checkpoint.size {
        return Err(Error::input(format!(
            "the checkpoint covers {} events of {}, and this is #{}; use a later one",
            checkpoint.size, event.tenant, event.seq
        )));
    }
    let mut prover = Prover::new(index, checkpoint.size);
    hashes(trail, &event.tenant, 1, checkpoint.size as Seq, |tip| {
        prover.push(&tip.hash.0);
        Ok(())
    })?;
    let mut envelope = event.clone();
    envelope.drop_inputs();
    let proof = Proof { extra: event_json::line(&envelope).into_bytes(), index, path: prover.path(), checkpoint };
    proven_event(&proof).map(|_| proof)
}

/// The event that a proof shows to be under its checkpoint. The signature is the caller's to check.
pub fn proven_event(proof: &Proof) -> Result<Event> {
    let (event, checkpoint) = (event_json::parse(&String::from_utf8_lossy(&proof.extra))?, &proof.checkpoint);
    let hash = chain::check(&event, &checkpoint.tenant, &mut String::new())
        .map_err(|fault| Error::damaged(format!("the proof's event fails its own hash: {fault}")))?;
    if event.seq as u64 != proof.index.wrapping_add(1)
        || !crate::domain::merkle::includes(&checkpoint.root, checkpoint.size, proof.index, &hash.0, &proof.path)
    {
        return Err(Error::damaged(format!(
            "event #{} of {} is not in the tree that the checkpoint signs",
            event.seq, event.tenant
        )));
    }
    Ok(event)
}
