//! The flags that tell the hook and the MCP proxy which gate to ask.

use super::{global::Global, values::duration};
use crate::cli::passing;
use crate::domain::{Error, Result, Tenant, time::Span};
use crate::server::client::Client;
use crate::storage::input::Input;
use std::path::PathBuf;

/// Which gate to ask.
#[derive(clap::Args)]
pub struct GateArgs {
    /// A server to ask, in place of the log itself; the safer way, since an agent can reach its own files
    #[arg(long, env = "PRECEDENT_URL")]
    pub url: Option<String>,
    /// A token with the scope write:decisions, for --url
    #[arg(long, env = "PRECEDENT_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, for an agent that does not pass its variables on
    #[arg(long, env = "PRECEDENT_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    pub tenant: Option<Tenant>,
    /// Deny if the gate has not answered by then
    #[arg(long, env = "PRECEDENT_DEADLINE", default_value = "8s", value_name = "SPAN")]
    pub deadline: Span,
}

const TOKEN_BYTES_MAX: usize = 16 << 10;

impl GateArgs {
    pub fn client(&self, global: &Global) -> Result<Client> {
        let token = match (&self.url, &self.token_file, &self.token) {
            (None, _, _) => String::new(),
            (_, Some(path), _) => Input::open(path)?.text(TOKEN_BYTES_MAX)?,
            (_, _, Some(token)) => token.clone(),
            _ => return Err(Error::input("--url needs a token; set PRECEDENT_TOKEN, or give --token-file")),
        };
        self.client_with(global, token.trim())
    }

    /// A client that can only sign agents in, each with its own token.
    pub fn client_for_agents(&self, global: &Global) -> Result<Client> {
        self.client_with(global, "")
    }

    fn client_with(&self, global: &Global, token: &str) -> Result<Client> {
        let deadline = duration(self.deadline);
        match &self.url {
            Some(url) => Client::remote(url, token, self.tenant.clone(), deadline),
            None => Ok(Client::local_with(passing::open_stores, global.settings(), self.tenant.clone(), deadline)),
        }
    }
}
