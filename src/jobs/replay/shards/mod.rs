//! One replay on many machines: a plan, shards that run in any order and any number of times, and a merge.
//!
//! A shard does all that needs no state. What a limit or a session rule must see in order, it hands on, and the merge
//! settles that with the code of a replay on one machine. So a chain can be cut anywhere, and the result is exact.

mod plan;
mod result;

pub use plan::{Plan, SHARDS_MAX};

use super::{
    Assessment, Replay, Report, Sink, assessments,
    chain_replay::{ChainReplay, Rules},
};
use crate::domain::{Error, Result, text::counted};
use crate::jobs::{PolicyCache, Progress};
use crate::storage::archive::Store;
use result::{Item, Reader, Writer};

impl Plan {
    fn result_name(&self, shard: usize) -> String {
        format!("results/{:.16}/{shard:06}.shard", self.id())
    }

    /// Runs one shard and stores its result whole. Gives false if a result was there, which then stands.
    pub fn run(&self, replay: &Replay, place: &Store, shard: usize) -> Result<bool> {
        let parts = self.shards.get(shard).ok_or_else(|| {
            Error::input(format!(
                "there is no shard {shard}: the plan has {}, numbered from 0",
                counted(self.shards.len() as u64, "shard")
            ))
        })?;
        if place.get(&self.result_name(shard))?.is_some() {
            return Ok(false);
        }
        let (compiled, mut writer) = (PolicyCache::default(), Writer::new(self.id(), shard)?);
        let mut reports = self.builders()?;
        for part in parts {
            let rules = self.rules(&part.tenant, &compiled)?;
            self.check_chain(replay.trail, &part.tenant)?;
            let query = replay.query(&rules).seqs(part.first, part.last);
            replay.pass(&part.tenant, &rules, query, self.keeps_lines, &mut reports, |candidate, batch, pending| {
                pending.iter().try_for_each(|(row, pending)| {
                    writer.pending(candidate, &batch.row(*row), pending, self.keeps_lines)
                })
            })?;
            writer.end_part()?;
        }
        place.create(&self.result_name(shard), writer.finish(reports)?)
    }

    /// The shards that have no result yet.
    pub fn missing(&self, place: &Store) -> Result<Vec<usize>> {
        let there = place.list(&format!("results/{:.16}", self.id()))?;
        let is_there =
            |shard: &usize| there.binary_search_by(|object| object.name.cmp(&self.result_name(*shard))).is_ok();
        Ok((0..self.shards.len()).filter(|shard| !is_there(shard)).collect())
    }

    /// The reports of the whole replay. It needs the results alone, not the trail.
    pub fn merge(&self, place: &Store, progress: &dyn Progress, sink: Option<Sink>) -> Result<Vec<Report>> {
        Ok(self.assess(place, progress, sink)?.into_iter().map(|assessment| assessment.report).collect())
    }

    pub(crate) fn assess(
        &self,
        place: &Store,
        progress: &dyn Progress,
        mut sink: Option<Sink>,
    ) -> Result<Vec<Assessment>> {
        if let missing @ [_, ..] = &self.missing(place)?[..] {
            let listed: Vec<_> = missing.iter().take(20).map(usize::to_string).collect();
            return Err(Error::failed(format!(
                "{} of {} shards in {} have no result ({}{}); run each with `precedent replay --shards {2} --run N`",
                missing.len(),
                self.shards.len(),
                place.url,
                listed.join(", "),
                if missing.len() > listed.len() { ", …" } else { "" },
            )));
        }
        if sink.is_some() && !self.keeps_lines {
            return Err(Error::input("these shards kept sums only; plan again with --lines to write --out"));
        }
        let (compiled, mut reports) = (PolicyCache::default(), self.builders()?);
        let parts: Vec<_> = self
            .shards
            .iter()
            .enumerate()
            .flat_map(|(shard, parts)| parts.iter().map(move |part| (shard, part)))
            .collect();
        let mut open: Option<(usize, Reader)> = None;
        progress.begin("merging", Some(parts.len() as u64));
        for chain in parts.chunk_by(|a, b| a.1.tenant == b.1.tenant) {
            let tenant = &chain[0].1.tenant;
            let rules: Vec<Rules> = self.rules(tenant, &compiled)?;
            let mut chain_replays: Vec<_> = rules.iter().map(|rules| ChainReplay::new(tenant, rules, false)).collect();
            for (shard, _) in chain {
                if let Some((_, ended)) = open.take_if(|(number, _)| number != shard) {
                    ended.finish(&mut reports)?;
                }
                let (_, reader) = match &mut open {
                    Some(open) => open,
                    empty => empty.insert((*shard, Reader::open(place, &self.result_name(*shard), self.id(), *shard)?)),
                };
                while let Some(Item { candidate, row, pending }) = reader.next()? {
                    let line = chain_replays[candidate].settle(
                        &row,
                        &pending,
                        sink.is_some() && candidate < self.names.len(),
                    )?;
                    line.zip(sink.as_mut()).map_or(Ok(()), |(line, sink)| sink(candidate, line))?;
                }
                progress.advance(1)?;
            }
            for ((report, chain_replay), rules) in reports.iter_mut().zip(chain_replays).zip(&rules) {
                report.begin(rules);
                report.sums.merge(chain_replay.sums);
            }
        }
        open.map_or(Ok(()), |(_, last)| last.finish(&mut reports))?;
        let assessed = assessments(reports, self.names.len());
        if self.record_is_current {
            return Ok(assessed.into_iter().map(|both| both.clone().and_against_current(both)).collect());
        }
        Ok(assessed)
    }
}
