//! Writes a bundle: a range of the trail that verifies and replays with nothing else. It is a header line, followed by
//! the events as JSON Lines.

use super::{coverage::Outliner, errors::UNWRITABLE};
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::Digest,
    event::{Column, FORMAT, Kind, Row, Seq, SeqRanges},
    merkle::Tree,
    policy::Policy,
    proposal::message::MessageKind,
    time::{Span, Time},
    view::Details,
};
use crate::encoding::{
    bundle::{BundledChain, Coverage, Header, Manifest},
    chain::Tip,
    checkpoint::Checkpoint,
    event_json,
};
use crate::jobs::{
    PolicyCache, Progress,
    integrity::checkpoints,
    policies,
    query::{origins::start_of_continued_sessions, selection::Selection},
};
use crate::storage::{
    keys::Keys,
    now,
    trail::{EvidenceChecker, Query, Trail},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    ops::RangeInclusive,
};

/// A bundle can be checked against at most this many of each chain's newest archived checkpoints.
const CHECKPOINTS_PER_CHAIN_MAX: usize = 1000;
/// The same limit over all chains. The chains share it equally, though each gets at least one checkpoint.
const CHECKPOINTS_MAX: usize = 10_000;

/// Packs the selection's tenants and times, and gives the number of events. The bundle also holds the earlier events
/// that limits count, or those within `lookback` if that is longer.
pub fn bundle(
    trail: &Trail,
    keys: &Keys,
    selection: &Selection,
    lookback: Option<Span>,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<u64> {
    bundle_for(&[], trail, keys, selection, lookback, out, progress)
}

/// Makes a bundle that can also be checked against checkpoints which its reader holds, and the archive may lack.
pub(crate) fn bundle_for(
    held_by_reader: &[Checkpoint],
    trail: &Trail,
    keys: &Keys,
    selection: &Selection,
    lookback: Option<Span>,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<u64> {
    let key = checkpoints::signing_key(&trail.archive, keys)?;
    let mut planner = BundlePlanner::new(trail, keys, selection, lookback, key.public().to_string());
    let tenants = selection.tenants(trail)?;
    let archived = checkpoints::names(&trail.archive, selection.tenant.as_ref())?;
    let checkpoints_per_chain = (CHECKPOINTS_MAX / tenants.len().max(1)).clamp(1, CHECKPOINTS_PER_CHAIN_MAX);
    for tenant in &tenants {
        let newest_first = archived.get(tenant).into_iter().flatten().rev();
        let mut sizes: BTreeSet<_> = newest_first.take(checkpoints_per_chain).map(|(size, _)| *size).collect();
        sizes.extend(held_by_reader.iter().filter(|held| held.tenant == *tenant).map(|held| held.size));
        planner.add_chain(tenant, sizes)?;
    }
    let (mut header, ranges) = planner.finish()?;

    let digest = header.digest()?;
    for (chain, range) in header.manifest.chains.iter_mut().zip(&ranges) {
        chain.checkpoint = key.sign_in_bundle(digest, &chain.tenant, range.last as u64, range.root).note;
    }
    let header_line = serde_json::to_string(&header).or_failed(UNWRITABLE)?;
    writeln!(out, "{header_line}").or_failed(UNWRITABLE)?;

    let mut count = 0;
    for range in &ranges {
        write_events(trail, range, out, progress)?;
        count += (range.last - range.first + 1) as u64;
    }
    Ok(count)
}

/// The events of one chain that a bundle holds, with both ends included.
struct BundledRange {
    tenant: Tenant,
    first: Seq,
    last: Seq,
    /// The root of the chain's Merkle tree up to `last`.
    root: Digest,
}

fn write_events(trail: &Trail, range: &BundledRange, out: &mut dyn Write, progress: &dyn Progress) -> Result<()> {
    let mut checker = EvidenceChecker::new(trail, &range.tenant);
    let query = Query::whole().seqs(range.first, range.last);
    trail.rows(&range.tenant, &query, |row| {
        checker.check(row)?;
        writeln!(out, "{}", event_json::line(row)).or_failed(UNWRITABLE)?;
        progress.advance(1)?;
        Ok(true)
    })?;
    Ok(())
}

/// Chooses the events of each chain, and builds the header that describes them.
struct BundlePlanner<'a> {
    trail: &'a Trail,
    keys: &'a Keys,
    selection: &'a Selection,
    lookback: Option<Span>,
    /// Its `policies` are those that the bundled events name, until `finish` adds those in force.
    manifest: Manifest,
    coverage: Coverage,
    /// The document of each tenant's policy in force, by hash.
    in_force_documents: BTreeMap<String, String>,
    /// One range for each of the manifest's chains, in the same order.
    ranges: Vec<BundledRange>,
}

impl<'a> BundlePlanner<'a> {
    fn new(
        trail: &'a Trail,
        keys: &'a Keys,
        selection: &'a Selection,
        lookback: Option<Span>,
        public_key: String,
    ) -> Self {
        let coverage = Coverage { made_at: now(), tenant: selection.tenant.clone(), chains: Vec::new() };
        let manifest = Manifest {
            bundle: FORMAT,
            since: selection.since,
            until: selection.until,
            public_key,
            ..Manifest::default()
        };
        let in_force_documents = BTreeMap::new();
        Self { trail, keys, selection, lookback, manifest, coverage, in_force_documents, ranges: Vec::new() }
    }

    /// Adds a chain's outline, and its events if any lie in the selected times.
    fn add_chain(&mut self, tenant: &Tenant, checkpoint_sizes: BTreeSet<u64>) -> Result<()> {
        let trail = self.trail;
        // Signing the whole chain checks that it agrees with all that was signed before, so any start of it does too.
        let whole_chain = checkpoints::sign(trail, self.keys, tenant)?;
        let length = whole_chain.size as Seq;
        let outliner = Outliner { trail, tenant, selection: self.selection, length, checkpoint_sizes };
        let in_force = policies::current(trail, tenant, &PolicyCache::default())?;
        self.in_force_documents.insert(in_force.hash.clone(), in_force.document.clone());

        let Some(selected) = self.find_selected(tenant, length)? else {
            self.coverage.chains.push(outliner.outline_whole(in_force.hash.clone())?);
            return Ok(());
        };
        let (first_selected, last) = selected.into_inner();
        let lookback_millis = self.lookback_millis(tenant, &in_force)?;
        let first = self.extend_back(tenant, first_selected, lookback_millis)?;
        let (first, whole_after) = include_leading_messages(trail, tenant, first)?;
        self.coverage.chains.push(outliner.outline_around(first..=last, in_force.hash.clone())?);

        let hashes = ChainHashes::of(trail, tenant, first, last)?;
        let erasures = prove_later_erasures(trail, tenant, first, last, &whole_chain)?;
        self.manifest.chains.push(BundledChain {
            // The checkpoint signs the digest of the rest of the header, so it is filled in last.
            checkpoint: String::new(),
            tenant: tenant.clone(),
            before: hashes.tip_before,
            tree: hashes.tree_before,
            whole_after,
            erasures,
        });
        self.ranges.push(BundledRange { tenant: tenant.clone(), first, last, root: hashes.root });
        Ok(())
    }

    /// Finds the first and the last event in the selected times, and keeps the policies that such events name.
    fn find_selected(&mut self, tenant: &Tenant, length: Seq) -> Result<Option<RangeInclusive<Seq>>> {
        let query = self.selection.query(&[Column::PolicyHash, Column::Detail]).seqs(1, length);
        let mut first = None;
        let mut last = 0;
        self.trail.rows(tenant, &query, |row| {
            if self.selection.in_range(row.at()) {
                first.get_or_insert(row.seq());
                last = row.seq();
                self.keep_policy_of(row)?;
            }
            Ok(true)
        })?;
        Ok(first.map(|first| first..=last))
    }

    /// How far before the selected times the bundle must reach: the longest window of the policy in force and of the
    /// policies kept so far, or the lookback that was asked for if that is longer.
    ///
    /// If one of them reads origins, it is at least back to the start of each session that goes on in those times.
    fn lookback_millis(&self, tenant: &Tenant, in_force: &Policy) -> Result<i64> {
        let asked_for = self.lookback.map_or(0, |span| span.0);
        let mut millis = at_least_longest_window(asked_for, in_force);
        let mut reads_origins = in_force.reads_origins();
        for document in self.manifest.policies.values() {
            let policy = Policy::from_document(document)?;
            millis = at_least_longest_window(millis, &policy);
            reads_origins |= policy.reads_origins();
        }
        if reads_origins && let Some(since) = self.selection.since {
            millis = millis.max(since.0 - start_of_continued_sessions(self.trail, tenant, since, None)?.0);
        }
        Ok(millis)
    }

    /// Gives the earliest action within the lookback, or `first` if there is none. Keeps the policies that the added
    /// events name.
    fn extend_back(&mut self, tenant: &Tenant, mut first: Seq, lookback_millis: i64) -> Result<Seq> {
        let since = self.selection.since.unwrap_or_default().minus(lookback_millis);
        let query = Query {
            since,
            ..Query::of(&[Column::At, Column::Kind, Column::PolicyHash, Column::Detail]).seqs(1, first)
        };
        self.trail.rows(tenant, &query, |row| {
            // Only an event that moves the tenant's clock is sure to be in order of time, so no other can be the start.
            if row.at() > since && (row.seq() >= first || row.kind().is_some_and(Kind::keeps_time)) {
                first = first.min(row.seq());
                self.keep_policy_of(row)?;
            }
            Ok(true)
        })?;
        Ok(first)
    }

    fn keep_policy_of(&mut self, row: &impl Row) -> Result<()> {
        for hash in row.text(Column::PolicyHash).into_iter().chain(row.baseline_hash().as_deref()) {
            if !self.manifest.policies.contains_key(hash) {
                let document = self.trail.policy(hash)?;
                self.manifest.policies.insert(hash.to_owned(), document);
            }
        }
        Ok(())
    }

    /// Gives the header, whose chains are not signed yet, and the events that it describes.
    fn finish(mut self) -> Result<(Header, Vec<BundledRange>)> {
        if self.ranges.is_empty() {
            return Err(Error::not_found("no event lies in that range; widen --since or --until"));
        }
        self.manifest.policies.extend(self.in_force_documents);
        let header = Header { manifest: self.manifest, coverage: Some(self.coverage) };
        Ok((header, self.ranges))
    }
}

/// Raises `millis` to the longest window of the policy's trackers.
fn at_least_longest_window(millis: i64, policy: &Policy) -> i64 {
    policy.trackers.iter().map(|tracker| tracker.window.0).fold(millis, i64::max)
}

/// Moves a bundle's start back over the prompts and the receipts that follow the last action before it. Gives the new
/// start, and the time of that action.
fn include_leading_messages(trail: &Trail, tenant: &Tenant, first: Seq) -> Result<(Seq, Option<Time>)> {
    let query = Query::of(&[Column::At, Column::Kind]).seqs(1, first - 1);
    let mut start = first;
    let mut time = None;
    trail.rows(tenant, &query, |row| {
        if row.kind().is_some_and(Kind::keeps_time) {
            time = Some(row.at());
            start = first;
        } else if matches!(MessageKind::of(row), Some(MessageKind::Prompt | MessageKind::Receipt)) {
            start = start.min(row.seq());
        }
        Ok(true)
    })?;
    Ok((start, time))
}

/// The hashes that tie a range of events to the rest of its chain.
struct ChainHashes {
    /// The event before the range.
    tip_before: Tip,
    /// The Merkle tree of the events before the range.
    tree_before: Tree,
    /// The root of the tree up to the end of the range.
    root: Digest,
}

impl ChainHashes {
    fn of(trail: &Trail, tenant: &Tenant, first: Seq, last: Seq) -> Result<Self> {
        let mut tree = Tree::default();
        let mut tip_before = Tip::default();
        let mut tree_before = Tree::default();
        checkpoints::hashes(trail, tenant, 1, last, |tip| {
            tree.push(&tip.hash.0);
            if tip.seq == first - 1 {
                tip_before = tip;
                tree_before = tree.clone();
            }
            Ok(())
        })?;
        Ok(Self { tip_before, tree_before, root: tree.root() })
    }
}

/// Proves each erasure that follows the range and removed inputs from it, so that a reader can tell why those inputs
/// are absent.
fn prove_later_erasures(
    trail: &Trail,
    tenant: &Tenant,
    first: Seq,
    last: Seq,
    whole_chain: &Checkpoint,
) -> Result<Vec<String>> {
    let query = Query::of(&[Column::Kind, Column::Detail]).seqs(last + 1, whole_chain.size as Seq);
    let erasures = trail.find(tenant, &query, |row| SeqRanges::erased_by(row).overlaps(first, last))?;
    let mut proofs = Vec::new();
    for erasure in &erasures {
        let proof = checkpoints::prove(trail, erasure, whole_chain.clone())?;
        proofs.push(proof.to_string());
    }
    Ok(proofs)
}
