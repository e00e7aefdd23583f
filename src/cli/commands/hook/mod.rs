//! `precedent hook`: puts a coding agent's tool calls behind the gate.
//!
//! `dialect` holds all that differs between the agents as data. An event is read by `payload`, taken to the gate by
//! `respond`, and answered by `answer`. `install` and `check` work on the agent's `settings`.

mod answer;
mod args;
mod check;
mod context;
mod dialect;
mod install;
mod journal;
mod payload;
mod respond;
mod settings;
mod trust;

use crate::cli::{args::Global, exit::Exit, output};
use crate::domain::{Error, Result, coding_tools::CodingAgent};
use args::{Args, Task};
use std::panic::{self, AssertUnwindSafe};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Gate Claude Code
    ClaudeCode(Args),
    /// Gate OpenAI's Codex
    Codex(Args),
    /// Gate Gemini CLI
    Gemini(Args),
    /// Gate GitHub's Copilot CLI
    Copilot(Args),
    /// Gate Cursor
    Cursor(Args),
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    let (agent, args) = match command {
        Command::ClaudeCode(args) => (CodingAgent::ClaudeCode, args),
        Command::Codex(args) => (CodingAgent::Codex, args),
        Command::Gemini(args) => (CodingAgent::Gemini, args),
        Command::Copilot(args) => (CodingAgent::Copilot, args),
        Command::Cursor(args) => (CodingAgent::Cursor, args),
    };
    match args.task {
        Some(Task::Install) => install::install(global, agent, &args),
        Some(Task::Uninstall) => install::uninstall(global, agent, &args),
        Some(Task::Managed) => install::print_managed(global, agent, &args),
        Some(Task::Check) => check::run(global, agent, &args),
        None if args.probe => check::answer_probe(global, &args),
        None => serve(global, agent, &args),
    }
}

/// Most agents run the tool after any failure but exit status 2 with a message. So every failure, even a panic, is
/// turned into an input error, which has both.
fn serve(global: &Global, agent: CodingAgent, args: &Args) -> Result<Exit> {
    let caught = panic::catch_unwind(AssertUnwindSafe(|| {
        let exit = respond::run(global, agent, args)?;
        output::flush()?;
        Ok(exit)
    }));
    let result = caught.unwrap_or_else(|_| Err(Error::failed("an internal fault")));
    result.map_err(|error| Error::input(format!("precedent's hook failed: {error}")))
}
