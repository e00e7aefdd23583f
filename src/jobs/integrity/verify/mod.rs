//! Recomputes chains and roots, and names the first fault of each chain.

mod file;
mod range;

pub use file::file;
pub(crate) use file::{examine_file, read_export};
pub(crate) use range::BundleRange;

use super::checkpoints;
use crate::domain::{
    Damage, Error, ErrorKind, Result, Tenant,
    digest::Digest,
    event::{Column, INPUTS, Kind, Row, Seq, SeqRanges},
    merkle::Tree,
};
use crate::encoding::{
    batch::Batch,
    chain::{self, Fault, Tip},
    checkpoint::{Checkpoint, PublicKey},
};
use crate::jobs::{Progress, policies::PolicyFile};
use crate::storage::{
    archive::Archive,
    trail::{Query, Trail},
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub intact: bool,
    pub events: u64,
    /// Events whose inputs are gone, each with a record of its erasure.
    pub erased: u64,
    pub chains: Vec<ChainState>,
    pub breaks: Vec<Break>,
    /// Set when a bundle was checked against nothing but the key that it carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_signed_by: Option<String>,
}

/// A verification, with what else its reader should know.
#[derive(Debug, Serialize)]
pub(crate) struct Findings {
    #[serde(flatten)]
    pub chains: Verification,
    /// What a bundle says that it covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<BundleRange>,
    /// The chains whose newest checkpoint in the archive no trusted key has signed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub untrusted_checkpoints: Vec<Tenant>,
}

#[derive(Debug, Serialize)]
pub struct ChainState {
    pub tenant: Tenant,
    pub seq: Seq,
    pub hash: Digest,
    /// How far a checkpoint that was handed in vouches for the chain. What lies past that could have been cut off.
    pub proven: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Break {
    pub tenant: Tenant,
    pub seq: Seq,
    /// The hash on the event that stands there, if one does.
    pub hash: Option<String>,
    pub cause: Fault,
    pub detail: String,
}

/// What an event shows by itself, which can be worked out on any core.
struct Inspected {
    hash: Result<Digest, Fault>,
    lacks_input: bool,
}

fn inspect(event: &impl Row, hash: Result<Digest, Fault>) -> Inspected {
    Inspected { hash, lacks_input: INPUTS.iter().any(|(input, hash)| event.lacks(*input, *hash)) }
}

/// One chain, followed link by link.
struct Walk {
    tenant: Tenant,
    tip: Tip,
    events: u64,
    lacking: SeqRanges,
    erased: SeqRanges,
    /// Each version, and an event that activates it.
    policies: BTreeMap<String, Seq>,
    tree: Tree,
    /// Those still ahead, the nearest last, each with whether it was handed in.
    checkpoints: Vec<(Checkpoint, bool)>,
    proven: u64,
    broken: Option<Break>,
}

impl Walk {
    fn new(tenant: &Tenant, given: &[Checkpoint], archived: &[Checkpoint]) -> Self {
        let all = given
            .iter()
            .map(|checkpoint| (checkpoint, true))
            .chain(archived.iter().map(|checkpoint| (checkpoint, false)));
        let mut checkpoints: Vec<_> = all
            .filter(|(checkpoint, _)| checkpoint.tenant == *tenant && checkpoint.size > 0)
            .map(|(checkpoint, given)| (checkpoint.clone(), given))
            .collect();
        checkpoints.sort_by_key(|(checkpoint, _)| std::cmp::Reverse(checkpoint.size));
        let (lacking, erased, policies, tree) = Default::default();
        Self {
            tenant: tenant.clone(),
            tip: Tip::default(),
            events: 0,
            lacking,
            erased,
            policies,
            tree,
            checkpoints,
            proven: 0,
            broken: None,
        }
    }

    fn fail(&mut self, seq: Seq, hash: Option<&str>, cause: Fault, detail: impl ToString) {
        self.broken.get_or_insert_with(|| Break {
            tenant: self.tenant.clone(),
            seq,
            hash: hash.map(str::to_owned),
            cause,
            detail: detail.to_string(),
        });
    }

