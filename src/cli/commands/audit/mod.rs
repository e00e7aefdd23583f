//! `precedent audit`: its subcommands, and which file runs each. With no subcommand it lists events.

mod bundle;
mod checkpoint;
mod erase;
mod export;
mod key;
mod list;
mod prove;
mod report;
mod verify;

use crate::cli::{
    args::{Filters, Global, Range},
    exit::Exit,
};
use crate::domain::{Error, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: list::ListArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Recompute every hash of the trail, or of an export, a bundle or a proof
    Verify(verify::VerifyArgs),
    /// Sign and print a checkpoint of each chain; keep it where the archive's writers cannot reach
    Checkpoint(checkpoint::CheckpointArgs),
    /// Write a proof that one event is in its chain
    Prove(prove::ProveArgs),
    /// Print the public key that signs checkpoints
    Key {
        /// Replace the key; checkpoints by the old one stay valid
        #[arg(long)]
        rotate: bool,
    },
    /// Write events as JSON Lines, CSV, Parquet, OCSF or a Delta table
    Export(export::ExportArgs),
    /// Pack a range so that it verifies and replays on another machine
    Bundle(bundle::BundleArgs),
    /// Write one HTML page about a period
    Report {
        /// [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        range: Range,
    },
    /// Remove inputs from the trail, and record that
    Erase(erase::EraseArgs),
    /// List sessions, the latest first
    Sessions {
        #[arg(long, short = 'n', default_value_t = 50, value_name = "COUNT")]
        limit: usize,
        #[command(flatten)]
        filters: Filters,
    },
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let Some(command) = args.command else {
        list::run(global, &args.list)?;
        return Ok(Exit::Done);
    };
    // A subcommand would ignore filters that stand before it, and act on more events than were meant.
    let filters = &args.list.filters;
    if filters.selection()?.is_narrow() || filters.range.is_given() {
        return Err(Error::input("filters go after the subcommand, as in `precedent audit export --tenant acme`"));
    }
    match command {
        Command::Verify(args) => return verify::run(global, args),
        Command::Checkpoint(args) => checkpoint::run(global, args)?,
        Command::Prove(args) => prove::run(global, args)?,
        Command::Key { rotate } => key::run(global, rotate)?,
        Command::Export(args) => export::run(global, args)?,
        Command::Bundle(args) => bundle::run(global, args)?,
        Command::Report { out, range } => report::run(global, out.as_deref(), &range)?,
        Command::Erase(args) => erase::run(global, args)?,
        Command::Sessions { limit, filters } => list::sessions(global, &filters, limit)?,
    }
    Ok(Exit::Done)
}
