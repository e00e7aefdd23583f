//! The flags of `hook claude-code`, and the events that it handles.

use crate::cli::args::GateArgs;
use crate::domain::time::Span;
use std::path::PathBuf;

pub const BEFORE_TOOL: &str = "PreToolUse";
pub const AFTER_TOOL: &str = "PostToolUse";
pub const AFTER_FAILED_TOOL: &str = "PostToolUseFailure";
pub const EVENTS: [&str; 3] = [BEFORE_TOOL, AFTER_TOOL, AFTER_FAILED_TOOL];

#[derive(clap::Args)]
pub struct Args {
    /// `install` adds the hook, with these flags, to Claude Code's settings
    #[arg(value_parser = ["install"])]
    pub install: Option<String>,
    /// The settings to install into
    #[arg(long, default_value = ".claude/settings.json", value_name = "FILE")]
    pub settings: PathBuf,
    /// The agent to record
    #[arg(long, default_value = "claude-code")]
    pub agent: String,
    /// How long a held call waits for a person [default: not at all; 4m when installed]
    #[arg(long, value_name = "SPAN")]
    pub wait: Option<Span>,
    #[command(flatten)]
    pub gate: GateArgs,
}
