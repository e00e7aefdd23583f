use crate::cli::{
    Exit,
    args::Global,
    output::{self, Bar},
};
use crate::domain::{Result, text::counted};
use crate::jobs::{
    Stores,
    pipeline::archiver::{Archiver, merge::merge},
};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Also merge each day's small files
    #[arg(long)]
    merge: bool,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let stores = Stores::open_to_drain(global.settings())?;
    let archived = Archiver::new(&stores).archive_all(&Bar::new("archiving", None));
    let erased = Archiver::new(&stores).finish_erasures(None);
    let events = archived?;
    erased?;
    let mut merged = 0;
    for tenant in if args.merge { stores.archive.tenants()? } else { Vec::new() } {
        merged += merge(&stores.archive, &tenant, 0, 2)? as u64;
    }
    let text = || {
        format!(
            "Archived {}{}.",
            counted(events, "event"),
            if args.merge { format!("; merged {} away", counted(merged, "file")) } else { String::new() }
        )
    };
    output::print_result(global.json, &json!({"archived": events, "files_merged": merged}), text).map(|()| Exit::Done)
}
