//! Merges the results of all shards into the reports of the whole replay.

use super::{
    plan::Plan,
    result::{ResultReader, StoredRow},
};
use crate::domain::{Error, Result, Tenant};
use crate::jobs::{
    PolicyCache, Progress,
    replay::{
        assessment::Assessment,
        chain_replay::{ChainReplay, Lines},
        line::Sink,
        report::Report,
        report_builder::{ReportBuilder, assess_all},
    },
};
use crate::storage::archive::Store;

/// The most missing shards that an error lists by number.
const MISSING_LISTED_MAX: usize = 20;

/// The chain of one part, and the shard whose result holds that part.
struct PartLocation<'a> {
    tenant: &'a Tenant,
    shard: usize,
}

/// Reads the results in the plan's order, with one open at a time. A chain may span several results, and a result
/// may hold several chains.
struct Merger<'a> {
    plan: &'a Plan,
    store: &'a Store,
    progress: &'a dyn Progress,
    cache: PolicyCache,
    builders: Vec<ReportBuilder>,
    open: Option<ResultReader>,
}

impl Plan {
    /// The shards that have no result yet.
    pub fn missing(&self, store: &Store) -> Result<Vec<usize>> {
        let stored = store.list(&self.results_folder())?;
        let has_result = |shard: usize| {
            let name = self.result_name(shard);
            stored.binary_search_by(|object| object.name.cmp(&name)).is_ok()
        };
        Ok((0..self.shards.len()).filter(|shard| !has_result(*shard)).collect())
    }

    /// Gives the reports of the whole replay. The merge reads only the results, so it needs no access to the trail.
    pub fn merge(&self, store: &Store, progress: &dyn Progress, sink: Option<Sink>) -> Result<Vec<Report>> {
        let assessments = self.assess(store, progress, sink)?;
        Ok(assessments.into_iter().map(|assessment| assessment.report).collect())
    }

    /// Merges as `merge` does, and gives the full assessments.
    pub(crate) fn assess(
        &self,
        store: &Store,
        progress: &dyn Progress,
        mut sink: Option<Sink>,
    ) -> Result<Vec<Assessment>> {
        self.check_complete(store)?;
        if sink.is_some() && !self.keeps_lines {
            return Err(Error::input("these shards kept sums only; plan again with --lines to write --out"));
        }

        let builders = self.report_builders()?;
        let mut merger = Merger { plan: self, store, progress, cache: PolicyCache::default(), builders, open: None };
        let parts = self.part_locations();
        progress.begin("merging", Some(parts.len() as u64));
        for chain in parts.chunk_by(|a, b| a.tenant == b.tenant) {
            merger.merge_chain(chain, &mut sink)?;
        }
        merger.finish_open_result()?;

        let mut assessments = assess_all(merger.builders, self.names.len());
        if self.record_is_current {
            for assessment in &mut assessments {
                let against_current = assessment.clone();
                assessment.set_against_current(against_current);
            }
        }
        Ok(assessments)
    }

    fn check_complete(&self, store: &Store) -> Result<()> {
        let missing = self.missing(store)?;
        if missing.is_empty() {
            return Ok(());
        }
        let numbers: Vec<_> = missing.iter().take(MISSING_LISTED_MAX).map(usize::to_string).collect();
        let mut listed = numbers.join(", ");
        if missing.len() > MISSING_LISTED_MAX {
            listed.push_str(", …");
        }
        let url = &store.url;
        Err(Error::failed(format!(
            "{} of {} shards in {url} have no result ({listed}); run each with `precedent replay --shards {url} --run N`",
            missing.len(),
            self.shards.len(),
        )))
    }

    /// Every part of the plan, in order.
    fn part_locations(&self) -> Vec<PartLocation<'_>> {
        let mut locations = Vec::new();
        for (shard, parts) in self.shards.iter().enumerate() {
            locations.extend(parts.iter().map(|part| PartLocation { tenant: &part.tenant, shard }));
        }
        locations
    }
}

impl Merger<'_> {
    /// Settles the stored rows of all the parts of one chain, in order.
    fn merge_chain(&mut self, parts: &[PartLocation], sink: &mut Option<Sink>) -> Result<()> {
        let tenant = parts[0].tenant;
        let policy_sets = self.plan.policy_sets(tenant, &self.cache)?;
        let mut chain_replays = Vec::with_capacity(policy_sets.len());
        for (comparison, set) in policy_sets.iter().enumerate() {
            let is_first_comparison = comparison < self.plan.names.len();
            let lines = if sink.is_some() && is_first_comparison { Lines::Notable } else { Lines::None };
            chain_replays.push(ChainReplay::new(tenant, set, lines));
        }

        for part in parts {
            let reader = self.reader_of(part.shard)?;
            while let Some(StoredRow { comparison, row, pending }) = reader.next_row()? {
                if let Some(line) = chain_replays[comparison].settle(&row, &pending)?
                    && let Some(sink) = sink
                {
                    sink(comparison, line)?;
                }
            }
            self.progress.advance(1)?;
        }

        for (builder, set) in self.builders.iter_mut().zip(&policy_sets) {
            builder.add_policies(set);
        }
        for (builder, chain_replay) in self.builders.iter_mut().zip(chain_replays) {
            builder.sums.merge(chain_replay.sums);
        }
        Ok(())
    }

    /// Gives the reader of a shard's result. If another shard's result is open, that one is finished first.
    fn reader_of(&mut self, shard: usize) -> Result<&mut ResultReader> {
        if self.open.as_ref().is_some_and(|reader| reader.shard != shard) {
            self.finish_open_result()?;
        }
        let reader = match self.open.take() {
            Some(reader) => reader,
            None => ResultReader::open(self.store, self.plan, shard)?,
        };
        Ok(self.open.insert(reader))
    }

    /// Adds the sums at the end of the open result to the builders, and closes it.
    fn finish_open_result(&mut self) -> Result<()> {
        if let Some(reader) = self.open.take() {
            reader.finish(&mut self.builders)?;
        }
        Ok(())
    }
}
