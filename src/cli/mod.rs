//! Flags and config in, text out.

mod args;
mod commands;
mod config;
mod output;
mod views;

use crate::domain::{Error, ErrorKind, Result};
use args::Global;
use clap::{CommandFactory, FromArgMatches, Parser};
use std::process::ExitCode;

/// A policy gate for AI agents: it decides each action, records it in a hash chain, and replays history against new rules.
#[derive(Parser)]
#[command(
    name = "precedent",
    version,
    after_help = "New here? Run `precedent demo`.\n\n\
    Exit status: 0 done or may go ahead, 1 a check or the work failed, 2 bad input, 3 held for approval, 4 blocked."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten, next_help_heading = "Where and how")]
    global: Global,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Held = 3,
    Blocked = 4,
}

impl Exit {
    fn passed(passed: bool) -> Self {
        if passed { Self::Done } else { Self::Failed }
    }
}

pub fn main() -> ExitCode {
    // The Parquet and shell parsers may panic on bad input, which is caught and reported as an error.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(place)
            if ["parquet-", "arrow-", "brush-parser-", "bytes-"].iter().any(|name| place.file().contains(name)) =>
        {
            tracing::debug!("{panic}")
        }
        _ => report(panic),
    }));
    let ended = std::panic::catch_unwind(run)
        .unwrap_or_else(|_| Err(Error::failed("an internal fault ended the command; please report it")));
    ExitCode::from(match ended.and_then(|exit| output::flush().map(|()| exit)) {
        Ok(exit) => exit,
        // Whoever was reading has had enough, as `head` does.
        Err(_) if output::is_closed() => Exit::Failed,
        Err(error) => {
            drop(output::flush());
            output::print_diagnostic("error", &error.to_string());
            if matches!(error.kind(), ErrorKind::Input | ErrorKind::Conflict) { Exit::BadInput } else { Exit::Failed }
        }
    } as u8)
}

fn run() -> Result<Exit> {
    let matches = config::with_defaults(Cli::command())?.get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.global.check()?;
    cli.global.start_logging(cli.command.is_service());
    cli.command.run(&cli.global)
}