    /// Gives whether the chain still holds.
    fn take(&mut self, event: &impl Row, inspected: &Inspected) -> bool {
        let place = chain::check_place(event, self.tip);
        let hash = match if place == Err(Fault::Link) {
            Err(Fault::Link)
        } else {
            inspected.hash.and_then(|hash| place.map(|()| hash))
        } {
            Ok(hash) => hash,
            Err(fault) => {
                let detail = match fault {
                    Fault::Sequence if self.events == 0 => format!(
                        "event #{} stands first; if this is an export of a range, use `precedent audit bundle` instead",
                        event.seq()
                    ),
                    Fault::Sequence => format!("event #{} stands here", event.seq()),
                    Fault::Link => "it does not link to the event before it".to_owned(),
                    Fault::Payload => "an input was changed".to_owned(),
                    _ => "a field was changed".to_owned(),
                };
                self.fail(self.tip.seq + 1, event.text(Column::Hash), fault, detail);
                return false;
            }
        };
        (self.tip, self.events) = (Tip { seq: self.tip.seq + 1, hash }, self.events + 1);
        if inspected.lacks_input {
            self.lacking.push(self.tip.seq);
        }
        match event.kind() {
            Some(Kind::Erased) => self.erased.join(&SeqRanges::erased_by(event)),
            Some(Kind::PolicyActivated) => {
                self.policies.extend(event.text(Column::PolicyHash).map(|hash| (hash.to_owned(), event.seq())))
            }
            _ => {}
        }
        if !self.checkpoints.is_empty() {
            self.tree.push(&hash.0);
        }
        while let Some((checkpoint, given)) =
            self.checkpoints.pop_if(|(checkpoint, _)| checkpoint.size == self.tree.size)
        {
            if checkpoint.root != self.tree.root() {
                self.fail(
                    self.tip.seq,
                    event.text(Column::Hash),
                    Fault::Checkpoint,
                    "the events up to here are not those that the checkpoint signs: history was rewritten",
                );
            } else if given {
                self.proven = checkpoint.size;
            }
        }
        self.broken.is_none()
    }

    /// Fails if the chain has ended before a checkpoint does.
    fn check_end(&mut self) {
        if let Some(size) = self.checkpoints.first().map(|(checkpoint, _)| checkpoint.size) {
            self.fail(
                self.tip.seq + 1,
                None,
                Fault::Truncated,
                format!("a signed checkpoint covers {size} events, but the chain ends at #{}", self.tip.seq),
            );
        }
    }

    /// Fails if the archive's newest checkpoint is unreadable, since that may hide a cut end.
    fn check_newest_checkpoint(&mut self, stored: &checkpoints::Stored) {
        let Some(name) = &stored.unreadable else { return };
        if stored.size > self.tip.seq as u64 {
            let detail = format!(
                "{name} is unreadable, and its name says that the chain had {} events, but it ends at #{}",
                stored.size, self.tip.seq
            );
            return self.fail(self.tip.seq + 1, None, Fault::Truncated, detail);
        }
        let detail = format!(
            "{name} is unreadable, or was changed; restore it from a backup, or delete it and run `precedent audit checkpoint`"
        );
        self.fail(stored.size as Seq, None, Fault::Unreadable, detail);
    }

    /// Fails if a file of the archive holds an input that is erased, or that readers hide as if it were.
    fn check_erasures(&mut self, trail: &Trail, listed: &SeqRanges) -> Result<()> {
        let mut hidden = listed.clone();
        hidden.join(&self.erased);
        // An erasure is carried out before its event is archived, so any that is still to be done is in the log.
        let under_way = trail.tail.erased.get(&self.tenant).cloned().unwrap_or_default();
        let hidden = hidden.without(&under_way);
        let found = trail.archive.with_files(&self.tenant, |files| {
            for file in Archive::files_within(files, &hidden) {
                let open = trail.archive.open(file)?;
                if let Some(seq) = open.first_with_input(&hidden)? {
                    return Ok(Some((seq, open.name())));
                }
            }
            Ok(None)
        })?;
        match found {
            Some((seq, name)) if self.erased.contains(seq) => {
                let detail =
                    format!("its inputs were erased, but {name} holds them again; `precedent archive` removes them");
                self.fail(seq, None, Fault::Payload, detail);
            }
            Some((seq, _)) => {
                let detail = "the chain's _erased.json hides its inputs, and no erasure is recorded for it. Unless one has just begun, delete that file and run `precedent archive`";
                self.fail(seq, None, Fault::PayloadMissing, detail);
            }
            None => {}
        }
        Ok(())
    }

