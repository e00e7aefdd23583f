//! The flags of `hook AGENT`.

use crate::cli::args::GateArgs;
use crate::domain::time::Span;
use std::path::PathBuf;

/// The agent's time limit allows for the wait, this many deadlines, and the margin.
const TIMEOUT_DEADLINES: i64 = 6;
const TIMEOUT_MARGIN_SECONDS: i64 = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Task {
    /// Add the hook, with these flags, to the agent's settings
    Install,
    /// Take it out of them
    Uninstall,
    /// Say whether the agent would really run it, and stop a call if it fails
    Check,
    /// Print the settings that an administrator puts in force for every user of a machine
    Managed,
}

#[derive(clap::Args)]
pub struct Args {
    /// With none of these, it answers the event on standard input
    pub task: Option<Task>,
    /// The settings to work on [default: the project's, in this folder]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,
    /// Work on the user's settings, which hold for every project
    #[arg(long, conflicts_with = "settings")]
    pub user: bool,
    /// The agent to record [default: the name after `hook`]
    #[arg(long)]
    pub agent: Option<String>,
    /// How long a held call waits for a person [default: not at all; 4m when installed]
    #[arg(long, value_name = "SPAN")]
    pub wait: Option<Span>,
    /// Do not record prompts. No address then has the origin `prompt`
    #[arg(long)]
    pub no_prompts: bool,
    /// For Cursor: leave MCP calls to beforeMCPExecution, which names their server. `install` gives it
    #[arg(long, hide = true)]
    pub mcp_event: bool,
    /// Read no event, and report on the gate. `check` gives it
    #[arg(long, hide = true)]
    pub probe: bool,
    #[command(flatten)]
    pub gate: GateArgs,
}

impl Args {
    /// An agent runs the tool if a hook times out, so its time limit must lie well past the hook's own.
    pub fn timeout_seconds(&self, Span(wait_millis): Span) -> i64 {
        let Span(deadline_millis) = self.gate.deadline;
        (wait_millis + TIMEOUT_DEADLINES * deadline_millis) / 1000 + TIMEOUT_MARGIN_SECONDS
    }
}
