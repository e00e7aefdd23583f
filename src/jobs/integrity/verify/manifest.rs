//! Compares a chain's manifest and index with its events, and trusts neither alone.
//!
//! A forged index could hide an event from a look-up, or from the count of a new limit. So the verifier builds the
//! index again from the events that it has checked, and the two must be equal.

use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    digest::Digest,
    event::Seq,
    index::{Entry, Facts, IndexBuilder, Segment},
};
use crate::encoding::{
    chain::{Fault, Tip},
    manifest::Manifest,
};
use crate::storage::archive::{Archive, TRIES_MAX};
use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
};

/// Where and how the manifest and the events disagree.
pub(super) struct Mismatch {
    pub seq: Seq,
    pub fault: Fault,
    pub detail: String,
}

/// What a run must turn out to hold.
struct StoredRun {
    first: Seq,
    segments: VecDeque<Segment>,
    /// The sum of the hashes of its entries, which needs neither their order nor memory for them.
    entries_sum: u64,
}

pub(super) struct ManifestCheck {
    manifest: Manifest,
    /// What to do if it is the manifest that is wrong.
    remedy: String,
    /// The runs that the events have yet to reach the end of.
    runs: VecDeque<StoredRun>,
    builder: IndexBuilder,
    built_sum: u64,
    /// Its random key keeps a forger from choosing entries with the right sum.
    hasher: RandomState,
    mismatch: Option<Mismatch>,
}

impl ManifestCheck {
    /// Reads the manifest, and the runs that start after the event `after`. The events are read afterwards, so they
    /// reach at least as far as it promises.
    pub fn read(archive: &Archive, tenant: &Tenant, after: Seq) -> Result<Self> {
        let mut check = Self {
            manifest: Manifest::default(),
            remedy: format!("delete the archive's manifests/chain={tenant}, and run `precedent archive`"),
            runs: VecDeque::new(),
            builder: IndexBuilder::default(),
            built_sum: 0,
            hasher: RandomState::new(),
            mismatch: None,
        };
        match check.read_manifest(archive, tenant, after) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let detail = format!("{error}; `precedent archive` builds the manifest and its index again");
                check.mismatch = Some(Mismatch { seq: after + 1, fault: Fault::Unreadable, detail });
            }
            result => result?,
        }
        Ok(check)
    }

    fn read_manifest(&mut self, archive: &Archive, tenant: &Tenant, after: Seq) -> Result<()> {
        self.manifest = archive.stored_manifest(tenant)?;
        for _ in 0..TRIES_MAX {
            let Err(error) = self.read_runs(archive, tenant, after) else { return Ok(()) };
            // A run's files are deleted once it has been merged into another.
            let newer = archive.stored_manifest(tenant)?;
            if newer.runs == self.manifest.runs {
                return Err(error);
            }
            self.manifest = newer;
        }
        Err(Error::failed(format!("another writer keeps changing the index of {tenant}")).with_hint("try again"))
    }

    fn read_runs(&mut self, archive: &Archive, tenant: &Tenant, after: Seq) -> Result<()> {
        let mut runs = VecDeque::new();
        for run in self.manifest.runs.iter().filter(|run| run.whole.first > after) {
            let files = archive.run_files(tenant, run);
            let mut entries_sum = 0;
            for file in 0..run.files() {
                entries_sum = self.add_hashes(entries_sum, &files.read_key_file(file)?);
            }
            runs.push_back(StoredRun { first: run.whole.first, segments: files.read_segments()?.into(), entries_sum });
        }
        self.runs = runs;
        Ok(())
    }

    fn add_hashes(&self, sum: u64, entries: &[Entry]) -> u64 {
        entries.iter().fold(sum, |sum, entry| sum.wrapping_add(self.hasher.hash_one(entry)))
    }

    /// Takes the next event, which has passed its own checks.
    pub fn take(&mut self, facts: &Facts, hash: Digest) {
        if self.mismatch.is_some() {
            return;
        }
        let seq = facts.segment.first;
        if seq == self.manifest.tip.seq && hash != self.manifest.tip.hash {
            let detail = "the archive's manifest ends this chain with another event: history was rewritten".to_owned();
            self.mismatch = Some(Mismatch { seq, fault: Fault::Checkpoint, detail });
        } else if seq <= self.manifest.indexed() {
            self.compare_with_run(facts);
        } else if seq <= self.manifest.tip.seq && Some(facts.segment.earliest.day()) < self.manifest.open_day {
            self.disagree(seq);
        }
    }

    fn compare_with_run(&mut self, facts: &Facts) {
        let seq = facts.segment.first;
        let Some(run) = self.runs.front_mut().filter(|run| run.first <= seq) else { return };
        self.builder.push(facts);
        let Some(stored) = run.segments.pop_front_if(|segment| segment.last == seq) else { return };
        let is_end_of_run = run.segments.is_empty();
        let first_of_run = run.first;
        let stored_sum = run.entries_sum;

        self.builder.end_segment();
        let built = std::mem::take(&mut self.builder);
        self.built_sum = self.add_hashes(self.built_sum, &built.entries);
        if built.segments != [stored] {
            return self.disagree(stored.first);
        }
        if is_end_of_run {
            self.runs.pop_front();
            if std::mem::take(&mut self.built_sum) != stored_sum {
                self.disagree(first_of_run);
            }
        }
    }

    fn disagree(&mut self, seq: Seq) {
        let detail =
            format!("the index does not match the events from here on, so look-ups may miss some; {}", self.remedy);
        self.mismatch = Some(Mismatch { seq, fault: Fault::Unreadable, detail });
    }

    /// `end` is the last event that the chain turned out to have.
    pub fn finish(self, end: Tip) -> Option<Mismatch> {
        if end.seq < self.manifest.tip.seq {
            let detail = format!(
                "the archive's manifest has {} events, but the chain ends at #{}; restore the missing files. If they are gone for good, {}",
                self.manifest.tip.seq, end.seq, self.remedy
            );
            return Some(Mismatch { seq: end.seq + 1, fault: Fault::Truncated, detail });
        }
        self.mismatch
    }
}
