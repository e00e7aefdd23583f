//! `precedent mcp`: serves MCP on the standard streams, or puts another MCP server behind the gate.

use crate::cli::{
    args::{GateArgs, Global, duration},
    exit::Exit,
};
use crate::domain::{Result, Tenant, time::Span};
use crate::server::mcp::{self, proxy::Proxy};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show this tenant alone
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run an MCP server, and gate its every tools/call
    Proxy {
        #[command(flatten)]
        gate: GateArgs,
        /// The agent to record
        #[arg(long, default_value = "mcp-client")]
        agent: String,
        /// The session to record [default: a new one for each run]
        #[arg(long)]
        session: Option<String>,
        /// Put this before each tool's name to make the action, as in `github.`
        #[arg(long, default_value = "")]
        prefix: String,
        /// How long a held call waits for a person
        #[arg(long, default_value = "5m", value_name = "SPAN")]
        wait: Span,
        /// The server's command, after --
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    match args.command {
        None => {
            let stores = Arc::new(global.stores()?);
            mcp::serve_streams(stores, args.tenant)?;
            Ok(Exit::Done)
        }
        Some(Command::Proxy { gate, agent, session, prefix, wait, command }) => {
            let proxy = Proxy { gate: gate.client(global)?, agent, session, prefix, wait: duration(wait) };
            let succeeded = proxy.run(&command)?;
            Ok(Exit::passed(succeeded))
        }
    }
}
