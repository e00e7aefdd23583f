//! The flags that make a server speak HTTPS.

use crate::cli::output;
use crate::domain::Result;
use crate::server::{Listener, Tls};
use std::path::PathBuf;

#[derive(clap::Args, Default)]
pub struct ListenTls {
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, env = "PRECEDENT_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    #[arg(long, env = "PRECEDENT_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl ListenTls {
    pub fn bind(&self, address: &str) -> Result<Listener> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?;
        let listener = Listener::bind(address, tls)?;
        if files.is_none() && !listener.address.ip().is_loopback() {
            output::warning(
                "tokens will cross the network in the clear; give --tls-cert and --tls-key, or put a TLS proxy in front",
            );
        }
        Ok(listener)
    }
}
