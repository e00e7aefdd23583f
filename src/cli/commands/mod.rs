//! The subcommands. Each has a file or a folder, named as it is typed.

mod approvals;
mod archive;
mod audit;
mod decide;
mod demo;
mod doctor;
mod explain;
mod hook;
mod ingest;
mod init;
mod mcp;
mod policy;
mod receipt;
mod record;
mod replay;
mod run;
mod serve;
mod stop;
mod tenant;
mod token;
mod topics;
mod r#try;

use super::{args::Global, exit::Exit};
use crate::domain::Result;
use crate::storage::temporary;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what the coding starter would have stopped in this machine's agent transcripts
    Try(r#try::Args),
    /// Run a made-up week through the gate, then replay it against a changed policy
    Demo(demo::Args),
    /// Write a commented starter policy
    Init(init::Args),
    /// Check, test, apply and compare policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Put one proposal, or another message, through the gate
    Decide(decide::Args),
    /// Put history through the gate, in order of time
    Ingest(ingest::Args),
    /// Show what a policy would have decided differently
    Replay(replay::Args),
    /// Say why a decision was made, and what came of it
    #[command(visible_alias = "trace")]
    Explain(explain::Args),
    /// List, verify, prove, export and erase events
    Audit(audit::Args),
    /// Decide on held actions, and release them
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Block every matching action at once, whatever the policies say
    Stop(stop::StopArgs),
    /// End a stop
    Resume(stop::ResumeArgs),
    /// Record what a tool gave back
    Receipt(receipt::Args),
    /// Record a session's outcome, or a decision made elsewhere
    #[command(subcommand)]
    Record(record::Command),
    /// List and add tenants
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Archive now whatever is recorded and not yet archived
    Archive(archive::Args),
    /// Serve the REST API, MCP and the web console
    Serve(serve::Args),
    /// Make, list and revoke the tokens that `serve` asks for
    #[command(subcommand)]
    Token(token::Command),
    /// Speak MCP on the standard streams, or put another MCP server behind the gate
    Mcp(mcp::Args),
    /// Put an agent's tool calls behind the gate
    #[command(subcommand)]
    Hook(hook::Command),
    /// Run a stage as a service
    Run(run::Args),
    /// Set up Kafka's topics
    #[command(subcommand)]
    Topics(topics::Command),
    /// Check the log, the archive and the keys, and say how to mend them
    Doctor,
}

impl Command {
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Serve(_)) || self.follows_trail()
    }

    fn follows_trail(&self) -> bool {
        matches!(self, Self::Replay(args) if args.follow)
    }

    fn makes_temporary_files(&self) -> bool {
        matches!(self, Self::Replay(_) | Self::Ingest(_) | Self::Audit(_) | Self::Policy(_))
    }

    pub fn run(self, global: &Global) -> Result<Exit> {
        // A replay that follows the trail ends by a signal, and then prints its report.
        if self.makes_temporary_files() && !self.follows_trail() {
            temporary::remove_on_signal()?;
        }
        match self {
            Self::Try(args) => r#try::run(global, args),
            Self::Demo(args) => demo::run(global, args),
            Self::Init(args) => init::run(global, args),
            Self::Policy(command) => policy::run(global, command),
            Self::Decide(args) => decide::run(global, args),
            Self::Ingest(args) => ingest::run(global, args),
            Self::Replay(args) => replay::run(global, args),
            Self::Explain(args) => explain::run(global, args),
            Self::Audit(args) => audit::run(global, args),
            Self::Approvals(command) => approvals::run(global, command),
            Self::Stop(args) => stop::stop(global, args),
            Self::Resume(args) => stop::resume(global, args),
            Self::Receipt(args) => receipt::run(global, args),
            Self::Record(command) => record::run(global, command),
            Self::Tenant(command) => tenant::run(global, command),
            Self::Archive(args) => archive::run(global, args),
            Self::Serve(args) => serve::run(global, args),
            Self::Token(command) => token::run(global, command),
            Self::Mcp(args) => mcp::run(global, args),
            Self::Hook(command) => hook::run(global, command),
            Self::Run(args) => run::run(global, args),
            Self::Doctor => doctor::run(global),
            Self::Topics(command) => topics::run(global, command),
        }
    }
}
