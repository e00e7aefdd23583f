//! Checks a bundle's outline: that its events lie in the trees which the reader's checkpoints sign, and that no decision
//! of its range lies outside it.

use super::Walk;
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
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

#[derive(Debug, Serialize)]
pub(crate) struct BundleRange {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub tenant: Option<Tenant>,
    pub made_at: Option<Time>,
    /// False for a bundle from before ranges were signed: anyone could have edited its range.
    pub signed: bool,
    /// Whether the events on each side show that no decision of the range is left out.
    pub complete: bool,
}

pub(super) struct RangeCheck<'a> {
    header: &'a Header,
    given: Vec<&'a Checkpoint>,
    /// The chains that have shown a decision from before the range, and from after it.
    bounded_below: BTreeSet<Tenant>,
    bounded_above: BTreeSet<Tenant>,
}

/// Where an outline fails, and how.
type Flaw = (Seq, Fault, String);

impl<'a> RangeCheck<'a> {
    pub fn new(header: &'a Header, checkpoints: &'a [Checkpoint], only: Option<&Tenant>) -> Self {
        let given =
            checkpoints.iter().filter(|checkpoint| only.is_none_or(|only| *only == checkpoint.tenant)).collect();
        Self { header, given, bounded_below: BTreeSet::new(), bounded_above: BTreeSet::new() }
    }

    /// The checkpoints that the walk over a chain's events must answer for. With no outline, that is all of them.
    pub fn checkpoints_within(&self, sizes: RangeInclusive<u64>) -> Vec<Checkpoint> {
        let is_within = |size| self.header.coverage.is_none() || sizes.contains(&size);
        self.given.iter().filter(|checkpoint| is_within(checkpoint.size)).copied().cloned().collect()
    }

    /// Takes note of an event of the bundle, or of an envelope.
    pub fn see(&mut self, event: &Event) {
        let manifest = &self.header.manifest;
        if !Row::kind(event).is_some_and(Kind::keeps_time) {
            return;
        }
        if manifest.since.is_some_and(|since| event.at < since) {
            self.bounded_below.insert(event.tenant.clone());
        }
        if manifest.until.is_some_and(|until| event.at >= until) {
            self.bounded_above.insert(event.tenant.clone());
        }
    }

    /// Follows each outline once the events are walked. A fault breaks that chain's walk.
    pub fn finish(mut self, walks: &mut BTreeMap<Tenant, Walk>) -> Result<BundleRange> {
        let header = self.header;
        let (since, until) = (header.manifest.since, header.manifest.until);
        let Some(coverage) = &header.coverage else {
            return Ok(BundleRange { since, until, tenant: None, made_at: None, signed: false, complete: false });
        };
        let is_covered = |tenant: &Tenant| coverage.tenant.as_ref().is_none_or(|only| only == tenant);
        if !self.given.is_empty() && !self.given.iter().any(|checkpoint| is_covered(&checkpoint.tenant)) {
            return Err(Error::input("none of the checkpoints is of the bundle's tenant; give one that is"));
        }
        self.given.retain(|checkpoint| is_covered(&checkpoint.tenant) && checkpoint.size > 0);
        let mut lengths = BTreeMap::new();
        let mut complete = true;
        for outline in &coverage.chains {
            let tenant = &outline.tenant;
            match self.follow(outline, walks.get(tenant)) {
                Ok(length) => _ = lengths.insert(tenant.clone(), length),
                Err((seq, fault, detail)) => walk_of(walks, tenant).fail(seq, None, fault, detail),
            }
            let hides = |parts: &[Part]| parts.iter().any(|part| matches!(part, Part::Subtree(..)));
            // With no events of its own in the bundle, a chain's whole outline is in `before`.
            let ends = if walks.contains_key(tenant) {
                &outline.after[..]
            } else {
                &outline.before[outline.before.len().saturating_sub(1)..]
            };
            let is_bounded_below =
                self.bounded_below.contains(tenant) || !hides(&outline.before[..outline.before.len().min(1)]);
            let is_bounded_above = self.bounded_above.contains(tenant) || !hides(ends);
            complete &= tenant.is_defaults() || (is_bounded_below && is_bounded_above);
        }
        if walks.values().all(|walk| walk.broken.is_none() && walk.checkpoints.is_empty()) {
            self.account_for_the_rest(coverage, &lengths, walks)?;
        }
        let made_at = Some(coverage.made_at);
        Ok(BundleRange { since, until, tenant: coverage.tenant.clone(), made_at, signed: true, complete })
    }

