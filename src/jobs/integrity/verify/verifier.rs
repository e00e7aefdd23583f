//! Verifies one chain, event by event, wherever its events are read from.

use super::findings::{Break, ChainState, Verification};
use crate::domain::{
    Tenant,
    digest::Digest,
    event::{Column, INPUTS, Kind, LaterKind, Row, Seq, SeqRanges},
    merkle::Tree,
    view::Details,
};
use crate::encoding::{
    chain::{self, Fault, Tip},
    checkpoint::Checkpoint,
};
use std::{cmp::Reverse, collections::BTreeMap, fmt::Display};

/// The detail of a break at a checkpoint whose root is not that of the events.
pub(super) const ROOT_MISMATCH: &str =
    "the events up to here are not those that the checkpoint signs: history was rewritten";

/// Events are added to the tree whenever the chain's length is a multiple of this, and at each checkpoint.
const LEAVES_AT_ONCE: u64 = 4096;

/// What an event shows by itself. It does not depend on other events, so it can be worked out in parallel.
pub(super) struct Inspection {
    hash: Result<Digest, Fault>,
    lacks_input: bool,
}

impl Inspection {
    /// `hash` is what `chain::check` returned for the event.
    pub fn new(event: &impl Row, hash: Result<Digest, Fault>) -> Self {
        let lacks_input = INPUTS.iter().any(|(input, input_hash)| event.lacks(*input, *input_hash));
        Self { hash, lacks_input }
    }
}

/// A checkpoint that the verifier has not reached yet.
struct PendingCheckpoint {
    checkpoint: Checkpoint,
    /// Whether passing this checkpoint proves the chain up to it. A checkpoint from the archive does not.
    is_proof: bool,
}

pub(super) struct ChainVerifier {
    tenant: Tenant,
    /// The last event that passed its checks.
    pub tip: Tip,
    /// The Merkle tree, at least up to the last checkpoint that was reached. It grows only while one is pending.
    pub tree: Tree,
    /// The hashes of the events that the tree has yet to take.
    new_leaves: Vec<Digest>,
    /// The events that the chain's erasures name.
    pub erased: SeqRanges,
    /// The hash of each policy version that the chain activates, with the `seq` of its latest activation.
    pub policies: BTreeMap<String, Seq>,
    events: u64,
    /// The events that lack an input.
    lacking_input: SeqRanges,
    /// The largest comes first, so that the next one to be reached can be popped.
    pending_checkpoints: Vec<PendingCheckpoint>,
    proven: u64,
    first_break: Option<Break>,
}

impl ChainVerifier {
    /// A verifier that has no checkpoints.
    pub fn new(tenant: &Tenant) -> Self {
        Self::with_checkpoints(tenant, &[], &[])
    }

    /// A verifier that must reach and match each of the tenant's checkpoints in `given` and in `archived`.
    pub fn with_checkpoints(tenant: &Tenant, given: &[Checkpoint], archived: &[Checkpoint]) -> Self {
        let applies = |checkpoint: &&Checkpoint| checkpoint.tenant == *tenant && checkpoint.size > 0;
        let mut pending_checkpoints = Vec::new();
        for checkpoint in given.iter().filter(applies) {
            pending_checkpoints.push(PendingCheckpoint { checkpoint: checkpoint.clone(), is_proof: true });
        }
        for checkpoint in archived.iter().filter(applies) {
            pending_checkpoints.push(PendingCheckpoint { checkpoint: checkpoint.clone(), is_proof: false });
        }
        pending_checkpoints.sort_by_key(|pending| Reverse(pending.checkpoint.size));
        Self {
            tenant: tenant.clone(),
            tip: Tip::default(),
            tree: Tree::default(),
            new_leaves: Vec::new(),
            erased: SeqRanges::default(),
            policies: BTreeMap::new(),
            events: 0,
            lacking_input: SeqRanges::default(),
            pending_checkpoints,
            proven: 0,
            first_break: None,
        }
    }

