use crate::cli::{
    Exit,
    args::{Global, PersonArgs},
    output::{self, row},
};
use crate::domain::{Result, Tenant, text::grouped};
use crate::jobs::policies::{self, Policies};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tenants, and the policy that each is under
    List,
    /// Start a tenant's chain under the default policy
    Add {
        #[arg(value_parser = Tenant::parse_unreserved)]
        name: Tenant,
        #[command(flatten)]
        who: PersonArgs,
    },
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    match command {
        Command::List => {
            let listing = policies::Tenants::of(&global.trail()?, None)?;
            let line = |state: &policies::TenantState| {
                row![
                    state.tenant,
                    grouped(state.events as u64),
                    &state.policy_hash[..12],
                    if state.own_policy { "its own" } else { "the default" }
                ]
            };
            let rows: Vec<_> =
                [row!["TENANT", "EVENTS", "POLICY", ""]].into_iter().chain(listing.tenants.iter().map(line)).collect();
            output::print_result(global.json, &listing, || output::table(0, &rows))?;
            listing.whole()?;
        }
        Command::Add { name, who } => {
            let stores = global.stores()?;
            let is_new = stores.trail_of(Some(&name))?.length(&name)? == 0;
            if is_new {
                Policies::new(&stores).inherit(&name, &who.person(), true)?;
            }
            let text = || {
                if is_new {
                    format!("Added {name}, under the default policy.")
                } else {
                    format!("{name} is there already.")
                }
            };
            output::print_result(global.json, &json!({"tenant": name, "added": is_new}), text)?;
        }
    }
    Ok(Exit::Done)
}
