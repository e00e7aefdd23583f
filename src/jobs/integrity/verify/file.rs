//! Verifies an export or a bundle on its own.

use super::{Anchors, Findings, Verification, Walk, inspect, range::RangeCheck};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, SeqRanges},
};
use crate::encoding::{
    bundle::Header,
    chain::{self, Fault},
    checkpoint::{Checkpoint, Proof},
    event_json,
};
use crate::jobs::{Progress, integrity::checkpoints};
use crate::storage::input::{Input, Record};
use std::collections::BTreeMap;

/// A bundle's first line holds its policies.
const LINE_BYTES_MAX: usize = 64 << 20;

type Numbered = (u64, Result<Event>);

/// The manifest, if there is one, and the events with their lines.
pub(crate) fn read_export(input: Input) -> Result<(Option<Header>, impl Iterator<Item = Numbered>)> {
    let name = input.name.clone();
    let mut records = input.records(LINE_BYTES_MAX).peekable();
    let first = records
        .next_if(|record| matches!(record, Ok(Record { bytes: Some(bytes), .. }) if bytes.starts_with(b"{\"bundle\"")));
    let manifest = first
        .map(|record| Header::parse(&record?.bytes.unwrap_or_default()).map_err(|error| error.at(&name)))
        .transpose()?;
    let event = move |record: Result<Record>| match record {
        Ok(Record { line, bytes }) => {
            let text = bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .ok_or_else(|| Error::damaged("it is too long, or not UTF-8"));
            (
                line,
                text.and_then(|text| event_json::parse(&text)).map_err(|error| error.at(format_args!("{name}:{line}"))),
            )
        }
        Err(error) => (0, Err(Error::damaged(error.to_string()))),
    };
    Ok((manifest, records.map(event)))
}

pub fn file(input: Input, only: Option<&Tenant>, anchors: &Anchors, progress: &dyn Progress) -> Result<Verification> {
    examine_file(input, only, anchors, progress).map(|findings| findings.chains)
}

pub(crate) fn examine_file(
    input: Input,
    only: Option<&Tenant>,
    anchors: &Anchors,
    progress: &dyn Progress,
) -> Result<Findings> {
    let name = input.name.clone();
    let (header, events) = read_export(input)?;
    let manifest = header.as_ref().map(|header| &header.manifest);
    let mut verification = Verification { intact: true, ..Verification::default() };
    let anchored = anchors.tenants()?;
    let mut range = header.as_ref().map(|header| RangeCheck::new(header, &anchors.checkpoints, only));
    let mut walks = BTreeMap::new();
    // A bundle with an outline answers for every checkpoint itself.
    if header.as_ref().is_none_or(|header| header.coverage.is_none()) {
        walks
            .extend(anchored.into_iter().map(|tenant| (tenant.clone(), Walk::new(&tenant, &anchors.checkpoints, &[]))));
    }
    if let Some((manifest, range)) = manifest.zip(range.as_ref()) {
        let keys = if anchors.keys.is_empty() { vec![manifest.public_key.parse()?] } else { anchors.keys.clone() };
        verification.self_signed_by = anchors.keys.is_empty().then(|| manifest.public_key.clone());
        manifest.check_policies()?;
        for chain in &manifest.chains {
            let own = Checkpoint::parse_all(&chain.checkpoint)?;
            own.iter().try_for_each(|checkpoint| checkpoint.check(&keys))?;
            if own[0].tenant != chain.tenant
                || !chain.tree.is_well_formed()
                || chain.tree.size != chain.before.seq as u64
            {
                return Err(Error::damaged(format!("{name}: the manifest of {} contradicts itself", chain.tenant)));
            }
            let given = range.checkpoints_within(chain.tree.size + 1..=own[0].size);
            let mut walk = Walk {
                tip: chain.before,
                tree: chain.tree.clone(),
                ..Walk::new(&chain.tenant, &[own, given].concat(), &[])
            };
            for proof in &chain.erasures {
                let proof = Proof::parse(proof)?;
                proof.checkpoint.check(&keys)?;
                let erasure = checkpoints::proven_event(&proof)?;
                walk.erased.join(&if erasure.tenant == chain.tenant {
                    SeqRanges::erased_by(&erasure)
                } else {
                    SeqRanges::default()
                });
            }
            walks.insert(chain.tenant.clone(), walk);
        }
    }
    let (mut last, mut scratch) = (None::<Tenant>, String::new());
    for (_, event) in events {
        progress.advance(1)?;
        // An event with a changed tenant still links to its own chain.
        let linked = |event: &Event| {
            last.clone().filter(|last| walks[last].tip.seq > 0 && walks[last].tip.hash.is(&event.prev_hash))
        };
        let tenant = event
            .as_ref()
            .map_or(last.clone().unwrap_or_default(), |event| linked(event).unwrap_or_else(|| event.tenant.clone()));
        let is_stranger = manifest.is_some() && !walks.contains_key(&tenant);
        let walk = walks.entry(tenant.clone()).or_insert_with(|| Walk::new(&tenant, &[], &[]));
        match event {
            Ok(event) if is_stranger => walk.fail(
                event.seq,
                Some(&event.hash),
                Fault::Checkpoint,
                "the bundle has no checkpoint for this chain",
            ),
            Ok(event) if manifest.is_some() && walk.checkpoints.is_empty() => {
                walk.fail(event.seq, Some(&event.hash), Fault::Checkpoint, "it lies past the bundle's checkpoint")
            }
            Ok(event) if walk.broken.is_none() => {
                walk.take(&event, &inspect(&event, chain::check(&event, &tenant, &mut scratch)));
                if let Some(range) = &mut range {
                    range.see(&event);
                }
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => {
                walk.fail(walk.tip.seq + 1, None, Fault::Content, error)
            }
            Err(error) => walk.fail(walk.tip.seq + 1, None, Fault::Unreadable, error),
        }
        last = Some(tenant);
    }
    let range = range.map(|range| range.finish(&mut walks)).transpose()?;
    walks.retain(|tenant, _| only.is_none_or(|only| only == tenant));
    if walks.is_empty() {
        return Err(Error::input(format!("{name} holds no events; `precedent audit export` writes a file to verify")));
    }
    walks.into_values().for_each(|walk| walk.finish(&mut verification));
    Ok(Findings { chains: verification, range, untrusted_checkpoints: Vec::new() })
}
