//! Verifies an export or a bundle on its own, without the archive or the log.

use super::{
    anchors::Anchors,
    export_reader::read_export,
    findings::{Findings, Verification},
    range::RangeCheck,
    verifier::{ChainVerifier, Inspection, Verifiers, verifier_of},
};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, SeqRanges},
};
use crate::encoding::{
    bundle::BundledChain,
    chain::{self, Fault},
    checkpoint::{Checkpoint, Proof, PublicKey},
};
use crate::jobs::{Progress, integrity::checkpoints};
use crate::storage::input::Input;
use std::collections::BTreeMap;

/// Verifies every chain in a file, or reports on `only` one. A fault in a chain is a finding, and not an error.
pub fn file(input: Input, only: Option<&Tenant>, anchors: &Anchors, progress: &dyn Progress) -> Result<Verification> {
    let findings = examine_file(input, only, anchors, progress)?;
    Ok(findings.chains)
}

/// Like [`file()`], but also tells what range a bundle covers.
pub(crate) fn examine_file(
    input: Input,
    only: Option<&Tenant>,
    anchors: &Anchors,
    progress: &dyn Progress,
) -> Result<Findings> {
    let name = input.name.clone();
    let (header, events) = read_export(input)?;
    let anchored_tenants = anchors.checked_tenants()?;
    let mut verification = Verification { intact: true, ..Verification::default() };
    let mut file_verifier = FileVerifier::default();

    // If a bundle has outlines, the range check accounts for every given checkpoint. In any other file, the events must
    // reach each of them.
    let has_outlines = header.as_ref().is_some_and(|header| header.coverage.is_some());
    if !has_outlines {
        for tenant in anchored_tenants {
            let verifier = ChainVerifier::with_checkpoints(&tenant, &anchors.checkpoints, &[]);
            file_verifier.chains.insert(tenant, verifier);
        }
    }

    if let Some(header) = &header {
        let manifest = &header.manifest;
        let mut keys = anchors.keys.clone();
        if keys.is_empty() {
            keys.push(manifest.public_key.parse()?);
            verification.self_signed_by = Some(manifest.public_key.clone());
        }
        manifest.check_policies()?;
        let range_check = RangeCheck::new(header, &anchors.checkpoints, only);
        for chain in &manifest.chains {
            let verifier = bundled_chain_verifier(chain, &keys, &range_check, &name)?;
            file_verifier.chains.insert(chain.tenant.clone(), verifier);
        }
        file_verifier.range_check = Some(range_check);
    }

    for (_, event) in events {
        progress.advance(1)?;
        match event {
            Ok(event) => file_verifier.add_event(&event),
            Err(error) => file_verifier.add_unreadable_line(error),
        }
    }

    let FileVerifier { mut chains, range_check, .. } = file_verifier;
    let range = match range_check {
        Some(range_check) => Some(range_check.finish(&mut chains)?),
        None => None,
    };
    if let Some(only) = only {
        chains.retain(|tenant, _| tenant == only);
    }
    if chains.is_empty() {
        return Err(Error::input(format!("{name} holds no events; `precedent audit export` writes a file to verify")));
    }
    for verifier in chains.into_values() {
        verifier.finish(&mut verification);
    }
    Ok(Findings { chains: verification, range, untrusted_checkpoints: Vec::new(), not_read: BTreeMap::new() })
}

/// Checks what a bundle's manifest says of one chain. Returns a verifier that starts where the bundle's part of that
/// chain does.
fn bundled_chain_verifier(
    chain: &BundledChain,
    keys: &[PublicKey],
    range_check: &RangeCheck,
    file_name: &str,
) -> Result<ChainVerifier> {
    let mut checkpoints = Checkpoint::parse_all(&chain.checkpoint)?;
    for checkpoint in &checkpoints {
        checkpoint.check(keys)?;
    }
    let own = &checkpoints[0];
    if own.tenant != chain.tenant || !chain.tree.is_well_formed() || chain.tree.size != chain.before.seq as u64 {
        return Err(Error::damaged(format!("{file_name}: the manifest of {} contradicts itself", chain.tenant)));
    }
    let bundled_sizes = chain.tree.size + 1..=own.size;
    checkpoints.extend(range_check.checkpoints_within(bundled_sizes));

    let mut verifier = ChainVerifier::with_checkpoints(&chain.tenant, &checkpoints, &[]);
    verifier.tip = chain.before;
    verifier.tree = chain.tree.clone();

    // An erasure may have been recorded after the bundle's last event, so the bundle carries a proof of it.
    for text in &chain.erasures {
        let proof = Proof::parse(text)?;
        proof.checkpoint.check(keys)?;
        let erasure = checkpoints::proven_event(&proof)?;
        if erasure.tenant == chain.tenant {
            verifier.erased.join(&SeqRanges::erased_by(&erasure));
        }
    }
    Ok(verifier)
}

/// Passes each line of a file to the verifier of its chain.
#[derive(Default)]
struct FileVerifier<'a> {
    chains: Verifiers,
    /// Set only for a bundle.
    range_check: Option<RangeCheck<'a>>,
    /// The chain that the line before was counted to.
    previous_tenant: Option<Tenant>,
    /// A buffer that hashing uses again for each event.
    scratch: String,
}

impl FileVerifier<'_> {
    fn add_event(&mut self, event: &Event) {
        let tenant = self.chain_of(event).clone();
        let is_bundle = self.range_check.is_some();
        let is_known_chain = self.chains.contains_key(&tenant);
        let verifier = verifier_of(&mut self.chains, &tenant);
        let stored_hash = Some(event.hash.as_str());
        if is_bundle && !is_known_chain {
            verifier.fail(event.seq, stored_hash, Fault::Checkpoint, "the bundle has no checkpoint for this chain");
        } else if is_bundle && !verifier.has_pending_checkpoints() {
            verifier.fail(event.seq, stored_hash, Fault::Checkpoint, "it lies past the bundle's checkpoint");
        } else if !verifier.is_broken() {
            let hash = chain::check(event, &tenant, &mut self.scratch);
            verifier.add(event, &Inspection::new(event, hash));
            if let Some(range_check) = &mut self.range_check {
                range_check.note_event(event);
            }
        }
        self.previous_tenant = Some(tenant);
    }

    /// An event belongs to the chain of the line before if it links to that chain's tip. So an event whose tenant was
    /// changed is reported in its own chain.
    fn chain_of<'e>(&'e self, event: &'e Event) -> &'e Tenant {
        if let Some(previous) = &self.previous_tenant {
            let tip = self.chains[previous].tip;
            if tip.seq > 0 && tip.hash.is(&event.prev_hash) {
                return previous;
            }
        }
        &event.tenant
    }

    /// A line that is not an event names no tenant, so it breaks the chain of the line before.
    fn add_unreadable_line(&mut self, error: Error) {
        let tenant = self.previous_tenant.get_or_insert_default();
        let verifier = verifier_of(&mut self.chains, tenant);
        let fault = if error.kind() == ErrorKind::Damaged { Fault::Content } else { Fault::Unreadable };
        verifier.fail(verifier.next_seq(), None, fault, error);
    }
}