    /// Goes on after a checkpoint, whose root `tree` has, and whose last event is `tip`.
    pub fn resume(&mut self, tree: Tree, tip: Tip) {
        self.pending_checkpoints.retain(|pending| pending.checkpoint.size > tree.size);
        self.proven = tree.size;
        self.tree = tree;
        self.tip = tip;
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    pub fn next_seq(&self) -> Seq {
        self.tip.seq + 1
    }

    pub fn is_broken(&self) -> bool {
        self.first_break.is_some()
    }

    pub fn has_pending_checkpoints(&self) -> bool {
        !self.pending_checkpoints.is_empty()
    }

    /// Records a break, unless the chain has one already. `hash` is the one that is stored on the event at `seq`.
    pub fn fail(&mut self, seq: Seq, hash: Option<&str>, cause: Fault, detail: impl ToString) {
        if self.is_broken() {
            return;
        }
        self.first_break = Some(Break {
            tenant: self.tenant.clone(),
            seq,
            hash: hash.map(str::to_owned),
            cause,
            detail: detail.to_string(),
        });
    }

    /// Checks the chain's next event, and records a break if it fails.
    pub fn add(&mut self, event: &impl Row, inspection: &Inspection) {
        let hash = match self.check_next(event, inspection) {
            Ok(hash) => hash,
            Err(fault) => {
                let detail = self.describe(fault, event);
                self.fail(self.next_seq(), event.text(Column::Hash), fault, detail);
                return;
            }
        };
        self.tip = Tip { seq: self.next_seq(), hash };
        self.events += 1;
        if inspection.lacks_input {
            self.lacking_input.push(self.tip.seq);
        }
        match event.kind() {
            Some(Kind::Erased) => self.erased.join(&SeqRanges::erased_by(event)),
            Some(Kind::PolicyActivated) => {
                if let Some(policy_hash) = event.text(Column::PolicyHash) {
                    self.policies.insert(policy_hash.to_owned(), event.seq());
                }
            }
            _ => {}
        }
        let is_activation =
            event.kind() == Some(Kind::PolicyActivated) || LaterKind::of(event) == Some(LaterKind::BaselineActivated);
        if is_activation && let Some(baseline_hash) = event.baseline_hash() {
            self.policies.insert(baseline_hash.into_owned(), event.seq());
        }
        if self.has_pending_checkpoints() {
            self.new_leaves.push(hash);
            self.check_reached_checkpoints(event);
        }
    }

    /// Returns the event's hash if the event is sound and follows the tip.
    ///
    /// Of several faults, a broken link is reported first. A changed event is reported before a wrong `seq`, since the
    /// `seq` may be what was changed.
    fn check_next(&self, event: &impl Row, inspection: &Inspection) -> Result<Digest, Fault> {
        let follows_tip = chain::check_place(event, self.tip);
        if follows_tip == Err(Fault::Link) {
            return Err(Fault::Link);
        }
        let hash = inspection.hash?;
        follows_tip?;
        Ok(hash)
    }

    fn describe(&self, fault: Fault, event: &impl Row) -> String {
        match fault {
            Fault::Sequence if self.tip.seq == 0 => format!(
                "event #{} stands first; if this is an export of a range, use `precedent audit bundle` instead",
                event.seq()
            ),
            Fault::Sequence => format!("event #{} stands here", event.seq()),
            Fault::Link => "it does not link to the event before it".to_owned(),
            Fault::Payload => "an input was changed".to_owned(),
            _ => "a field was changed".to_owned(),
        }
    }

    /// Compares the tree with each checkpoint that ends at `event`.
    fn check_reached_checkpoints(&mut self, event: &impl Row) {
        let size = self.tree.size + self.new_leaves.len() as u64;
        let has_reached_one = self.pending_checkpoints.last().is_some_and(|next| next.checkpoint.size == size);
        if has_reached_one || size.is_multiple_of(LEAVES_AT_ONCE) {
            self.tree.push_all(&self.new_leaves);
            self.new_leaves.clear();
        }
        while let Some(reached) = self.pending_checkpoints.pop_if(|pending| pending.checkpoint.size == size) {
            if reached.checkpoint.root != self.tree.root() {
                self.fail(self.tip.seq, event.text(Column::Hash), Fault::Checkpoint, ROOT_MISMATCH);
            } else if reached.is_proof {
                self.proven = size;
            }
        }
    }

    /// Records a break if the chain has ended before a checkpoint does.
    pub fn check_end(&mut self) {
        let Some(largest) = self.pending_checkpoints.first() else { return };
        let detail = describe_truncation(largest.checkpoint.size, self.tip.seq);
        self.fail(self.next_seq(), None, Fault::Truncated, detail);
    }

    /// Makes the checks that need the whole chain, and adds the chain's result to `verification`.
    pub fn finish(mut self, verification: &mut Verification) {
        self.check_end();
        if let Some(seq) = self.lacking_input.first_outside(&self.erased) {
            self.fail(seq, None, Fault::PayloadMissing, "an input is gone, and no erasure is recorded for it");
        }
        verification.events += self.events;
        verification.erased += self.lacking_input.count();
        verification.chains.push(ChainState {
            tenant: self.tenant,
            seq: self.tip.seq,
            hash: self.tip.hash,
            proven: self.proven,
        });
        if let Some(first_break) = self.first_break {
            verification.breaks.push(first_break);
        }
        verification.intact = verification.breaks.is_empty();
    }
}

/// The detail of a break in a chain that ends before a checkpoint of `size` events does.
pub(super) fn describe_truncation(size: u64, last_seq: impl Display) -> String {
    format!("a signed checkpoint covers {size} events, but the chain ends at #{last_seq}")
}

/// The verifier of each chain in a file.
pub(super) type Verifiers = BTreeMap<Tenant, ChainVerifier>;

/// The tenant's verifier, which is made without checkpoints if there is none yet.
pub(super) fn verifier_of<'a>(verifiers: &'a mut Verifiers, tenant: &Tenant) -> &'a mut ChainVerifier {
    verifiers.entry(tenant.clone()).or_insert_with(|| ChainVerifier::new(tenant))
}
