//! Chooses, from the index, which stretches of a chain a scan must read.

use crate::domain::{
    Error, Result, Tenant,
    event::Seq,
    index::{self, Segment},
};
use crate::encoding::{
    manifest::{Manifest, Run},
    parquet::GROUP_ROWS,
};
use crate::storage::{
    archive::Archive,
    trail::{parallel::in_order, query::Query},
};
use std::collections::BTreeSet;

/// The files of this many days are listed at a time.
const STRETCH_DAYS_MAX: usize = 64;

/// Consecutive indexed events, and the UTC days whose folders hold them.
pub(super) struct Stretch {
    pub first: Seq,
    pub last: Seq,
    pub days: BTreeSet<i64>,
}

/// The keys under which the events that a query looks for are entered. `None` if the index cannot find them.
pub(super) fn keys_of(query: &Query) -> Option<BTreeSet<u64>> {
    let (columns, value) = query.probe.as_ref()?;
    columns.iter().map(|column| index::key(*column, value)).collect()
}

/// The stretches, in order, outside which no indexed event matters to the query.
pub(super) fn stretches(
    archive: &Archive,
    tenant: &Tenant,
    manifest: &Manifest,
    query: &Query,
    keys: Option<&BTreeSet<u64>>,
) -> Result<Vec<Stretch>> {
    let runs: Vec<&Run> = manifest.runs.iter().filter(|run| query.may_need(&run.whole)).collect();
    let wanted_of_run = |run: &&Run| wanted_parts(archive, tenant, run, query, keys);
    let mut stretches: Vec<Stretch> = Vec::new();
    in_order(&runs, archive.store.requests_at_once(), wanted_of_run, |_, parts| {
        for part in parts? {
            let first = part.first.max(query.first);
            let last = part.last.min(query.last);
            let day = part.earliest.day();
            match stretches.last_mut() {
                Some(previous) if previous.last + 1 == first && previous.days.len() < STRETCH_DAYS_MAX => {
                    previous.last = last;
                    previous.days.insert(day);
                }
                _ => stretches.push(Stretch { first, last, days: [day].into() }),
            }
        }
        Ok(true)
    })?;
    Ok(stretches)
}

/// The run's segments that the query may need. With keys, each is cut down to the blocks that hold one.
fn wanted_parts(
    archive: &Archive,
    tenant: &Tenant,
    run: &Run,
    query: &Query,
    keys: Option<&BTreeSet<u64>>,
) -> Result<Vec<Segment>> {
    let files = archive.run_files(tenant, run);
    let mut parts = match keys {
        None => files.segments()?.iter().copied().filter(|segment| query.may_need(segment)).collect(),
        Some(keys) => {
            let blocks = files.blocks_with(keys)?;
            if blocks.is_empty() {
                return Ok(Vec::new());
            }
            parts_with_blocks(&files.segments()?, &blocks)?
        }
    };
    parts.retain(|part| query.may_need(part));
    Ok(parts)
}

fn parts_with_blocks(segments: &[Segment], blocks: &BTreeSet<Seq>) -> Result<Vec<Segment>> {
    let mut parts: Vec<Segment> = Vec::new();
    for &block in blocks {
        let index = segments.partition_point(|segment| segment.last < block);
        let Some(segment) = segments.get(index).filter(|segment| segment.first <= block) else {
            return Err(Error::damaged(format!("an entry of the index points to event #{block}, outside its run")));
        };
        let last = segment.block_end(block);
        match parts.last_mut() {
            // Blocks that may share a row group are read together, so that no group is decoded twice.
            Some(part) if part.first >= segment.first && block - part.last <= GROUP_ROWS as Seq => part.last = last,
            _ => parts.push(Segment { first: block, last, ..*segment }),
        }
    }
    Ok(parts)
}
