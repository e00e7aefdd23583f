//! Verifies the trail: each chain's events, and the policies, erasures and checkpoints that the archive keeps for it.

use super::{
    anchors::Anchors,
    findings::{Findings, Verification},
    manifest::ManifestCheck,
    verifier::{ChainVerifier, Inspection},
};
use crate::domain::{
    Damage, Error, ErrorKind, Result, Tenant,
    event::{Column, Row, Seq, SeqRanges},
    index::Facts,
    merkle::Tree,
    text,
};
use crate::encoding::{
    batch::Batch,
    chain::{self, Fault, Tip},
    checkpoint::Checkpoint,
};
use crate::jobs::{
    Progress,
    integrity::checkpoints::{self, Stored},
    policies::PolicyFile,
};
use crate::storage::{
    archive::Archive,
    trail::{Query, Subtrees, Trail},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Which events a verification reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Those after each chain's largest given checkpoint. A chain that has none is read whole.
    AfterCheckpoints,
}

/// Verifies every chain of the trail, or `only` one. A fault in a chain is a finding, and not an error.
pub fn trail(trail: &Trail, only: Option<&Tenant>, anchors: &Anchors, progress: &dyn Progress) -> Result<Verification> {
    let findings = examine_trail(trail, only, anchors, Extent::Whole, progress)?;
    Ok(findings.chains)
}

/// Like [`trail()`], but also tells which chains have checkpoints that no trusted key has signed.
pub(crate) fn examine_trail(
    trail: &Trail,
    only: Option<&Tenant>,
    anchors: &Anchors,
    extent: Extent,
    progress: &dyn Progress,
) -> Result<Findings> {
    // Someone who can cut a chain can also delete the archive's checkpoints. So those checkpoints can show a fault, but
    // they never prove where the chain ends.
    let stored_checkpoints = checkpoints::newest_stored(&trail.archive, only, Some(&anchors.keys))?;
    let tenants = tenants_to_verify(trail, only, anchors, &stored_checkpoints)?;

    // These lists are all read before the slow scans, so that they hold no erasure which began after the trail was
    // opened.
    let erasure_lists: Vec<_> = tenants.iter().map(|tenant| trail.archive.erased(tenant)).collect();

    let mut verification = Verification { intact: true, ..Verification::default() };
    let mut not_read = BTreeMap::new();
    let mut given_by_tenant = BTreeMap::<&Tenant, Vec<Checkpoint>>::new();
    for checkpoint in &anchors.checkpoints {
        given_by_tenant.entry(&checkpoint.tenant).or_default().push(checkpoint.clone());
    }
    for (tenant, erasure_list) in tenants.iter().zip(erasure_lists) {
        let given = given_by_tenant.remove(tenant).unwrap_or_default();
        let stored = stored_checkpoints.get(tenant);
        let archived = stored.and_then(|stored| stored.usable.clone());
        let mut verifier = ChainVerifier::with_checkpoints(tenant, &given, archived.as_slice());
        if extent == Extent::AfterCheckpoints
            && let Some((tree, tip)) = state_at_largest(trail, tenant, &given)?
        {
            not_read.insert(tenant.clone(), tip.seq);
            verifier.resume(tree, tip);
        }

        let mut manifest_check = ManifestCheck::read(&trail.archive, tenant, verifier.tip.seq)?;
        match verify_chain(trail, &mut verifier, &mut manifest_check, erasure_list, progress) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => record_damage(&mut verifier, &error),
            Err(error) => return Err(error),
        }
        verifier.check_end();
        if let Some(stored) = stored {
            check_newest_checkpoint(&mut verifier, stored);
        }
        if let Some(mismatch) = manifest_check.finish(verifier.tip) {
            verifier.fail(mismatch.seq, None, mismatch.fault, mismatch.detail);
        }
        verifier.finish(&mut verification);
    }

    let untrusted = stored_checkpoints.into_iter().filter(|(_, stored)| stored.is_untrusted);
    let untrusted_checkpoints = untrusted.map(|(tenant, _)| tenant).collect();
    Ok(Findings { chains: verification, range: None, untrusted_checkpoints, not_read })
}

