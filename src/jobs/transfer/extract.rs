//! An export or a bundle, laid out as a trail to replay.

use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Row},
    policy::Policy,
    time::Time,
};
use crate::encoding::{
    bundle::Header,
    chain::{self, Tip},
    checkpoint::Checkpoint,
};
use crate::jobs::{PolicyCache, Progress, integrity::verify::read_export, pipeline::archiver, policies};
use crate::storage::{
    archive::{Archive, Store},
    input::Input,
    temporary::PrivateFolder,
    trail::{Query, Trail},
};
use std::{collections::BTreeMap, sync::Arc};

/// An export laid out as an archive in a temporary folder, so that it is read like any other trail.
pub struct Extract {
    pub trail: Trail,
    /// The range that a bundle is for. Its earlier events are there to be counted, not reported.
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// The hash of each tenant's policy when the bundle was made.
    in_force: BTreeMap<Tenant, String>,
    _folder: PrivateFolder,
}

impl Extract {
    pub fn load(input: Input, progress: &dyn Progress) -> Result<Self> {
        let name = input.name.clone();
        let folder = PrivateFolder::new()?;
        let archive = Archive { store: Store::folder(folder.path()) };
        let (header, events) = read_export(input)?;
        let Header { manifest, coverage } = header.unwrap_or_default();
        manifest.check_policies()?;
        manifest.policies.values().try_for_each(|document| archive.put_policy(document, None))?;
        let origins: BTreeMap<_, _> =
            manifest.chains.iter().map(|chain| (chain.tenant.clone(), chain.before)).collect();
        let (mut tips, mut waiting, mut estimated_bytes) = (origins.clone(), BTreeMap::<Tenant, Vec<Event>>::new(), 0);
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
            (*tip, estimated_bytes) = (Tip::of(&event), estimated_bytes + event.estimated_bytes());
            waiting.entry(event.tenant.clone()).or_default().push(event);
            if estimated_bytes >= archiver::FILE_BYTES_MAX {
                estimated_bytes = 0;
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
        let outlines = coverage.into_iter().flat_map(|coverage| coverage.chains);
        let starts = origins.into_iter().map(|(tenant, before)| (tenant, before.seq + 1)).collect();
        Ok(Self {
            trail: Trail { starts, whole_after: counted_from, ..Trail::of_archive(archive) },
            since: manifest.since,
            until: manifest.until,
            in_force: outlines.map(|outline| (outline.tenant, outline.in_force)).collect(),
            _folder: folder,
        })
    }

    /// The policy that governed a tenant when the file was written, as far as the file tells.
    pub(crate) fn policy_in_force(&self, tenant: &Tenant, compiled: &PolicyCache) -> Result<Arc<Policy>> {
        let mut hash = self.in_force.get(tenant).cloned();
        if hash.is_none() {
            hash = policies::in_force(&self.trail, tenant, None)?.map(|version| version.policy_hash);
        }
        if hash.is_none() {
            let query = Query::of(&[Column::PolicyHash]);
            hash = self.trail.pick(tenant, &query, |row| row.text(Column::PolicyHash).map(str::to_owned))?.pop();
        }
        let hash = hash.ok_or_else(|| {
            Error::not_found(format!("the file does not say which policy governs {tenant}; give it as --against FILE"))
        })?;
        compiled.of(&self.trail.policy(&hash)?)
    }
}
