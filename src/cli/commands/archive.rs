//! `precedent archive`: archives once, without a service.

use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
    passing,
};
use crate::domain::{Result, text::counted};
use crate::jobs::{
    Stores,
    pipeline::archiver::{Archiver, merge::merge},
};
use serde_json::json;

/// Days are counted from 1970, so this merges the small files of every day.
const MERGE_FROM_DAY: i64 = 0;
/// The fewest small files in a row that are merged.
const MERGE_FILES_MIN: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Also merge each day's small files
    #[arg(long)]
    merge: bool,
    /// Run as the process that `decide`, the hook and the proxy start
    #[arg(long, hide = true, conflicts_with = "merge")]
    in_passing: bool,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if args.in_passing {
        passing::run(global.settings())?;
        return Ok(Exit::Done);
    }
    let stores = Stores::open_to_drain(global.settings())?;
    let archiver = Archiver::new(&stores);
    // Each step runs even if an earlier one fails, so no result is checked until all three have run.
    let archived = archiver.archive_all(&Bar::new("archiving", None));
    let indexed = archiver.restore_indexes();
    let erased = archiver.finish_erasures(None);
    let events = archived?;
    erased?;
    indexed?;
    let mut files_merged = 0;
    let mut merge_text = String::new();
    if args.merge {
        files_merged = merge_small_files(&stores)?;
        merge_text = format!("; merged {} away", counted(files_merged, "file"));
    }
    let value = json!({"archived": events, "files_merged": files_merged});
    output::print_result(global.json, &value, || format!("Archived {}{merge_text}.", counted(events, "event")))?;
    Ok(Exit::Done)
}

/// Returns how many fewer files the archive has.
fn merge_small_files(stores: &Stores) -> Result<u64> {
    let mut removed = 0;
    for tenant in stores.archive.tenants()? {
        removed += merge(&stores.archive, &tenant, MERGE_FROM_DAY, MERGE_FILES_MIN)? as u64;
    }
    Ok(removed)
}
