//! The command line: it reads flags and the config file, runs one command, and prints the result.

mod args;
mod commands;
mod config;
mod exit;
mod output;
mod passing;
mod services;
mod signals;
mod views;

use crate::domain::{Error, ErrorKind, Result, panics};
use args::Global;
use clap::{CommandFactory, FromArgMatches, Parser};
use exit::Exit;
use std::{panic, process::ExitCode};

/// A policy gate for AI agents: it decides each action, records it in a hash chain, and replays history against new rules.
#[derive(Parser)]
#[command(
    name = "precedent",
    version,
    after_help = "New here? Run `precedent demo`, or `precedent try` if you use a coding agent.\n\n\
    Exit status: 0 done or may go ahead, 1 a check or the work failed, 2 bad input, 3 held for approval, 4 blocked."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten, next_help_heading = "Where and how")]
    global: Global,
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    silence_expected_panics();
    let exit = match run_and_flush() {
        Ok(exit) => exit,
        Err(error) => report_error(&error),
    };
    ExitCode::from(exit as u8)
}

/// The Parquet and shell parsers may panic on bad input. Their callers catch that and report the input, so such a
/// panic is only logged. Any other panic is a fault, and is printed as usual.
fn silence_expected_panics() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panics::is_expected() {
            tracing::debug!("{panic}");
        } else {
            default_hook(panic);
        }
    }));
}

fn run_and_flush() -> Result<Exit> {
    let Ok(result) = panic::catch_unwind(run) else {
        return Err(Error::failed("an internal fault ended the command; please report it"));
    };
    let exit = result?;
    output::flush()?;
    Ok(exit)
}

fn run() -> Result<Exit> {
    let command = config::with_defaults(Cli::command())?;
    let matches = command.get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.global.check()?;
    cli.global.start_logging(cli.command.is_service());
    cli.command.run(&cli.global)
}

/// Prints the error that ended a command, and chooses the exit status for it.
fn report_error(error: &Error) -> Exit {
    // A reader such as `head` closes the pipe once it has enough, which is not worth a message.
    if output::is_closed() {
        return Exit::Failed;
    }
    drop(output::flush());
    output::error(error);
    match error.kind() {
        ErrorKind::Input | ErrorKind::Conflict => Exit::BadInput,
        _ => Exit::Failed,
    }
}
