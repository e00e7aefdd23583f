//! The part of a bundle's header that shows what lies outside the bundle.
//!
//! Each chain is outlined from its first event to the last that it had when the bundle was made. Most of that is hashes
//! of subtrees, cut so that each known checkpoint's root can be computed. Next to the range come envelopes: events
//! without their inputs, out to the nearest decision on each side. A chain's decisions are in order of time, so those
//! two show that no decision of the range lies further out.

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
use std::{collections::BTreeSet, ops::RangeInclusive};

/// The most envelopes on each side of a range. Past that, only the signature vouches for that side.
const ENVELOPES_MAX: Seq = 2000;

/// What an outline is drawn from.
pub(super) struct Outliner<'a> {
    pub trail: &'a Trail,
    pub tenant: &'a Tenant,
    pub selection: &'a Selection,
    /// The events that the bundle holds.
    pub held: Option<RangeInclusive<Seq>>,
    pub length: Seq,
    /// The sizes of the checkpoints that the outline must lead to.
    pub cuts: BTreeSet<u64>,
}

impl Outliner<'_> {
    pub fn outline(&self, in_force: String) -> Result<Outline> {
        let shown = self.shown()?;
        let mut before = Vec::new();
        let mut after = Vec::new();
        self.subtrees(1..=*shown.start() - 1, &mut before)?;
        match &self.held {
            Some(held) => {
                self.envelopes(*shown.start()..=*held.start() - 1, &mut before)?;
                self.envelopes(*held.end() + 1..=*shown.end(), &mut after)?;
                self.subtrees(*shown.end() + 1..=self.length, &mut after)?;
            }
            None => {
                self.envelopes(shown.clone(), &mut before)?;
                self.subtrees(*shown.end() + 1..=self.length, &mut before)?;
            }
        }
        Ok(Outline { tenant: self.tenant.clone(), in_force, before, after })
    }

    /// The events that appear one by one, whole or as envelopes.
    fn shown(&self) -> Result<RangeInclusive<Seq>> {
        // The default policy's chain holds no decisions.
        let (mut first, mut last) = if self.tenant.is_defaults() { (1, 0) } else { self.nearest_decisions()? };
        let Some(held) = &self.held else {
            return Ok(if last - first > ENVELOPES_MAX { RangeInclusive::new(1, 0) } else { first..=last });
        };
        if self.tenant.is_defaults() || !(0..=ENVELOPES_MAX).contains(&(*held.start() - first)) {
            first = *held.start();
        }
        if !(0..=ENVELOPES_MAX).contains(&(last - *held.end())) {
            last = *held.end();
        }
        Ok(first..=last)
    }

    /// The last decision before the range and the first after it; the chain's ends where there is none.
    fn nearest_decisions(&self) -> Result<(Seq, Seq)> {
        let mut first = 1;
        let mut last = self.length;
        self.trail.rows(self.tenant, &Query::of(&[Column::Kind, Column::At]).seqs(1, self.length), |row| {
            if !row.kind().is_some_and(Kind::keeps_time) {
                return Ok(true);
            }
            if self.selection.since.is_some_and(|since| row.at() < since) {
                first = row.seq();
            }
            let is_after = self.selection.until.is_some_and(|until| row.at() >= until);
            if is_after {
                last = row.seq();
            }
            Ok(!is_after)
        })?;
        Ok((first, last))
    }

    fn envelopes(&self, seqs: RangeInclusive<Seq>, parts: &mut Vec<Part>) -> Result<()> {
        for mut event in self.trail.events(self.tenant, &seqs.collect::<Vec<_>>())? {
            event.drop_inputs();
            parts.push(Part::Envelope(event_json::line(&event)));
        }
        Ok(())
    }

    fn subtrees(&self, seqs: RangeInclusive<Seq>, parts: &mut Vec<Part>) -> Result<()> {
        if seqs.is_empty() {
            return Ok(());
        }
        let end = *seqs.end() as u64;
        let mut subtree = Tree::default();
        let mut size = 0;
        checkpoints::hashes(self.trail, self.tenant, *seqs.start(), *seqs.end(), |tip| {
            if subtree.size == 0 {
                let start = tip.seq as u64 - 1;
                let next_cut = self.cuts.range(start + 1..).next().map_or(end, |cut| end.min(*cut));
                size = largest_subtree(start, next_cut);
            }
            subtree.push(&tip.hash.0);
            if subtree.size == size {
                parts.push(Part::Subtree(size, std::mem::take(&mut subtree).root()));
            }
            Ok(())
        })
    }
}