/// The tree and the tip that a chain had at the largest of its checkpoints, found with a few reads.
///
/// They come from the archive, but the signed root vouches for them. `None` if they do not give that root, or if a
/// smaller checkpoint disagrees. The whole chain must then be read, which finds the fault, if there is one.
fn state_at_largest(trail: &Trail, tenant: &Tenant, checkpoints: &[Checkpoint]) -> Result<Option<(Tree, Tip)>> {
    let mut ascending: Vec<&Checkpoint> = checkpoints.iter().filter(|checkpoint| checkpoint.size > 0).collect();
    ascending.sort_by_key(|checkpoint| checkpoint.size);
    let mut subtrees = Subtrees::new(trail, tenant);
    let mut tree = Tree::default();
    let mut state = None;
    for checkpoint in ascending {
        if checkpoint.size > tree.size {
            // The last leaf is added by itself, so that the root vouches for its hash too.
            let last_leaf = checkpoint.size - 1;
            let hash = match subtrees.grow(&mut tree, 0, last_leaf).and_then(|()| subtrees.hash(last_leaf)) {
                Ok(hash) => hash,
                Err(error) if error.kind() == ErrorKind::Damaged => return Ok(None),
                Err(error) => return Err(error),
            };
            tree.push(&hash.0);
            state = Some((tree.clone(), Tip { seq: checkpoint.size as Seq, hash }));
        }
        if tree.root() != checkpoint.root {
            return Ok(None);
        }
    }
    Ok(state)
}

/// The tenants that have events, checkpoints or a manifest. The last two show a chain that was deleted whole.
fn tenants_to_verify(
    trail: &Trail,
    only: Option<&Tenant>,
    anchors: &Anchors,
    stored_checkpoints: &BTreeMap<Tenant, Stored>,
) -> Result<BTreeSet<Tenant>> {
    let mut tenants = anchors.checked_tenants()?;
    tenants.extend(trail.tenants()?);
    for (tenant, stored) in stored_checkpoints {
        if stored.usable.is_some() || stored.unreadable.is_some() {
            tenants.insert(tenant.clone());
        }
    }
    if let Some(only) = only {
        if !tenants.contains(only) {
            let known: Vec<&str> = tenants.iter().map(Tenant::as_str).collect();
            return Err(Error::not_found(text::unknown("tenant", only.as_str(), &known)));
        }
        return Ok(BTreeSet::from([only.clone()]));
    }
    if tenants.is_empty() {
        return Err(Error::not_found(format!(
            "{} holds no events, so nothing was verified; check the path, --data, --kafka and --archive",
            trail.archive.store.url
        )));
    }
    Ok(tenants)
}

/// `erasure_list` is the result of reading the chain's `_erased.json`. An error in it counts only if the chain has no
/// earlier fault.
fn verify_chain(
    trail: &Trail,
    verifier: &mut ChainVerifier,
    manifest_check: &mut ManifestCheck,
    erasure_list: Result<Arc<SeqRanges>>,
    progress: &dyn Progress,
) -> Result<()> {
    let not_read = SeqRanges(vec![(0, verifier.tip.seq)]);
    check_events(trail, verifier, manifest_check, progress)?;
    for (hash, seq) in &verifier.policies {
        check_policy(trail, hash).map_err(|error| error.with_damage(Damage::BadFile { seq: *seq }))?;
    }
    if let Some(name) = trail.archive.strays(verifier.tenant())?.first() {
        return Err(Error::damaged(format!("{name} is no file of this chain, yet other tools would read it")));
    }
    if !verifier.is_broken() {
        let listed = erasure_list?.without(&not_read);
        check_erasures(trail, verifier, &listed)?;
    }
    Ok(())
}

/// Passes the chain's events to the verifier, up to the first break.
fn check_events(
    trail: &Trail,
    verifier: &mut ChainVerifier,
    manifest_check: &mut ManifestCheck,
    progress: &dyn Progress,
) -> Result<()> {
    let tenant = verifier.tenant().clone();
    let log_tip = trail.tail.tips.get(&tenant).copied().unwrap_or_default();
    let query = Query { thorough: true, ..Query::whole().seqs(verifier.next_seq(), Seq::MAX) };
    let inspect_batch = |batch: &Batch| {
        let rows: Vec<_> = batch.rows().collect();
        let hashes = chain::check_batch(batch, &tenant);
        let inspections: Vec<_> = rows.iter().zip(hashes).map(|(row, hash)| Inspection::new(row, hash)).collect();
        (inspections, Facts::of_each(&rows))
    };
    trail.scan(&tenant, &query, inspect_batch, |batch, (inspections, all_facts)| {
        for ((row, inspection), facts) in batch.rows().zip(&inspections).zip(&all_facts) {
            verifier.add(&row, inspection);
            if verifier.tip.seq == log_tip.seq && verifier.tip != log_tip {
                let detail = "the log ended this chain with another event: history was rewritten";
                verifier.fail(log_tip.seq, row.text(Column::Hash), Fault::Checkpoint, detail);
            }
            if verifier.is_broken() {
                return Ok(false);
            }
            manifest_check.take(facts, verifier.tip.hash);
        }
        progress.advance(batch.len() as u64)?;
        Ok(true)
    })?;
    Ok(())
}

