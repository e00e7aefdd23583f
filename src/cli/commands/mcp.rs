//! `precedent mcp`: serves MCP on the standard streams, or puts another MCP server behind the gate.

use crate::cli::{
    args::{GateArgs, Global, ListenTls, duration, key_value},
    exit::Exit,
    output,
    signals::shutdown_on_signal,
};
use crate::domain::{Result, Tenant, time::Span};
use crate::server::mcp::{
    self,
    proxy::{Proxy, Upstream},
};
use serde_json::json;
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
    /// Gate every tools/call to an MCP server: one that it runs, or a remote one
    Proxy(Box<ProxyArgs>),
}

#[derive(clap::Args)]
struct ProxyArgs {
    #[command(flatten)]
    gate: GateArgs,
    /// The agent to record; with --listen, each token names its own
    #[arg(long, default_value = "mcp-client", conflicts_with = "listen")]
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
    /// A remote server that speaks Streamable HTTP, in place of a command
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    upstream: Option<String>,
    /// The proxy's own bearer token for that server
    #[arg(long, env = "PRECEDENT_UPSTREAM_TOKEN", hide_env_values = true, value_name = "SECRET")]
    upstream_token: Option<String>,
    /// Another secret header for that server, such as X-Api-Key=…; one a line in the variable
    #[arg(
        long,
        env = "PRECEDENT_UPSTREAM_HEADER",
        hide_env_values = true,
        value_delimiter = '\n',
        value_name = "NAME=VALUE"
    )]
    upstream_header: Vec<String>,
    /// Serve --upstream at /mcp on this address, to every agent with a token [default: the standard streams]
    #[arg(long, value_name = "ADDR", requires = "upstream", conflicts_with = "command")]
    listen: Option<String>,
    #[command(flatten)]
    tls: ListenTls,
    /// The server's command, after --
    #[arg(last = true, required_unless_present = "upstream")]
    command: Vec<String>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if let Some(Command::Proxy(args)) = args.command {
        return run_proxy(global, *args);
    }
    mcp::serve_streams(Arc::new(global.stores()?), args.tenant)?;
    Ok(Exit::Done)
}

fn run_proxy(global: &Global, args: ProxyArgs) -> Result<Exit> {
    let upstream = args.upstream.as_ref().map(|url| Upstream::new(url, &credentials(&args)?)).transpose()?;
    let gate = if args.listen.is_some() { args.gate.client_for_agents(global)? } else { args.gate.client(global)? };
    let proxy =
        Proxy { gate, agent: args.agent, session: args.session, prefix: args.prefix, wait: duration(args.wait) };
    let Some(upstream) = upstream else { return Ok(Exit::passed(proxy.run(&args.command)?)) };
    let Some(address) = &args.listen else { return Ok(Exit::passed(proxy.run_remote(upstream)?)) };
    let listener = args.tls.bind(address)?;
    let shutdown = shutdown_on_signal();
    let url = format!("{}/mcp", listener.url());
    output::print_result(global.json, &json!({"url": url}), || format!("Serving on {url}"))?;
    output::flush()?;
    proxy.serve(upstream, listener, &shutdown);
    Ok(Exit::Done)
}

fn credentials(args: &ProxyArgs) -> Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for line in args.upstream_header.iter().map(|line| line.trim()).filter(|line| !line.is_empty()) {
        headers.push(key_value(line).map_err(|error| error.at("--upstream-header"))?);
    }
    headers.extend(
        args.upstream_token.as_ref().map(|token| ("authorization".to_owned(), format!("Bearer {}", token.trim()))),
    );
    Ok(headers)
}
