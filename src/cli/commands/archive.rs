use crate::cli::{
    Exit,
    args::Global,
    output::{self, Bar},
};
use crate::domain::{Result, text::counted};
use crate::jobs::{Workspace, pipeline::archiver::merge::merge};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Also merge each day's small files
    #[arg(long)]
    merge: bool,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let workspace = Workspace::open_to_drain(global.settings())?;
    let archived = workspace.archive_all(&Bar::new("archiving", None));
    let erased = workspace.finish_erasures(None);
    let events = archived?;
    erased?;
    let mut merged = 0;
    for tenant in if args.merge { workspace.archive.tenants()? } else { Vec::new() } {
        merged += merge(&workspace.archive, &tenant, 0, 2)? as u64;
    }
    let text = || {
        format!(
            "Archived {}{}.",
            counted(events, "event"),
            if args.merge { format!("; merged {} away", counted(merged, "file")) } else { String::new() }
        )
    };
    output::tell(global.json, &json!({"archived": events, "files_merged": merged}), text).map(|()| Exit::Done)
}
