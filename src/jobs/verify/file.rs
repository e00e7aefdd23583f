//! Exports and bundles: verified on their own, or laid out as a trail to replay.

use super::{Anchors, Verification, Walk, inspect};
use crate::domain::{
    Context, Error, ErrorKind, Result, Tenant,
    event::{Event, Runs},
    time::Time,
};
use crate::encoding::{
    chain::{self, Fault, Tip},
    checkpoint::{Checkpoint, Proof},
    event_json,
};
use crate::jobs::{Progress, archiver, checkpoints, export::Manifest};
use crate::storage::{
    archive::{Archive, Store},
    input::{Input, Record},
    trail::Trail,
};
use std::collections::BTreeMap;

/// A bundle's first line holds its policies.
const LINE_BYTES_MAX: usize = 64 << 20;

/// Whether the input starts like an export or a bundle.
pub fn is_export(input: &mut Input) -> Result<bool> {
    let keys = crate::jobs::import::first_keys(input)?;
    Ok(keys
        .first()
        .is_some_and(|keys| keys.contains("bundle") || ["format", "seq", "kind"].iter().all(|key| keys.contains(*key))))
}

type Numbered = (u64, Result<Event>);

/// The manifest, if there is one, and the events with their lines.
fn read(input: Input) -> Result<(Option<Manifest>, impl Iterator<Item = Numbered>)> {
    let name = input.name.clone();
    let mut records = input.records(LINE_BYTES_MAX).peekable();
    let first = records
        .next_if(|record| matches!(record, Ok(Record { bytes: Some(bytes), .. }) if bytes.starts_with(b"{\"bundle\"")));
    let manifest = first
        .map(|record| Manifest::parse(&record?.bytes.unwrap_or_default()).map_err(|error| error.at(&name)))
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
    let (name, (manifest, events)) = (input.name.clone(), read(input)?);
    let mut verification = Verification { intact: true, ..Verification::default() };
    let mut walks: BTreeMap<_, _> = anchors
        .tenants()?
        .into_iter()
        .map(|tenant| (tenant.clone(), Walk::new(&tenant, &anchors.checkpoints, &[])))
        .collect();
    if let Some(manifest) = &manifest {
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
            let mut walk = Walk {
                tip: chain.before,
                tree: chain.tree.clone(),
                ..Walk::new(&chain.tenant, &[&own[..], &anchors.checkpoints].concat(), &[])
            };
            for proof in &chain.erasures {
                let proof = Proof::parse(proof)?;
                proof.checkpoint.check(&keys)?;
                let erasure = checkpoints::proven_event(&proof)?;
                walk.erased.join(&if erasure.tenant == chain.tenant {
                    Runs::erased_by(&erasure)
                } else {
                    Runs::default()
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
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => {
                walk.fail(walk.tip.seq + 1, None, Fault::Content, error)
            }
            Err(error) => walk.fail(walk.tip.seq + 1, None, Fault::Unreadable, error),
        }
        last = Some(tenant);
    }
    walks.retain(|tenant, _| only.is_none_or(|only| only == tenant));
    if walks.is_empty() {
        return Err(Error::input(format!("{name} holds no events; `precedent audit export` writes a file to verify")));
    }
    walks.into_values().for_each(|walk| walk.finish(&mut verification));
    Ok(verification)
}

/// An export laid out as an archive in a temporary folder, so that it is read like any other trail.
pub struct Extract {
    pub trail: Trail,
    /// The range that a bundle is for. Its earlier events are there to be counted, not reported.
    pub since: Option<Time>,
    pub until: Option<Time>,
    _folder: tempfile::TempDir,
}

impl Extract {
    pub fn load(input: Input, progress: &dyn Progress) -> Result<Self> {
        let (name, folder) =
            (input.name.clone(), tempfile::tempdir().or_failed("cannot make a temporary folder; check TMPDIR")?);
        let (manifest, events) = read(input)?;
        let (manifest, archive) = (manifest.unwrap_or_default(), Archive { store: Store::folder(folder.path()) });
        manifest.check_policies()?;
        manifest.policies.values().try_for_each(|document| archive.put_policy(document, None))?;
        let origins: BTreeMap<_, _> =
            manifest.chains.iter().map(|chain| (chain.tenant.clone(), chain.before)).collect();
        let (mut tips, mut waiting, mut weight) = (origins.clone(), BTreeMap::<Tenant, Vec<Event>>::new(), 0);
        let flush = |waiting: &mut BTreeMap<Tenant, Vec<Event>>| {
            let mut runs = std::mem::take(waiting).into_iter();
            runs.try_for_each(|(tenant, run)| {
                archiver::append(&archive, &tenant, origins.get(&tenant).copied().unwrap_or_default(), run).map(drop)
            })
        };
        for (line, event) in events {
            let event = event?;
            let tip = tips.entry(event.tenant.clone()).or_default();
            if let Err(fault) = chain::check_place(&event, *tip) {
                return Err(Error::damaged(format!(
                    "{name}:{line}: expected event #{} of {}, found #{} ({fault}); replay needs whole chains, so export without filters, or use `precedent audit bundle`",
                    tip.seq + 1,
                    event.tenant,
                    event.seq
                )));
            }
            (*tip, weight) = (Tip::of(&event), weight + event.weight());
            waiting.entry(event.tenant.clone()).or_default().push(event);
            if weight >= archiver::FILE_WEIGHT_MAX {
                weight = 0;
                flush(&mut waiting).map_err(|error| error.at(&name))?;
            }
            progress.advance(1)?;
        }
        flush(&mut waiting).map_err(|error| error.at(&name))?;
        for chain in &manifest.chains {
            if Checkpoint::parse_all(&chain.checkpoint)?[0].size != tips[&chain.tenant].seq as u64 {
                return Err(Error::damaged(format!(
                    "{name}: the chain of {} does not end where its checkpoint does; the bundle is incomplete",
                    chain.tenant
                )));
            }
        }
        let counted_from =
            manifest.chains.iter().filter_map(|chain| Some((chain.tenant.clone(), chain.whole_after?))).collect();
        let starts = origins.into_iter().map(|(tenant, before)| (tenant, before.seq + 1)).collect();
        Ok(Self {
            trail: Trail { starts, whole_after: counted_from, ..Trail::of_archive(archive) },
            since: manifest.since,
            until: manifest.until,
            _folder: folder,
        })
    }
}
