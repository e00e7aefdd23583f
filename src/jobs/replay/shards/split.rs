//! Cuts chains into shards of about equal work.

use crate::domain::{Result, Tenant, event::Seq, time::DAY};
use crate::storage::trail::{Query, Trail};
use serde::{Deserialize, Serialize};
use std::mem;

/// A stretch of one chain, with both ends included.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub tenant: Tenant,
    pub first: Seq,
    pub last: Seq,
}

/// The stretches of a chain, up to `last`, that the query may need, as far as the days in the files' names tell.
pub(super) fn wanted_parts(trail: &Trail, tenant: &Tenant, query: &Query, last: Seq) -> Result<Vec<Part>> {
    let files = trail.archive.files(tenant)?;
    let mut parts = Vec::new();
    if files.is_empty() {
        parts.push(Part { tenant: tenant.clone(), first: 1, last });
    }
    for (index, file) in files.iter().enumerate() {
        let end = files.get(index + 1).map_or(last, |next| next.first - 1);
        let is_in_range = query.since.day() <= file.day && file.day * DAY < query.until.0;
        // The last stretch is always wanted, because it includes the events that are still only in the log.
        if is_in_range || end == last {
            parts.push(Part { tenant: tenant.clone(), first: file.first, last: end.min(last) });
        }
    }
    parts.retain(|part| part.first <= part.last);
    Ok(parts)
}

/// Cuts chains into at most `count` shards, each with the same number of wanted events. Every event is in exactly one
/// part, whether it is wanted or not. `wanted` must be in order of tenant and `seq`.
pub(super) fn into_shards(wanted: &[Part], count: usize) -> Vec<Vec<Part>> {
    let total: Seq = wanted.iter().map(|part| part.last - part.first + 1).sum();
    let shard_size = (total as usize).div_ceil(count) as Seq;

    let mut shards = Vec::new();
    let mut shard: Vec<Part> = Vec::new();
    // How many more wanted events `shard` takes.
    let mut capacity = shard_size;
    for chain in wanted.chunk_by(|a, b| a.tenant == b.tenant) {
        // The last event of this chain that is in a part already.
        let mut covered = 0;
        for Part { tenant, first, last } in chain {
            let mut next = *first;
            while next <= *last {
                if capacity == 0 {
                    shards.push(mem::take(&mut shard));
                    capacity = shard_size;
                }
                let end = (next + capacity - 1).min(*last);
                match shard.last_mut() {
                    Some(part) if part.tenant == *tenant => part.last = end,
                    _ => shard.push(Part { tenant: tenant.clone(), first: covered + 1, last: end }),
                }
                capacity -= end - next + 1;
                covered = end;
                next = end + 1;
            }
        }
    }
    shards.push(shard);
    shards
}
