//! Builds the part of a bundle's header that shows what lies outside the bundle.
//!
//! Each chain is outlined from its first event to the last that it had when the bundle was made. Most of an outline is
//! hashes of Merkle subtrees, cut so that each known checkpoint's root can be computed. Next to the range come
//! envelopes, which are events without their inputs, out to the nearest decision on each side. A chain's decisions are
//! in order of time, so those two decisions show that no decision of the range lies further out.

use crate::domain::{
    Result, Tenant,
    event::{Column, Kind, Row, Seq},
    merkle::{Tree, largest_subtree},
};
use crate::encoding::{
    bundle::{Outline, Part},
    event_json,
};
use crate::jobs::{integrity::checkpoints, query::selection::Selection};
use crate::storage::trail::{Query, Trail};
use std::{collections::BTreeSet, mem, ops::RangeInclusive};

/// The most envelopes on each side of a range. Past that, only the signature vouches for that side.
const ENVELOPES_MAX: Seq = 2000;
/// An empty range before a chain's first event.
const NO_EVENTS: RangeInclusive<Seq> = RangeInclusive::new(1, 0);

/// Outlines one chain.
pub(super) struct Outliner<'a> {
    pub trail: &'a Trail,
    pub tenant: &'a Tenant,
    pub selection: &'a Selection,
    /// The length of the chain when the bundle was made.
    pub length: Seq,
    /// The sizes of the checkpoints whose roots must be computable from the outline.
    pub checkpoint_sizes: BTreeSet<u64>,
}

impl Outliner<'_> {
    /// Outlines a chain around the events that the bundle holds. `in_force` is the hash of the tenant's policy.
    pub fn outline_around(&self, bundled: RangeInclusive<Seq>, in_force: String) -> Result<Outline> {
        let (first, last) = bundled.into_inner();
        let (first_shown, last_shown) = self.widen_to_nearest_decisions(first, last)?.into_inner();
        let mut before = self.subtrees(1..=first_shown - 1)?;
        before.extend(self.envelopes(first_shown..=first - 1)?);
        let mut after = self.envelopes(last + 1..=last_shown)?;
        after.extend(self.subtrees(last_shown + 1..=self.length)?);
        Ok(Outline { tenant: self.tenant.clone(), in_force, before, after })
    }

    /// Outlines a chain of which the bundle holds no event. `in_force` is the hash of the tenant's policy.
    pub fn outline_whole(&self, in_force: String) -> Result<Outline> {
        let shown = match self.nearest_decisions()? {
            Some(nearest) if nearest.end() - nearest.start() <= ENVELOPES_MAX => nearest,
            _ => NO_EVENTS,
        };
        let (first_shown, last_shown) = shown.into_inner();
        let mut before = self.subtrees(1..=first_shown - 1)?;
        before.extend(self.envelopes(first_shown..=last_shown)?);
        before.extend(self.subtrees(last_shown + 1..=self.length)?);
        Ok(Outline { tenant: self.tenant.clone(), in_force, before, after: Vec::new() })
    }

    /// Widens the bundled events on each side to the nearest decision, unless that takes too many envelopes.
    fn widen_to_nearest_decisions(&self, first: Seq, last: Seq) -> Result<RangeInclusive<Seq>> {
        let Some(nearest) = self.nearest_decisions()? else { return Ok(first..=last) };
        let (before, after) = nearest.into_inner();
        let is_in_reach = |distance: Seq| (0..=ENVELOPES_MAX).contains(&distance);
        let first_shown = if is_in_reach(first - before) { before } else { first };
        let last_shown = if is_in_reach(after - last) { after } else { last };
        Ok(first_shown..=last_shown)
    }

    /// From the last decision before the selected times to the first decision after them. Where a side has none, the
    /// chain's end stands in. `None` for the default policy's chain, which holds no decisions.
    fn nearest_decisions(&self) -> Result<Option<RangeInclusive<Seq>>> {
        if self.tenant.is_defaults() {
            return Ok(None);
        }
        let mut first = 1;
        let mut last = self.length;
        let query = Query::of(&[Column::Kind, Column::At]).seqs(1, self.length);
        self.trail.rows(self.tenant, &query, |row| {
            if !row.kind().is_some_and(Kind::keeps_time) {
                return Ok(true);
            }
            if self.selection.since.is_some_and(|since| row.at() < since) {
                first = row.seq();
            }
            if self.selection.until.is_some_and(|until| row.at() >= until) {
                last = row.seq();
                return Ok(false);
            }
            Ok(true)
        })?;
        Ok(Some(first..=last))
    }

    fn envelopes(&self, seqs: RangeInclusive<Seq>) -> Result<Vec<Part>> {
        let seqs: Vec<_> = seqs.collect();
        let mut parts = Vec::new();
        for mut event in self.trail.events(self.tenant, &seqs)? {
            event.drop_inputs();
            parts.push(Part::Envelope(event_json::line(&event)));
        }
        Ok(parts)
    }

    /// Covers these events with the largest subtrees that cross no checkpoint.
    fn subtrees(&self, seqs: RangeInclusive<Seq>) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        if seqs.is_empty() {
            return Ok(parts);
        }
        let (first, last) = seqs.into_inner();
        let mut subtree = Tree::default();
        let mut full_size = 0;
        checkpoints::hashes(self.trail, self.tenant, first, last, |tip| {
            if subtree.size == 0 {
                full_size = self.subtree_size(tip.seq, last);
            }
            subtree.push(&tip.hash.0);
            if subtree.size == full_size {
                let root = mem::take(&mut subtree).root();
                parts.push(Part::Subtree(full_size, root));
            }
            Ok(())
        })?;
        Ok(parts)
    }

    /// The size of the largest subtree that starts at `first`, and passes neither `last` nor the next checkpoint.
    fn subtree_size(&self, first: Seq, last: Seq) -> u64 {
        let leaves_before = first as u64 - 1;
        let end = match self.checkpoint_sizes.range(first as u64..).next() {
            Some(next_checkpoint) => (last as u64).min(*next_checkpoint),
            None => last as u64,
        };
        largest_subtree(leaves_before, end)
    }
}
