//! A bundle: a range of the trail that verifies and replays with nothing else. It is a manifest line, then an export.

use super::UNWRITABLE;
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::Digest,
    event::{Column, FORMAT, Kind, Row, Runs, Seq, check_format},
    merkle::Tree,
    policy::Policy,
    time::{Span, Time},
};
use crate::encoding::{chain::Tip, event_json};
use crate::jobs::{Progress, checkpoints, selection::Selection};
use crate::storage::{
    keys::Keys,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, io::Write};

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The format's version.
    pub bundle: i64,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub public_key: String,
    pub chains: Vec<Stretch>,
    /// Documents by hash.
    pub policies: BTreeMap<String, String>,
}

/// The part of one chain that a bundle holds.
#[derive(Serialize, Deserialize)]
pub struct Stretch {
    pub tenant: Tenant,
    /// The event before the first, and the tree up to it.
    pub before: Tip,
    pub tree: Tree,
    /// Set if actions were left out: none of them is later than this.
    pub whole_after: Option<Time>,
    /// Signs the tree up to the last event.
    pub checkpoint: String,
    /// Proofs of later erasures that explain absent inputs.
    pub erasures: Vec<String>,
}

impl Manifest {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_slice(line).or_damaged("the bundle's manifest is unreadable")?;
        check_format(manifest.bundle).map(|()| manifest)
    }

    pub fn check_policies(&self) -> Result<()> {
        match self.policies.iter().find(|(hash, document)| !Digest::of(document).is(hash)) {
            Some((hash, _)) => {
                Err(Error::damaged(format!("the bundle's policy {} was changed", crate::domain::text::quote(hash))))
            }
            None => Ok(()),
        }
    }
}

/// Packs the selection's tenants and times, with the earlier events that their limits count, or `lookback` if longer.
pub fn bundle(
    trail: &Trail,
    keys: &Keys,
    selection: &Selection,
    lookback: Option<Span>,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<u64> {
    let key = keys.signing_key()?;
    let mut manifest = Manifest {
        bundle: FORMAT,
        since: selection.since,
        until: selection.until,
        public_key: key.public().to_string(),
        ..Manifest::default()
    };
    let mut spans = Vec::new();
    for tenant in selection.tenants(trail)? {
        let (mut span, mut window) = (None::<(Seq, Seq)>, lookback.map_or(0, |span| span.0));
        trail.rows(&tenant, &selection.query(&[Column::PolicyHash]), |row| {
            if selection.in_range(row.at()) {
                span = Some((span.map_or(row.seq(), |(first, _)| first), row.seq()));
                if let Some(hash) = row.text(Column::PolicyHash).filter(|hash| !manifest.policies.contains_key(*hash)) {
                    manifest.policies.insert(hash.to_owned(), trail.policy(hash)?);
                }
            }
            Ok(true)
        })?;
        let Some((mut first, last)) = span else { continue };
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
        // Signing the whole chain first shows that it agrees with all that was signed before, so its start does too.
        let whole = checkpoints::sign(trail, keys, &tenant)?;
        let (mut tree, mut start) = (Tree::default(), (Tip::default(), Tree::default()));
        checkpoints::hashes(trail, &tenant, 1, last, |tip| {
            tree.push(&tip.hash.0);
            if tip.seq == first - 1 {
                start = (tip, tree.clone());
            }
            Ok(())
        })?;
        let later =
            trail.find(&tenant, &Query::of(&[Column::Kind, Column::Detail]).seqs(last + 1, Seq::MAX), |row| {
                Runs::erased_by(row).overlaps(first, last)
            })?;
        let erasures = later
            .iter()
            .map(|erasure| Ok(checkpoints::prove(trail, erasure, whole.clone())?.to_string()))
            .collect::<Result<_>>()?;
        manifest.chains.push(Stretch {
            checkpoint: key.sign(&tenant, tree.size, tree.root()).note,
            tenant: tenant.clone(),
            before: start.0,
            tree: start.1,
            whole_after,
            erasures,
        });
        spans.push((tenant, first, last));
    }
    if spans.is_empty() {
        return Err(Error::not_found("no event lies in that range; widen --since or --until"));
    }
    writeln!(out, "{}", serde_json::to_string(&manifest).or_failed(UNWRITABLE)?).or_failed(UNWRITABLE)?;
    for (tenant, first, last) in &spans {
        trail.rows(tenant, &Query::whole().seqs(*first, *last), |row| {
            writeln!(out, "{}", event_json::line(row))
                .or_failed(UNWRITABLE)
                .and_then(|()| progress.advance(1))
                .map(|()| true)
        })?;
    }
    Ok(spans.iter().map(|(_, first, last)| (last - first + 1) as u64).sum())
}
