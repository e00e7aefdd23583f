//! Checks a bundle's outlines, which stand for the parts of each chain that the bundle leaves out.
//!
//! An outline consists of the roots of subtrees, and of the envelopes of single events. With the bundle's own events it
//! rebuilds the chain's whole tree. That shows that those events lie in the trees which the given checkpoints
//! sign, and that no decision in the bundle's time range is left out.

use super::{
    findings::BundleRange,
    verifier::{ChainVerifier, ROOT_MISMATCH, Verifiers, describe_truncation, verifier_of},
};
use crate::domain::{
    Error, Result, Tenant,
    event::{Event, Kind, Row, Seq},
    merkle::Tree,
    time::Time,
};
use crate::encoding::{
    bundle::{Coverage, Header, Outline, Part},
    chain::{self, Fault},
    checkpoint::Checkpoint,
    event_json,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

pub(super) struct RangeCheck<'a> {
    header: &'a Header,
    /// The given checkpoints that have not been compared with a tree yet.
    unchecked: Vec<&'a Checkpoint>,
    /// The chains that have shown a decision from before the range.
    seen_before_range: BTreeSet<Tenant>,
    /// The chains that have shown a decision from after the range.
    seen_after_range: BTreeSet<Tenant>,
}

/// Where an outline fails, and how.
struct OutlineFault {
    seq: Seq,
    fault: Fault,
    detail: String,
}

impl OutlineFault {
    fn new(seq: Seq, fault: Fault, detail: impl ToString) -> Self {
        Self { seq, fault, detail: detail.to_string() }
    }
}

impl<'a> RangeCheck<'a> {
    pub fn new(header: &'a Header, checkpoints: &'a [Checkpoint], only: Option<&Tenant>) -> Self {
        let is_wanted = |checkpoint: &&Checkpoint| only.is_none_or(|only| *only == checkpoint.tenant);
        Self {
            header,
            unchecked: checkpoints.iter().filter(is_wanted).collect(),
            seen_before_range: BTreeSet::new(),
            seen_after_range: BTreeSet::new(),
        }
    }

    /// The checkpoints that a chain's verifier must check, if the bundle's events take the tree through `sizes`. If the
    /// bundle has no outlines, nothing else can check a checkpoint, so all are returned.
    pub fn checkpoints_within(&self, sizes: RangeInclusive<u64>) -> Vec<Checkpoint> {
        let has_outlines = self.header.coverage.is_some();
        let mut checkpoints = Vec::new();
        for &checkpoint in &self.unchecked {
            if !has_outlines || sizes.contains(&checkpoint.size) {
                checkpoints.push(checkpoint.clone());
            }
        }
        checkpoints
    }

    /// Notes whether an event of the bundle, or an envelope of an outline, bounds the range.
    ///
    /// Only the kinds of event that move the tenant's clock count, since only their times never fall along a chain.
    pub fn note_event(&mut self, event: &Event) {
        if !Row::kind(event).is_some_and(Kind::keeps_time) {
            return;
        }
        if self.is_before_range(event.at) {
            self.seen_before_range.insert(event.tenant.clone());
        }
        if self.is_after_range(event.at) {
            self.seen_after_range.insert(event.tenant.clone());
        }
    }

    fn is_before_range(&self, at: Time) -> bool {
        self.header.manifest.since.is_some_and(|since| at < since)
    }

    fn is_after_range(&self, at: Time) -> bool {
        self.header.manifest.until.is_some_and(|until| at >= until)
    }

    /// Checks each outline, once all of the bundle's events have been verified. A fault in an outline becomes the break
    /// of its chain.
    pub fn finish(mut self, verifiers: &mut Verifiers) -> Result<BundleRange> {
        let header = self.header;
        let since = header.manifest.since;
        let until = header.manifest.until;
        let Some(coverage) = &header.coverage else {
            return Ok(BundleRange { since, until, tenant: None, made_at: None, signed: false, complete: false });
        };
        self.keep_covered_checkpoints(coverage)?;

        let mut lengths = BTreeMap::new();
        let mut complete = true;
        for outline in &coverage.chains {
            let tenant = &outline.tenant;
            match self.rebuild_tree(outline, verifiers.get(tenant)) {
                Ok(length) => {
                    lengths.insert(tenant.clone(), length);
                }
                Err(OutlineFault { seq, fault, detail }) => {
                    verifier_of(verifiers, tenant).fail(seq, None, fault, detail)
                }
            }
            // The chain of the default policy holds no decisions, so none can be left out of it.
            if !tenant.is_defaults() && !self.is_bounded(outline, verifiers) {
                complete = false;
            }
        }

        // After a fault, some checkpoints may not have been reached, and the fault is the finding that matters.
        if verifiers.values().all(has_passed) {
            self.account_for_unchecked(coverage, &lengths, verifiers)?;
        }
        let tenant = coverage.tenant.clone();
        Ok(BundleRange { since, until, tenant, made_at: Some(coverage.made_at), signed: true, complete })
    }

    /// Drops the checkpoints that are empty or of a tenant that the bundle was not made for. Fails if checkpoints were
    /// given, and all are of such tenants.
    fn keep_covered_checkpoints(&mut self, coverage: &Coverage) -> Result<()> {
        let is_covered =
            |checkpoint: &Checkpoint| coverage.tenant.as_ref().is_none_or(|only| *only == checkpoint.tenant);
        if !self.unchecked.is_empty() && !self.unchecked.iter().any(|checkpoint| is_covered(checkpoint)) {
            return Err(Error::input("none of the checkpoints is of the bundle's tenant; give one that is"));
        }
        self.unchecked.retain(|checkpoint| is_covered(checkpoint) && checkpoint.size > 0);
        Ok(())
    }

