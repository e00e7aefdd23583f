//! Makes and checks proofs that an event is in the tree which a checkpoint signs.

use super::links::hashes;
use crate::domain::{
    Error, Result,
    event::{Event, Seq},
    merkle::{self, Prover},
};
use crate::encoding::{
    chain,
    checkpoint::{Checkpoint, Proof},
    event_json,
};
use crate::storage::trail::Trail;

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
    let mut prover = Prover::new(index, checkpoint.size);
    hashes(trail, &event.tenant, 1, checkpoint.size as Seq, |tip| {
        prover.push(&tip.hash.0);
        Ok(())
    })?;
    let mut envelope = event.clone();
    envelope.drop_inputs();
    let proof = Proof { extra: event_json::line(&envelope).into_bytes(), index, path: prover.path(), checkpoint };
    // The checkpoint may not be of the chain as it is now, so the proof is checked before it is handed out.
    proven_event(&proof)?;
    Ok(proof)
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