/// A version's document must be stored. If its source is stored too, the source must compile to that version.
fn check_policy(trail: &Trail, hash: &str) -> Result<()> {
    trail.policy(hash)?;
    let source_name = format!("policies/{hash}.yaml");
    let Some(source) = trail.archive.store.get(&source_name)? else { return Ok(()) };
    match PolicyFile::parse("", &String::from_utf8_lossy(&source)) {
        Ok(file) if file.policy.hash == hash => Ok(()),
        _ => Err(Error::damaged(format!("{source_name} is not the source of that version"))),
    }
}

/// An input that readers hide, although a file of the archive still holds it.
struct HiddenInput {
    seq: Seq,
    file_name: String,
}

/// Records a break if a file of the archive holds an input that is erased, or that readers hide as if it were.
/// `listed` is the content of the chain's `_erased.json`.
fn check_erasures(trail: &Trail, verifier: &mut ChainVerifier, listed: &SeqRanges) -> Result<()> {
    let mut hidden = listed.clone();
    hidden.join(&verifier.erased);
    // An erasure is carried out before its event is archived, so any that is still to be done is in the log.
    let under_way = trail.tail.erased.get(verifier.tenant()).cloned().unwrap_or_default();
    let should_be_gone = hidden.without(&under_way);

    let found = find_hidden_input(&trail.archive, verifier.tenant(), &should_be_gone)?;
    let Some(HiddenInput { seq, file_name }) = found else { return Ok(()) };
    if verifier.erased.contains(seq) {
        let detail =
            format!("its inputs were erased, but {file_name} holds them again; `precedent archive` removes them");
        verifier.fail(seq, None, Fault::Payload, detail);
    } else {
        let detail = "the chain's _erased.json hides its inputs, and no erasure is recorded for it. Unless one has just begun, delete that file and run `precedent archive`";
        verifier.fail(seq, None, Fault::PayloadMissing, detail);
    }
    Ok(())
}

fn find_hidden_input(archive: &Archive, tenant: &Tenant, hidden: &SeqRanges) -> Result<Option<HiddenInput>> {
    archive.with_files(tenant, |files| {
        for file in Archive::files_within(files, hidden) {
            let open = archive.open(file)?;
            if let Some(seq) = open.first_with_input(hidden)? {
                return Ok(Some(HiddenInput { seq, file_name: open.name() }));
            }
        }
        Ok(None)
    })
}

/// Records an error of the kind `Damaged` as the chain's break.
fn record_damage(verifier: &mut ChainVerifier, error: &Error) {
    let detail = error.description();
    match error.damage() {
        Some(Damage::Gap { seq } | Damage::OutOfOrder { seq }) => verifier.fail(seq, None, Fault::Sequence, detail),
        Some(Damage::BadFile { seq }) => verifier.fail(seq, None, Fault::Unreadable, detail),
        // An error that names no event lies just past the events that were read.
        None => verifier.fail(verifier.next_seq(), None, Fault::Unreadable, detail),
    }
}

/// Records a break if the archive's newest checkpoint is unreadable, since that may hide that the chain was cut short.
fn check_newest_checkpoint(verifier: &mut ChainVerifier, stored: &Stored) {
    let Some(name) = &stored.unreadable else { return };
    let last_seq = verifier.tip.seq;
    if stored.size > last_seq as u64 {
        let detail = format!(
            "{name} is unreadable, and its name says that the chain had {} events, but it ends at #{last_seq}",
            stored.size
        );
        verifier.fail(last_seq + 1, None, Fault::Truncated, detail);
    } else {
        let detail = format!(
            "{name} is unreadable, or was changed; restore it from a backup, or delete it and run `precedent audit checkpoint`"
        );
        verifier.fail(stored.size as Seq, None, Fault::Unreadable, detail);
    }
}
