//! Runs an incremental export. What the folder already holds says where to go on, so each event is added once, even if
//! a run is repeated or interrupted.

use super::{format::Format, lake::Lake, scrub::apply_erasures};
use crate::domain::{Result, event::Event};
use crate::jobs::{
    Progress,
    pipeline::archiver::FILE_BYTES_MAX,
    query::{audit, selection::Selection},
};
use crate::storage::{archive::Store, trail::Trail};

/// Adds the selected events that the folder or bucket lacks, and gives how many there were. Inputs that were erased
/// since the last run are removed. `filters` describes the selection, and must be the same in every run.
pub fn to_lake(
    trail: &Trail,
    selection: &Selection,
    filters: &str,
    format: Format,
    store: &Store,
    progress: &dyn Progress,
) -> Result<u64> {
    let mut lake = Lake::open(store, format, trail, selection, filters)?;
    let last_exported = lake.last_exported()?;

    // The events of the next file, which are all of one chain.
    let mut events: Vec<Event> = Vec::new();
    let mut estimated_bytes = 0;
    let mut count = 0;
    audit::each(trail, selection, &last_exported, |event| {
        let is_other_chain = events.first().is_some_and(|first| first.tenant != event.tenant);
        if is_other_chain || estimated_bytes >= FILE_BYTES_MAX {
            lake.add(&events)?;
            events.clear();
            estimated_bytes = 0;
        }
        estimated_bytes += event.estimated_bytes();
        count += 1;
        events.push(event);
        progress.advance(1)?;
        Ok(true)
    })?;
    lake.add(&events)?;

    apply_erasures(&mut lake, trail, selection)?;
    Ok(count)
}
