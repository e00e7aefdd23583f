//! `precedent hook`: puts Claude Code's tool calls behind the gate.

mod args;
mod install;
mod respond;

use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Error, Result};
use args::Args;
use std::panic::{self, AssertUnwindSafe};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve Claude Code's PreToolUse and PostToolUse hooks
    ClaudeCode(Args),
}

pub fn run(global: &Global, Command::ClaudeCode(args): Command) -> Result<Exit> {
    if args.install.is_some() {
        install::run(global, &args)?;
        return Ok(Exit::Done);
    }
    // Claude Code runs the tool after any failure but exit status 2. So every failure, even a panic, is turned into
    // an input error, which has that status.
    let caught = panic::catch_unwind(AssertUnwindSafe(|| {
        respond::run(global, &args)?;
        output::flush()
    }));
    match caught.unwrap_or_else(|_| Err(Error::failed("an internal fault"))) {
        Ok(()) => Ok(Exit::Done),
        Err(error) => Err(Error::input(format!("precedent's hook failed: {error}"))),
    }
}