    /// Rebuilds a chain's tree from its outline, and gives its size. Checkpoints that it passes are ticked off.
    fn follow(&mut self, outline: &Outline, walk: Option<&Walk>) -> Result<u64, Flaw> {
        let mut tree = Tree::default();
        self.grow(&mut tree, &outline.tenant, &outline.before)?;
        let stretch = self.header.manifest.chains.iter().find(|stretch| stretch.tenant == outline.tenant);
        if let Some((stretch, walk)) = stretch.zip(walk) {
            if tree != stretch.tree {
                return Err((
                    stretch.before.seq,
                    Fault::Checkpoint,
                    "the bundle's outline contradicts its events".to_owned(),
                ));
            }
            // A walk that ends early has a fault of its own to report.
            if walk.broken.is_some() || !walk.checkpoints.is_empty() {
                return Ok(tree.size);
            }
            let walked = tree.size + 1..=walk.tree.size;
            self.given.retain(|checkpoint| checkpoint.tenant != outline.tenant || !walked.contains(&checkpoint.size));
            tree = walk.tree.clone();
        }
        self.grow(&mut tree, &outline.tenant, &outline.after)?;
        Ok(tree.size)
    }

    fn grow(&mut self, tree: &mut Tree, tenant: &Tenant, parts: &[Part]) -> Result<(), Flaw> {
        for part in parts {
            let seq = (tree.size as Seq).saturating_add(1);
            match part {
                Part::Subtree(size, root) if tree.push_subtree(*size, *root) => {}
                Part::Subtree(..) => {
                    return Err((seq, Fault::Unreadable, "the bundle's outline is malformed".to_owned()));
                }
                Part::Envelope(line) => {
                    self.push_envelope(tree, tenant, line).map_err(|(fault, detail)| (seq, fault, detail))?
                }
            }
            let is_here = |checkpoint: &mut &Checkpoint| checkpoint.tenant == *tenant && checkpoint.size == tree.size;
            if self.given.extract_if(.., is_here).any(|checkpoint| checkpoint.root != tree.root()) {
                let detail = "the events up to here are not those that the checkpoint signs: history was rewritten";
                return Err((tree.size as Seq, Fault::Checkpoint, detail.to_owned()));
            }
        }
        Ok(())
    }

    fn push_envelope(&mut self, tree: &mut Tree, tenant: &Tenant, line: &str) -> Result<(), (Fault, String)> {
        let event = event_json::parse(line).map_err(|error| (Fault::Unreadable, error.to_string()))?;
        let hash = chain::check(&event, tenant, &mut String::new());
        let hash = hash.map_err(|fault| (fault, "an event of the bundle's outline was changed".to_owned()))?;
        let manifest = &self.header.manifest;
        if manifest.since.is_none_or(|since| event.at >= since) && manifest.until.is_none_or(|until| event.at < until) {
            return Err((Fault::Truncated, "it lies in the bundle's range, but is left out".to_owned()));
        }
        self.see(&event);
        tree.push(&hash.0);
        Ok(())
    }

    /// No checkpoint may go unchecked in silence.
    fn account_for_the_rest(
        &self,
        coverage: &Coverage,
        lengths: &BTreeMap<Tenant, u64>,
        walks: &mut BTreeMap<Tenant, Walk>,
    ) -> Result<()> {
        let is_open_ended = self.header.manifest.until.is_none_or(|until| until > coverage.made_at);
        for Checkpoint { tenant, size, .. } in &self.given {
            let length = lengths.get(tenant).copied().unwrap_or(0);
            if *size > length && is_open_ended {
                let detail = format!("a signed checkpoint covers {size} events, but the chain ends at #{length}");
                walk_of(walks, tenant).fail(length as Seq + 1, None, Fault::Truncated, detail);
                continue;
            }
            let why = if *size > length {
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

fn walk_of<'a>(walks: &'a mut BTreeMap<Tenant, Walk>, tenant: &Tenant) -> &'a mut Walk {
    walks.entry(tenant.clone()).or_insert_with(|| Walk::new(tenant, &[], &[]))
}
