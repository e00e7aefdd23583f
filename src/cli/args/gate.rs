//! The flags that tell the hook and the MCP proxy which gate to ask.

use super::{global::Global, values::duration};
use crate::cli::passing;
use crate::domain::{Error, Result, Tenant, time::Span};
use crate::server::client::Client;

/// Which gate to ask.
#[derive(clap::Args)]
pub struct GateArgs {
    /// A server to ask, in place of the log itself; the safer way, since an agent can reach its own files
    #[arg(long, env = "PRECEDENT_URL")]
    pub url: Option<String>,
    /// A token with the scope write:decisions, for --url
    #[arg(long, env = "PRECEDENT_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    pub tenant: Option<Tenant>,
    /// Deny if the gate has not answered by then
    #[arg(long, env = "PRECEDENT_DEADLINE", default_value = "8s", value_name = "SPAN")]
    pub deadline: Span,
}

impl GateArgs {
    pub fn client(&self, global: &Global) -> Result<Client> {
        let deadline = duration(self.deadline);
        let Some(url) = &self.url else {
            return Ok(Client::local_with(passing::open_stores, global.settings(), self.tenant.clone(), deadline));
        };
        let Some(token) = &self.token else {
            return Err(Error::input("--url needs a token; set PRECEDENT_TOKEN"));
        };
        Client::remote(url, token, self.tenant.clone(), deadline)
    }
}
