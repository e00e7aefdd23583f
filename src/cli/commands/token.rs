//! `precedent token`: makes, lists and revokes the server's tokens.

use crate::cli::{
    args::{Global, PersonArgs},
    exit::Exit,
    output::{self, row},
};
use crate::domain::{Result, Tenant, text::clip, time::Span};
use crate::jobs::ops::{
    token_registry::TokenRegistry,
    tokens::{Scope, Token},
};
use crate::storage::now;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token and print it, this once
    Create {
        /// write:decisions, read:sessions, write:approvals, write:policies or admin
        #[arg(long, required = true, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// Confine it to one tenant
        #[arg(long, value_parser = Tenant::parse_unreserved)]
        tenant: Option<Tenant>,
        /// Record its proposals as this agent's
        #[arg(long, conflicts_with = "user")]
        agent: Option<String>,
        /// Record its approvals and changes as this person's
        #[arg(long)]
        user: Option<String>,
        /// A group that the person is in
        #[arg(long, alias = "groups", value_delimiter = ',')]
        group: Vec<String>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "SPAN")]
        expires: Option<Span>,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
    },
    /// List the tokens, without their secrets
    List,
    /// Make a token useless, at once
    Revoke { id: String },
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    let tokens = TokenRegistry::of(&global.stores()?);
    match command {
        Command::Create { scope, tenant, agent, user, group, expires, name } => {
            let expires_at = expires.map(|Span(millis)| now().plus(millis));
            let wanted =
                Token { scopes: scope, tenant, agent, user, groups: group, expires_at, name, ..Token::default() };
            create(global, &tokens, wanted)?;
        }
        Command::List => list(global, &tokens)?,
        Command::Revoke { id } => revoke(global, &tokens, &id)?,
    }
    Ok(Exit::Done)
}

fn create(global: &Global, tokens: &TokenRegistry, wanted: Token) -> Result<()> {
    let (secret, token) = tokens.create(wanted, &PersonArgs::from_environment().person())?;
    let mut value = json!(token);
    value["token"] = json!(secret);
    output::print_result(global.json, &value, || secret)
}

fn list(global: &Global, tokens: &TokenRegistry) -> Result<()> {
    let all = tokens.list()?;
    let mut rows = vec![row!["ID", "SCOPES", "TENANT", "WHO", "EXPIRES", "NAME"]];
    rows.extend(all.iter().map(token_row));
    output::print_result(global.json, &json!({"tokens": all}), || output::table(0, &rows))
}

fn token_row(token: &Token) -> Vec<String> {
    let cell = |text: Option<&str>| clip(text.unwrap_or("-"), 40);
    let scopes: Vec<_> = token.scopes.iter().map(|scope| scope.name()).collect();
    let tenant = token.tenant.as_ref().map(Tenant::to_string);
    let holder = token.user.as_deref().or(token.agent.as_deref());
    let expiry = token.expires_at.map(|expiry| expiry.to_string());
    row![
        token.id,
        scopes.join(","),
        cell(tenant.as_deref()),
        cell(holder),
        cell(expiry.as_deref()),
        cell(token.name.as_deref())
    ]
}

fn revoke(global: &Global, tokens: &TokenRegistry, id: &str) -> Result<()> {
    let token = tokens.find(id)?;
    tokens.revoke(&token, &PersonArgs::from_environment().person())?;
    output::print_result(global.json, &json!({"revoked": token.id}), || format!("Revoked {}.", token.id))
}
