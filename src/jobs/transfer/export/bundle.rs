//! A bundle: a range of the trail that verifies and replays with nothing else. It is a manifest line, then an export.

use super::{UNWRITABLE, coverage::Outliner};
use crate::domain::{
    Context, Error, Result,
    event::{Column, FORMAT, Kind, Row, Seq, SeqRanges},
    merkle::Tree,
    policy::Policy,
    time::Span,
};
use crate::encoding::{
    bundle::{BundledChain, Coverage, Header, Manifest},
    chain::Tip,
    checkpoint::Checkpoint,
    event_json,
};
use crate::jobs::{PolicyCache, Progress, integrity::checkpoints, policies, query::selection::Selection};
use crate::storage::{
    keys::Keys,
    now,
    trail::{EvidenceChecker, Query, Trail},
};
use std::{collections::BTreeMap, io::Write};

/// A bundle can be checked against this many of each chain's newest checkpoints, and this many over all chains.
const CUTS_PER_CHAIN_MAX: usize = 1000;
const CUTS_MAX: usize = 10_000;

/// Packs the selection's tenants and times, with the earlier events that their limits count, or `lookback` if longer.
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

/// `bundle`, for a reader who holds these checkpoints, which the archive may lack.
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
    let mut coverage = Coverage { made_at: now(), tenant: selection.tenant.clone(), chains: Vec::new() };
    let mut manifest = Manifest {
        bundle: FORMAT,
        since: selection.since,
        until: selection.until,
        public_key: key.public().to_string(),
        ..Manifest::default()
    };
    let mut spans = Vec::new();
    let mut roots = Vec::new();
    let tenants = selection.tenants(trail)?;
    let archived = checkpoints::names(&trail.archive, selection.tenant.as_ref())?;
    let cuts_per_chain = (CUTS_MAX / tenants.len().max(1)).clamp(1, CUTS_PER_CHAIN_MAX);
    let mut in_force_documents = BTreeMap::new();
    for tenant in tenants {
        // Signing the whole chain first shows that it agrees with all that was signed before, so its start does too.
        let whole = checkpoints::sign(trail, keys, &tenant)?;
        let length = whole.size as Seq;
        let newest = archived.get(&tenant).into_iter().flatten().rev().take(cuts_per_chain).map(|(size, _)| *size);
        let held = held_by_reader.iter().filter(|held| held.tenant == tenant).map(|held| held.size);
        let cuts = newest.chain(held).collect();
        let mut outliner = Outliner { trail, tenant: &tenant, selection, held: None, length, cuts };
        let in_force = policies::current(trail, &tenant, &PolicyCache::default())?;
        in_force_documents.insert(in_force.hash.clone(), in_force.document.clone());
        let (mut span, mut window) = (None::<(Seq, Seq)>, lookback.map_or(0, |span| span.0));
        window = in_force.trackers.iter().map(|tracker| tracker.window.0).fold(window, i64::max);
        trail.rows(&tenant, &selection.query(&[Column::PolicyHash]).seqs(1, length), |row| {
            if selection.in_range(row.at()) {
                span = Some((span.map_or(row.seq(), |(first, _)| first), row.seq()));
                if let Some(hash) = row.text(Column::PolicyHash).filter(|hash| !manifest.policies.contains_key(*hash)) {
                    manifest.policies.insert(hash.to_owned(), trail.policy(hash)?);
                }
            }
            Ok(true)
        })?;
        let Some((mut first, last)) = span else {
            coverage.chains.push(outliner.outline(in_force.hash.clone())?);
            continue;
        };
        for document in manifest.policies.values() {
            window =
                Policy::from_document(document)?.trackers.iter().map(|tracker| tracker.window.0).fold(window, i64::max);
        }
        let since = selection.since.unwrap_or_default().minus(window);
        trail.rows(
            &tenant,
            &Query { since, ..Query::of(&[Column::At, Column::Kind, Column::PolicyHash]).seqs(1, first) },
            |row| {
                if row.at() > since && (row.seq() >= first || row.kind().is_some_and(Kind::keeps_time)) {
                    first = first.min(row.seq());
                    if let Some(hash) =
                        row.text(Column::PolicyHash).filter(|hash| !manifest.policies.contains_key(*hash))
                    {
                        manifest.policies.insert(hash.to_owned(), trail.policy(hash)?);
                    }
                }
                Ok(true)
            },
        )?;
        let mut whole_after = None;
        trail.rows(&tenant, &Query::of(&[Column::At, Column::Kind]).seqs(1, first - 1), |row| {
            whole_after = row.kind().is_some_and(Kind::keeps_time).then(|| row.at()).or(whole_after);
            Ok(true)
        })?;
        outliner.held = Some(first..=last);
        coverage.chains.push(outliner.outline(in_force.hash.clone())?);
        let (mut tree, mut start) = (Tree::default(), (Tip::default(), Tree::default()));
        checkpoints::hashes(trail, &tenant, 1, last, |tip| {
            tree.push(&tip.hash.0);
            if tip.seq == first - 1 {
                start = (tip, tree.clone());
            }
            Ok(())
        })?;
        let later = trail.find(&tenant, &Query::of(&[Column::Kind, Column::Detail]).seqs(last + 1, length), |row| {
            SeqRanges::erased_by(row).overlaps(first, last)
        })?;
        let erasures = later
            .iter()
            .map(|erasure| Ok(checkpoints::prove(trail, erasure, whole.clone())?.to_string()))
            .collect::<Result<_>>()?;
        manifest.chains.push(BundledChain {
            checkpoint: String::new(),
            tenant: tenant.clone(),
            before: start.0,
            tree: start.1,
            whole_after,
            erasures,
        });
        roots.push(tree.root());
        spans.push((tenant, first, last));
    }
    if spans.is_empty() {
        return Err(Error::not_found("no event lies in that range; widen --since or --until"));
    }
    manifest.policies.extend(in_force_documents);
    let mut header = Header { manifest, coverage: Some(coverage) };
    let digest = header.digest()?;
    for ((chain, root), (.., last)) in header.manifest.chains.iter_mut().zip(roots).zip(&spans) {
        chain.checkpoint = key.sign_in_bundle(digest, &chain.tenant, *last as u64, root).note;
    }
    writeln!(out, "{}", serde_json::to_string(&header).or_failed(UNWRITABLE)?).or_failed(UNWRITABLE)?;
    for (tenant, first, last) in &spans {
        let mut checker = EvidenceChecker::new(trail, tenant);
        trail.rows(tenant, &Query::whole().seqs(*first, *last), |row| {
            checker.check(row)?;
            writeln!(out, "{}", event_json::line(row))
                .or_failed(UNWRITABLE)
                .and_then(|()| progress.advance(1))
                .map(|()| true)
        })?;
    }
    Ok(spans.iter().map(|(_, first, last)| (last - first + 1) as u64).sum())
}
