use super::hook::Gate;
use crate::cli::{Exit, args::Global};
use crate::domain::{Result, Tenant, time::Span};
use crate::server::mcp::{self, proxy::Proxy};
use std::{sync::Arc, time::Duration};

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
        gate: Gate,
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
        None => mcp::serve_streams(Arc::new(global.stores()?), args.tenant).map(|()| Exit::Done),
        Some(Command::Proxy { gate, agent, session, prefix, wait, command }) => {
            Proxy { gate: gate.client(global)?, agent, session, prefix, wait: Duration::from_millis(wait.0 as u64) }
                .run(&command)
                .map(Exit::passed)
        }
    }
}
