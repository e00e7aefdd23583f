use super::run::{ServiceArgs, Stage};
use crate::cli::{
    Exit,
    args::{self, Global, PersonArgs},
    output,
};
use crate::domain::{Result, time::DAY};
use crate::jobs::{
    decide::gate::Gate,
    ops::tokens::{Scope, Token, Tokens},
};
use crate::server::{Listener, Tls};
use crate::storage::{now, threads};
use serde_json::json;
use std::{path::PathBuf, sync::Arc};

#[derive(clap::Args)]
#[group(id = "serving")]
pub struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "PRECEDENT_LISTEN", default_value = "127.0.0.1:7878", value_name = "ADDR")]
    pub listen: String,
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, env = "PRECEDENT_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    #[arg(long, env = "PRECEDENT_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Print a new sign-in link for the console, as on first start
    #[arg(long)]
    pub sign_in: bool,
    #[command(flatten)]
    pub services: ServiceArgs,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let tls = args
        .tls_cert
        .as_deref()
        .zip(args.tls_key.as_deref())
        .map(|(certificate, key)| Tls::load(certificate, key))
        .transpose()?;
    let (stores, listener) = (Arc::new(global.stores()?), Listener::bind(&args.listen, tls)?);
    if args.tls_cert.is_none() && !listener.address.ip().is_loopback() {
        output::print_diagnostic(
            "warning",
            "tokens will cross the network in the clear; give --tls-cert and --tls-key, or put a TLS proxy in front",
        );
    }
    Gate::new(&stores).prepare()?;
    let (tokens, url, shutdown) = (Tokens::of(&global.data), listener.url(), args::shutdown_on_signal());
    let (name, user) = (
        Some("sign-in link".to_owned()),
        Some(std::env::var("PRECEDENT_USER").unwrap_or_else(|_| PersonArgs::default().person().user)),
    );
    // The demo's holds go to this group.
    let groups = if stores.settings.data.join("demo").is_dir() { vec!["finance".to_owned()] } else { Vec::new() };
    let terms = Token {
        name,
        user,
        groups,
        scopes: vec![Scope::Admin],
        expires_at: Some(now().plus(7 * DAY)),
        ..Token::default()
    };
    let link = (args.sign_in || !tokens.exist())
        .then(|| tokens.create(terms))
        .transpose()?
        .map(|(secret, _)| format!("{url}/#token={secret}"));
    output::print_result(global.json, &json!({"url": url, "sign_in": link}), || {
        format!(
            "Serving on {url}\n{}",
            link.as_ref().map_or("For a new sign-in link, start with --sign-in.".to_owned(), |link| format!(
                "Sign in to the console (an admin, for 7 days): {link}"
            ))
        )
    })?;
    output::flush()?;
    // On Kafka these stages are services of their own.
    let stages: &[_] = if global.address().is_some() { &[] } else { &[Stage::Archiver, Stage::Notifier] };
    args.services.watched(&stores, "server", &shutdown, || {
        std::thread::scope(|scope| {
            threads::spawn_in(scope, "server", || listener.serve(&stores, &shutdown));
            args.services.run(&stores, stages, &shutdown).inspect_err(|_| shutdown.request())
        })
    })?;
    Ok(Exit::Done)
}