    fn finish(mut self, verification: &mut Verification) {
        self.check_end();
        if let Some(seq) = self.lacking.first_outside(&self.erased) {
            self.fail(seq, None, Fault::PayloadMissing, "an input is gone, and no erasure is recorded for it");
        }
        verification.events += self.events;
        verification.erased += self.lacking.count();
        verification.chains.push(ChainState {
            tenant: self.tenant,
            seq: self.tip.seq,
            hash: self.tip.hash,
            proven: self.proven,
        });
        verification.breaks.extend(self.broken);
        verification.intact = verification.breaks.is_empty();
    }
}

/// What a chain is checked against, besides itself.
#[derive(Default)]
pub struct Anchors {
    pub checkpoints: Vec<Checkpoint>,
    pub keys: Vec<PublicKey>,
}

impl Anchors {
    /// The chains that must be there, once the checkpoints' signatures have passed.
    fn tenants(&self) -> Result<BTreeSet<Tenant>> {
        self.checkpoints
            .iter()
            .map(|checkpoint| checkpoint.check(&self.keys).map(|()| checkpoint.tenant.clone()))
            .collect()
    }
}

/// A version's document must be stored, and its source, if that is, must give it.
fn check_policy(trail: &Trail, hash: &str) -> Result<()> {
    let (name, is_true) = (format!("policies/{hash}.yaml"), |source: &[u8]| {
        PolicyFile::parse("", &String::from_utf8_lossy(source)).is_ok_and(|file| file.policy.hash == hash)
    });
    match trail.policy(hash).and_then(|_| trail.archive.store.get(&name))? {
        Some(source) if !is_true(&source) => Err(Error::damaged(format!("{name} is not the source of that version"))),
        _ => Ok(()),
    }
}

pub fn trail(trail: &Trail, only: Option<&Tenant>, anchors: &Anchors, progress: &dyn Progress) -> Result<Verification> {
    examine_trail(trail, only, anchors, progress).map(|findings| findings.chains)
}

pub(crate) fn examine_trail(
    trail: &Trail,
    only: Option<&Tenant>,
    anchors: &Anchors,
    progress: &dyn Progress,
) -> Result<Findings> {
    // Whoever can cut a chain can delete these too, so they can show a fault but never prove the end.
    let in_archive = checkpoints::newest_stored(&trail.archive, only, Some(&anchors.keys))?;
    let archived: Vec<_> = in_archive.values().filter_map(|stored| stored.usable.clone()).collect();
    let mut tenants = anchors.tenants()?;
    tenants.extend(trail.tenants()?);
    for (tenant, stored) in &in_archive {
        if stored.usable.is_some() || stored.unreadable.is_some() {
            tenants.insert(tenant.clone());
        }
    }
    if let Some(only) = only {
        let known: Vec<_> = tenants.iter().map(Tenant::as_str).collect();
        tenants = [tenants
            .get(only)
            .cloned()
            .ok_or_else(|| Error::not_found(crate::domain::text::unknown("tenant", only.as_str(), &known)))?]
        .into();
    }
    if tenants.is_empty() {
        return Err(Error::not_found(format!(
            "{} holds no events, so nothing was verified; check the path, --data, --kafka and --archive",
            trail.archive.store.url
        )));
    }
    let mut verification = Verification { intact: true, ..Verification::default() };
    // These are read first, so that they hold no erasure which began after the trail was opened.
    let lists: Vec<_> = tenants.iter().map(|tenant| trail.archive.erased(tenant)).collect();
    for (tenant, listed) in tenants.iter().zip(lists) {
        let (mut walk, head) = (
            Walk::new(tenant, &anchors.checkpoints, &archived),
            trail.tail.tips.get(tenant).copied().unwrap_or_default(),
        );
        let inspect_all = |batch: &Batch| {
            batch
                .rows()
                .zip(chain::check_batch(batch, tenant))
                .map(|(row, hash)| inspect(&row, hash))
                .collect::<Vec<_>>()
        };
        let scanned =
            trail.scan(tenant, &Query { thorough: true, ..Query::whole() }, inspect_all, |batch, inspected| {
                for (row, inspected) in batch.rows().zip(&inspected) {
                    if walk.take(&row, inspected) && walk.tip.seq == head.seq && walk.tip != head {
                        walk.fail(
                            head.seq,
                            row.text(Column::Hash),
                            Fault::Checkpoint,
                            "the log ended this chain with another event: history was rewritten",
                        );
                    }
                    if walk.broken.is_some() {
                        return Ok(false);
                    }
                }
                progress.advance(batch.len() as u64).map(|()| true)
            });
        let stored = |_| {
            walk.policies.iter().try_for_each(|(hash, seq)| {
                check_policy(trail, hash).map_err(|error| error.with_damage(Damage::BadFile { seq: *seq }))
            })?;
            trail.archive.strays(tenant)?.first().map_or(Ok(()), |name| {
                Err(Error::damaged(format!("{name} is no file of this chain, yet other tools would read it")))
            })
        };
        let mut checked = scanned.and_then(stored);
        if checked.is_ok() && walk.broken.is_none() {
            checked = listed.and_then(|listed| walk.check_erasures(trail, &listed));
        }
        match checked {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let (seq, fault) = match error.damage() {
                    Some(Damage::Gap { seq } | Damage::OutOfOrder { seq }) => (seq, Fault::Sequence),
                    Some(Damage::BadFile { seq }) => (seq, Fault::Unreadable),
                    // Any other fault lies just past what was read.
                    None => (walk.tip.seq + 1, Fault::Unreadable),
                };
                walk.fail(seq, None, fault, error.description());
            }
            other => other?,
        }
        walk.check_end();
        if let Some(stored) = in_archive.get(tenant) {
            walk.check_newest_checkpoint(stored);
        }
        walk.finish(&mut verification);
    }
    let untrusted = in_archive.into_iter().filter(|(_, stored)| stored.is_untrusted).map(|(tenant, _)| tenant);
    Ok(Findings { chains: verification, range: None, untrusted_checkpoints: untrusted.collect() })
}
