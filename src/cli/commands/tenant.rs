//! `precedent tenant`: lists and adds tenants.

use crate::cli::{
    args::{Global, PersonArgs},
    exit::Exit,
    output::{self, row},
};
use crate::domain::{Result, Tenant, text::grouped};
use crate::jobs::policies::{Policies, TenantState, Tenants};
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
        Command::List => list(global)?,
        Command::Add { name, who } => add(global, &name, &who)?,
    }
    Ok(Exit::Done)
}

fn list(global: &Global) -> Result<()> {
    let listing = Tenants::of(&global.trail()?, None)?;
    let mut rows = vec![row!["TENANT", "EVENTS", "POLICY", ""]];
    rows.extend(listing.tenants.iter().map(tenant_row));
    output::print_result(global.json, &listing, || output::table(0, &rows))?;
    // A chain that cannot be read fails the command, but only after the other tenants are listed.
    listing.whole()?;
    Ok(())
}

fn tenant_row(state: &TenantState) -> Vec<String> {
    let source = if state.own_policy { "its own" } else { "the default" };
    row![state.tenant, grouped(state.events as u64), &state.policy_hash[..12], source]
}

fn add(global: &Global, tenant: &Tenant, who: &PersonArgs) -> Result<()> {
    let stores = global.stores()?;
    let is_new = stores.trail_of(Some(tenant))?.length(tenant)? == 0;
    let text = if is_new {
        Policies::new(&stores).inherit(tenant, &who.person(), is_new)?;
        format!("Added {tenant}, under the default policy.")
    } else {
        format!("{tenant} is there already.")
    };
    output::print_result(global.json, &json!({"tenant": tenant, "added": is_new}), || text)
}
