//! Signs checkpoints and makes inclusion proofs.

use crate::domain::{
    Context, Error, Result, Tenant,
    digest::Digest,
    event::{Column, Event, Seq},
    merkle::{Prover, Tree},
};
use crate::encoding::{
    chain::{self, Tip},
    checkpoint::{Checkpoint, PrivateKey, Proof},
    event_json,
};
use crate::storage::{
    archive::Archive,
    files,
    keys::Keys,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use std::{path::Path, time::Duration};

/// How often signing starts again because another signer got in its way.
const TRIES_MAX: u64 = 50;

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
    let (key, path) = (keys.signing_key()?, keys.signed_path(trail.archive.store.identity(), tenant));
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
    match grow(&Trail::of_archive(archive.clone()), keys, tenant)? {
        Growth::Kept(checkpoint) => drop(store(archive, checkpoint)?),
        Growth::Short(_) => tracing::warn!(%tenant, "no checkpoint until the archive reaches the last one signed"),
    }
    Ok(())
}

fn store(archive: &Archive, checkpoint: Checkpoint) -> Result<Checkpoint> {
    let name = format!("checkpoints/chain={}/{:020}.checkpoint", checkpoint.tenant, checkpoint.size);
    archive.store.create(&name, checkpoint.note.clone()).map(|_| checkpoint)
}

/// The newest checkpoint of each chain in the archive. Unreadable ones prove nothing, and are left out.
pub fn archived(archive: &Archive) -> Result<Vec<Checkpoint>> {
    let (objects, mut found) = (archive.store.list("checkpoints")?, Vec::new());
    for chain in objects.chunk_by(|a, b| {
        a.name.rsplit_once('/').map(|(folder, _)| folder) == b.name.rsplit_once('/').map(|(folder, _)| folder)
    }) {
        let note = archive.store.get(&chain[chain.len() - 1].name)?.unwrap_or_default();
        found.extend(Checkpoint::parse_all(&String::from_utf8_lossy(&note)).unwrap_or_default());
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
