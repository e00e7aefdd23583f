//! Runs one shard of a plan, and stores its result.

use super::{plan::Plan, result::ResultWriter};
use crate::domain::{Error, Result, text::counted};
use crate::jobs::{
    PolicyCache,
    replay::{
        pending::PendingRow,
        run::{ChainScan, Replay},
        scan_query::scan_query,
    },
};
use crate::storage::archive::Store;

impl Plan {
    /// Runs one shard and stores its result in one write. Gives false if a result was there already, which is kept.
    pub fn run(&self, replay: &Replay, store: &Store, shard: usize) -> Result<bool> {
        let Some(parts) = self.shards.get(shard) else {
            let shards = counted(self.shards.len() as u64, "shard");
            return Err(Error::input(format!("there is no shard {shard}: the plan has {shards}, numbered from 0")));
        };
        let result_name = self.result_name(shard);
        if store.get(&result_name)?.is_some() {
            return Ok(false);
        }

        let cache = PolicyCache::default();
        let mut writer = ResultWriter::new(self, shard)?;
        let mut builders = self.report_builders()?;
        for part in parts {
            let policy_sets = self.policy_sets(&part.tenant, &cache)?;
            self.check_chain(replay.trail, &part.tenant)?;
            let scan = ChainScan {
                tenant: &part.tenant,
                policy_sets: &policy_sets,
                query: scan_query(replay.trail, &part.tenant, replay.selection, &policy_sets)?
                    .seqs(part.first, part.last),
                wants_lines: self.keeps_lines,
            };
            replay.scan_chain(scan, &mut builders, |comparison, batch, rows| {
                for PendingRow { index, pending } in rows {
                    writer.write_row(comparison, &batch.row(*index), pending)?;
                }
                Ok(())
            })?;
            writer.end_part()?;
        }
        let result = writer.finish(builders)?;
        store.create(&result_name, result)
    }
}
