//! `audit bundle`: packs a range of the trail so that it verifies and replays on another machine.

use super::{checkpoint::read_all_checkpoints, export::print_written};
use crate::cli::{
    args::{Global, Range},
    output::{self, Bar},
};
use crate::domain::{Result, time::Span};
use crate::jobs::transfer::export;
use crate::storage::keys::Keys;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct BundleArgs {
    /// [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Pack at least this much earlier history, for candidates with longer windows
    #[arg(long, value_name = "SPAN")]
    lookback: Option<Span>,
    /// Checkpoints that the reader holds and will check it against [default: the archive's newest]
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    #[command(flatten)]
    range: Range,
}

pub fn run(global: &Global, args: BundleArgs) -> Result<()> {
    let trail = global.trail()?;
    let keys = Keys::of(&global.data);
    let checkpoints = read_all_checkpoints(&args.checkpoint)?;
    let selection = args.range.selection();
    let count = output::write_to(args.out.as_deref(), |out| {
        let bar = Bar::new("packing", None);
        export::bundle_for(&checkpoints, &trail, &keys, &selection, args.lookback, out, &bar)
    })?;
    print_written(global, count, args.out.as_deref().and_then(Path::to_str))
}
