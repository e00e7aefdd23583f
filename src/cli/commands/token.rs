use crate::cli::{
    Exit,
    args::Global,
    output::{self, row},
};
use crate::domain::{Result, Tenant, text::clip, time::Span};
use crate::jobs::ops::tokens::{Scope, Token, Tokens};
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
    let tokens = Tokens::of(&global.data);
    match command {
        Command::Create { scope, tenant, agent, user, group, expires, name } => {
            let expires_at = expires.map(|span| now().plus(span.0));
            let (secret, token) = tokens.create(Token {
                scopes: scope,
                tenant,
                agent,
                user,
                groups: group,
                expires_at,
                name,
                ..Token::default()
            })?;
            let mut value = json!(token);
            value["token"] = json!(secret);
            output::print_result(global.json, &value, || secret.clone())
        }
        Command::List => {
            let (all, or_dash) = (tokens.list()?, |text: Option<String>| clip(text.as_deref().unwrap_or("-"), 40));
            let line = |token: &Token| {
                let scopes = token.scopes.iter().map(|scope| scope.name()).collect::<Vec<_>>().join(",");
                let (tenant, expiry) =
                    (token.tenant.as_ref().map(Tenant::to_string), token.expires_at.map(|expiry| expiry.to_string()));
                row![
                    token.id,
                    scopes,
                    or_dash(tenant),
                    or_dash(token.user.clone().or(token.agent.clone())),
                    or_dash(expiry),
                    or_dash(token.name.clone())
                ]
            };
            let rows: Vec<_> = [row!["ID", "SCOPES", "TENANT", "WHO", "EXPIRES", "NAME"]]
                .into_iter()
                .chain(all.iter().map(line))
                .collect();
            output::print_result(global.json, &json!({"tokens": all}), || output::table(0, &rows))
        }
        Command::Revoke { id } => tokens.revoke(&id).and_then(|token| {
            output::print_result(global.json, &json!({"revoked": token.id}), || format!("Revoked {}.", token.id))
        }),
    }
    .map(|()| Exit::Done)
}
