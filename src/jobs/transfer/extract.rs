//! Loads an export or a bundle into a temporary archive, so that it can be replayed like any other trail.

use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Row},
    policy::Policy,
    time::Time,
};
use crate::encoding::{
    bundle::{Header, Manifest},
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
use std::{collections::BTreeMap, mem, sync::Arc};

/// An export or a bundle, laid out as an archive in a temporary folder.
pub struct Extract {
    pub trail: Trail,
    /// The start of the range that a bundle is for. Its earlier events are there to be counted, not reported.
    pub since: Option<Time>,
    /// The end of the range that a bundle is for.
    pub until: Option<Time>,
    /// The hash of each tenant's policy when the bundle was made.
    in_force: BTreeMap<Tenant, String>,
    /// Dropping this deletes the archive.
    _folder: PrivateFolder,
}

impl Extract {
    pub fn load(input: Input, progress: &dyn Progress) -> Result<Self> {
        let file_name = input.name.clone();
        let folder = PrivateFolder::new()?;
        let archive = Archive { store: Store::folder(folder.path()) };
        let (header, events) = read_export(input)?;
        let Header { manifest, coverage } = header.unwrap_or_default();
        manifest.check_policies()?;
        for document in manifest.policies.values() {
            archive.put_policy(document, None)?;
        }

        let mut writer = ChainWriter::new(&file_name, &archive, &manifest);
        for (line, event) in events {
            writer.add(line, event?)?;
            progress.advance(1)?;
        }
        writer.flush()?;
        writer.check_ends(&manifest)?;

        let mut trail = Trail::of_archive(archive);
        for chain in &manifest.chains {
            trail.starts.insert(chain.tenant.clone(), chain.before.seq + 1);
            if let Some(time) = chain.whole_after {
                trail.whole_after.insert(chain.tenant.clone(), time);
            }
        }
        let outlines = coverage.map(|coverage| coverage.chains).unwrap_or_default();
        let in_force = outlines.into_iter().map(|outline| (outline.tenant, outline.in_force)).collect();
        Ok(Self { trail, since: manifest.since, until: manifest.until, in_force, _folder: folder })
    }

    /// The policy that governed a tenant when the file was written, as far as the file tells.
    pub(crate) fn policy_in_force(&self, tenant: &Tenant, cache: &PolicyCache) -> Result<Arc<Policy>> {
        let Some(hash) = self.hash_in_force(tenant)? else {
            return Err(Error::not_found(format!(
                "the file does not say which policy governs {tenant}; give it as --against FILE"
            )));
        };
        let document = self.trail.policy(&hash)?;
        cache.of(&document)
    }

    /// Tries the bundle's header, then the activations in the file, then the last event that names a policy.
    fn hash_in_force(&self, tenant: &Tenant) -> Result<Option<String>> {
        if let Some(hash) = self.in_force.get(tenant) {
            return Ok(Some(hash.clone()));
        }
        if let Some(version) = policies::in_force(&self.trail, tenant, None)? {
            return Ok(Some(version.policy_hash));
        }
        let query = Query::of(&[Column::PolicyHash]);
        let mut hashes = self.trail.pick(tenant, &query, |row| row.text(Column::PolicyHash).map(str::to_owned))?;
        Ok(hashes.pop())
    }
}

/// Writes a file's events to the archive, and checks that each chain is unbroken.
struct ChainWriter<'a> {
    file_name: &'a str,
    archive: &'a Archive,
    /// For each chain of a bundle, the event before its first. Any other chain starts at event 1.
    origins: BTreeMap<Tenant, Tip>,
    /// The last event that was read of each chain.
    tips: BTreeMap<Tenant, Tip>,
    buffered: BTreeMap<Tenant, Vec<Event>>,
    buffered_bytes: usize,
}

impl<'a> ChainWriter<'a> {
    fn new(file_name: &'a str, archive: &'a Archive, manifest: &Manifest) -> Self {
        let origins: BTreeMap<_, _> =
            manifest.chains.iter().map(|chain| (chain.tenant.clone(), chain.before)).collect();
        Self { file_name, archive, tips: origins.clone(), origins, buffered: BTreeMap::new(), buffered_bytes: 0 }
    }

    fn add(&mut self, line: u64, event: Event) -> Result<()> {
        let tip = self.tips.entry(event.tenant.clone()).or_default();
        if let Err(fault) = chain::check_place(&event, *tip) {
            return Err(Error::damaged(format!(
                "{}:{line}: expected event #{} of {}, found #{} ({fault}); replay needs whole chains, so export without filters, or use `precedent audit bundle`",
                self.file_name,
                tip.seq + 1,
                event.tenant,
                event.seq
            )));
        }
        *tip = Tip::of(&event);
        self.buffered_bytes += event.estimated_bytes();
        self.buffered.entry(event.tenant.clone()).or_default().push(event);
        if self.buffered_bytes >= archiver::FILE_BYTES_MAX {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        for (tenant, events) in mem::take(&mut self.buffered) {
            let origin = self.origins.get(&tenant).copied().unwrap_or_default();
            archiver::append(self.archive, &tenant, origin, events).map_err(|error| error.at(self.file_name))?;
        }
        Ok(())
    }

    /// Checks that each chain of a bundle ends at its checkpoint, which shows that the file was not cut short.
    fn check_ends(&self, manifest: &Manifest) -> Result<()> {
        for chain in &manifest.chains {
            let checkpoints = Checkpoint::parse_all(&chain.checkpoint)?;
            let last = self.tips[&chain.tenant].seq;
            if checkpoints[0].size != last as u64 {
                return Err(Error::damaged(format!(
                    "{}: the chain of {} does not end where its checkpoint does; the bundle is incomplete",
                    self.file_name, chain.tenant
                )));
            }
        }
        Ok(())
    }
}