    /// Whether, on each side of the range, the chain has shown a decision or has no events hidden in a subtree.
    fn is_bounded(&self, outline: &Outline, verifiers: &Verifiers) -> bool {
        let tenant = &outline.tenant;
        let is_subtree = |part: &Part| matches!(part, Part::Subtree(..));
        let hides_start = outline.before.first().is_some_and(is_subtree);
        let hides_end = if verifiers.contains_key(tenant) {
            outline.after.iter().any(is_subtree)
        } else {
            // A chain with no events in the bundle has its whole outline in `before`.
            outline.before.last().is_some_and(is_subtree)
        };
        let is_bounded_below = !hides_start || self.seen_before_range.contains(tenant);
        let is_bounded_above = !hides_end || self.seen_after_range.contains(tenant);
        is_bounded_below && is_bounded_above
    }

    /// Rebuilds a chain's tree from its outline and its verified events, and returns the tree's size. Each checkpoint
    /// that is matched on the way is removed from `unchecked`.
    fn rebuild_tree(&mut self, outline: &Outline, verifier: Option<&ChainVerifier>) -> Result<u64, OutlineFault> {
        let tenant = &outline.tenant;
        let mut tree = Tree::default();
        self.add_parts(&mut tree, tenant, &outline.before)?;

        let bundled = self.header.manifest.chains.iter().find(|chain| chain.tenant == *tenant);
        if let Some(bundled) = bundled
            && let Some(verifier) = verifier
        {
            if tree != bundled.tree {
                let detail = "the bundle's outline contradicts its events";
                return Err(OutlineFault::new(bundled.before.seq, Fault::Checkpoint, detail));
            }
            // A verifier that ended early has a fault of its own to report.
            if !has_passed(verifier) {
                return Ok(tree.size);
            }
            // The verifier has already checked the checkpoints that end at one of the bundle's events.
            let verified = tree.size + 1..=verifier.tree.size;
            self.unchecked.retain(|checkpoint| checkpoint.tenant != *tenant || !verified.contains(&checkpoint.size));
            tree = verifier.tree.clone();
        }

        self.add_parts(&mut tree, tenant, &outline.after)?;
        Ok(tree.size)
    }

    fn add_parts(&mut self, tree: &mut Tree, tenant: &Tenant, parts: &[Part]) -> Result<(), OutlineFault> {
        for part in parts {
            let seq = (tree.size as Seq).saturating_add(1);
            match part {
                Part::Subtree(size, root) => {
                    let fits = tree.push_subtree(*size, *root);
                    if !fits {
                        return Err(OutlineFault::new(seq, Fault::Unreadable, "the bundle's outline is malformed"));
                    }
                }
                Part::Envelope(line) => self.add_envelope(tree, tenant, seq, line)?,
            }
            self.check_reached_checkpoints(tree, tenant)?;
        }
        Ok(())
    }

    fn add_envelope(&mut self, tree: &mut Tree, tenant: &Tenant, seq: Seq, line: &str) -> Result<(), OutlineFault> {
        let event = event_json::parse(line).map_err(|error| OutlineFault::new(seq, Fault::Unreadable, error))?;
        let hash = chain::check(&event, tenant, &mut String::new())
            .map_err(|fault| OutlineFault::new(seq, fault, "an event of the bundle's outline was changed"))?;
        if !self.is_before_range(event.at) && !self.is_after_range(event.at) {
            return Err(OutlineFault::new(seq, Fault::Truncated, "it lies in the bundle's range, but is left out"));
        }
        self.note_event(&event);
        tree.push(&hash.0);
        Ok(())
    }

    /// Compares the tree with each of the tenant's checkpoints of the same size, and removes those from `unchecked`.
    fn check_reached_checkpoints(&mut self, tree: &Tree, tenant: &Tenant) -> Result<(), OutlineFault> {
        let is_reached = |checkpoint: &mut &Checkpoint| checkpoint.tenant == *tenant && checkpoint.size == tree.size;
        for checkpoint in self.unchecked.extract_if(.., is_reached) {
            if checkpoint.root != tree.root() {
                return Err(OutlineFault::new(tree.size as Seq, Fault::Checkpoint, ROOT_MISMATCH));
            }
        }
        Ok(())
    }

    /// Reports each checkpoint that could not be compared with a tree, so that none is ignored in silence. `lengths`
    /// holds the length of each chain when the bundle was made.
    fn account_for_unchecked(
        &self,
        coverage: &Coverage,
        lengths: &BTreeMap<Tenant, u64>,
        verifiers: &mut Verifiers,
    ) -> Result<()> {
        // A bundle whose range had not ended when it was made claims to reach the end of each chain.
        let is_open_ended = !self.is_after_range(coverage.made_at);
        for Checkpoint { tenant, size, .. } in &self.unchecked {
            let length = lengths.get(tenant).copied().unwrap_or(0);
            let is_past_end = *size > length;
            if is_past_end && is_open_ended {
                let detail = describe_truncation(*size, length);
                verifier_of(verifiers, tenant).fail(length as Seq + 1, None, Fault::Truncated, detail);
                continue;
            }
            let why = if is_past_end {
                format!("the chain had {length} when the bundle was made")
            } else {
                "the bundle was not made for it".to_owned()
            };
            return Err(Error::failed(format!(
                "the bundle cannot be checked against the checkpoint of {size} events of {tenant}, since {why}; give an earlier checkpoint, or have the bundle made again with `precedent audit bundle --checkpoint FILE`"
            )));
        }
        Ok(())
    }
}

/// Whether a verifier has found no fault, and has reached all of its checkpoints.
fn has_passed(verifier: &ChainVerifier) -> bool {
    !verifier.is_broken() && !verifier.has_pending_checkpoints()
}
