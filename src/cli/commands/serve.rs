//! `precedent serve`: serves the REST API, MCP and the console.

use crate::cli::{
    args::{Global, ListenTls, OidcArgs, PersonArgs},
    exit::Exit,
    output,
    services::{ServiceArgs, Stage},
    signals::shutdown_on_signal,
};
use crate::domain::{Result, time::DAY};
use crate::jobs::{
    Stores,
    decide::gate::Gate,
    ops::{
        token_registry::TokenRegistry,
        tokens::{Scope, Token},
    },
};
use crate::server::Listener;
use crate::storage::{Shutdown, now, threads};
use serde_json::json;
use std::sync::Arc;

const SIGN_IN_DAYS: i64 = 7;

#[derive(clap::Args)]
#[group(id = "serving")]
pub struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "PRECEDENT_LISTEN", default_value = "127.0.0.1:7878", value_name = "ADDR")]
    pub listen: String,
    #[command(flatten)]
    pub tls: ListenTls,
    /// Print a new sign-in link for the console, as on first start
    #[arg(long)]
    pub sign_in: bool,
    #[command(flatten)]
    pub services: ServiceArgs,
    #[command(flatten)]
    pub oidc: OidcArgs,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    run_with_admin_groups(global, args, Vec::new())
}

/// Serves until a signal. If a sign-in link is printed, its admin is in `admin_groups`.
pub fn run_with_admin_groups(global: &Global, args: Args, admin_groups: Vec<String>) -> Result<Exit> {
    let stores = Arc::new(global.stores()?);
    let provider = args.oidc.provider()?;
    let listener = args.tls.bind(&args.listen)?;
    Gate::new(&stores).prepare()?;

    let url = listener.url();
    let shutdown = shutdown_on_signal();
    let tokens = TokenRegistry::of(&stores);
    let link = if args.sign_in {
        Some(sign_in_link(&tokens, &url, admin_groups)?)
    } else if provider.is_none() {
        first_sign_in_link(&tokens, &url, admin_groups)
    } else {
        None
    };
    print_greeting(global, &url, link.as_deref())?;
    // On Kafka these stages are services of their own.
    let stages: &[Stage] = if global.address().is_some() { &[] } else { &[Stage::Archiver, Stage::Notifier] };
    let listener = listener.with_provider(provider);
    let serve = || serve_with_stages(listener, &stores, &args.services, stages, &shutdown);
    args.services.supervise(&stores, "server", &shutdown, serve)?;
    Ok(Exit::Done)
}

/// A link if no token was ever made. A server must start even while no chainer can record one.
fn first_sign_in_link(tokens: &TokenRegistry, url: &str, groups: Vec<String>) -> Option<String> {
    let link = tokens
        .has_any()
        .and_then(|has_any| if has_any { Ok(None) } else { sign_in_link(tokens, url, groups).map(Some) });
    link.unwrap_or_else(|error| {
        tracing::warn!("no sign-in link is made: {error}");
        None
    })
}

/// Makes an admin's token, and returns the console's URL with that token in it.
fn sign_in_link(tokens: &TokenRegistry, url: &str, groups: Vec<String>) -> Result<String> {
    let person = PersonArgs::from_environment().person();
    let (secret, _token) = tokens.create(
        Token {
            name: Some("sign-in link".to_owned()),
            user: Some(person.user.clone()),
            groups,
            scopes: vec![Scope::Admin],
            expires_at: Some(now().plus(SIGN_IN_DAYS * DAY)),
            ..Token::default()
        },
        &person,
    )?;
    Ok(format!("{url}/#token={secret}"))
}

fn print_greeting(global: &Global, url: &str, link: Option<&str>) -> Result<()> {
    let sign_in = match link {
        Some(link) => format!("Sign in to the console (an admin, for {SIGN_IN_DAYS} days): {link}"),
        None => "For a new sign-in link, start with --sign-in.".to_owned(),
    };
    let value = json!({"url": url, "sign_in": link});
    output::print_result(global.json, &value, || format!("Serving on {url}\n{sign_in}"))?;
    output::flush()
}

fn serve_with_stages(
    listener: Listener,
    stores: &Arc<Stores>,
    services: &ServiceArgs,
    stages: &[Stage],
    shutdown: &Shutdown,
) -> Result<()> {
    std::thread::scope(|scope| {
        threads::spawn_in(scope, "server", || listener.serve(stores, shutdown));
        let result = services.run_stages(stores, stages, shutdown);
        // The scope waits for the server's thread, so a failure must stop that too.
        if result.is_err() {
            shutdown.request();
        }
        result
    })
}
