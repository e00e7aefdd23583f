//! Makes and checks proofs that an event is in the tree which a checkpoint signs.

use super::links::hashes;
use crate::domain::{
    Error, Result,
    digest::Digest,
    event::{Event, Seq},
    merkle::{self, Prover},
};
use crate::encoding::{
    chain,
    checkpoint::{Checkpoint, Proof},
    event_json,
};
use crate::storage::trail::{Subtrees, Trail};

/// Proves that the event is in the checkpoint's tree. The proof carries the event without its inputs.
pub fn prove(trail: &Trail, event: &Event, checkpoint: Checkpoint) -> Result<Proof> {
    // A tree counts its leaves from 0, and a chain counts its events from 1.
    let index = event.seq as u64 - 1;
    if index >= checkpoint.size {
        return Err(Error::input(format!(
            "the checkpoint covers {} events of {}, and this is #{}; use a later one",
            checkpoint.size, event.tenant, event.seq
        )));
    }
    let mut envelope = event.clone();
    envelope.drop_inputs();
    let path = path_from_tiles(trail, event, checkpoint.size).unwrap_or_default();
    let mut proof = Proof { extra: event_json::line(&envelope).into_bytes(), index, path, checkpoint };
    // Tiles are only a cache. If they give no valid proof, the events decide whether there is one.
    if proven_event(&proof).is_err() {
        proof.path = path_from_events(trail, event, proof.checkpoint.size)?;
        // The checkpoint may not be of the chain as it is now, so the proof is checked before it is handed out.
        proven_event(&proof)?;
    }
    Ok(proof)
}

fn path_from_tiles(trail: &Trail, event: &Event, size: u64) -> Result<Vec<Digest>> {
    let mut subtrees = Subtrees::new(trail, &event.tenant);
    let mut path = Vec::new();
    for leaves in merkle::sibling_ranges(event.seq as u64 - 1, size) {
        path.push(subtrees.tree(leaves)?.root());
    }
    Ok(path)
}

fn path_from_events(trail: &Trail, event: &Event, size: u64) -> Result<Vec<Digest>> {
    let mut prover = Prover::new(event.seq as u64 - 1, size);
    hashes(trail, &event.tenant, 1, size as Seq, |tip| {
        prover.push(&tip.hash.0);
        Ok(())
    })?;
    Ok(prover.path())
}

/// The event that a proof shows to be in its checkpoint's tree. The caller must check the checkpoint's signature.
pub fn proven_event(proof: &Proof) -> Result<Event> {
    let checkpoint = &proof.checkpoint;
    let event = event_json::parse(&String::from_utf8_lossy(&proof.extra))?;
    let hash = chain::check(&event, &checkpoint.tenant, &mut String::new())
        .map_err(|fault| Error::damaged(format!("the proof's event fails its own hash: {fault}")))?;
    let is_in_tree = event.seq as u64 == proof.index.wrapping_add(1)
        && merkle::includes(&checkpoint.root, checkpoint.size, proof.index, &hash.0, &proof.path);
    if !is_in_tree {
        return Err(Error::damaged(format!(
            "event #{} of {} is not in the tree that the checkpoint signs",
            event.seq, event.tenant
        )));
    }
    Ok(event)
}
