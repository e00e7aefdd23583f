//! `precedent receipt`: records what a tool returned.

use crate::cli::{
    args::{BodyArgs, Global},
    exit::Exit,
    output,
};
use crate::domain::{Result, Tenant};
use crate::encoding::event_json;
use crate::jobs::{decide::gate::Gate, query::audit};

#[derive(clap::Args)]
pub struct Args {
    /// The decision whose action ran
    id: String,
    #[command(flatten)]
    body: BodyArgs,
    /// How it went, in a word
    #[arg(long, default_value = "ok")]
    status: String,
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let stores = global.stores()?;
    let decision = audit::find_decision(&stores.trail_for(args.tenant.as_ref())?, args.tenant.as_ref(), &args.id)?;
    let body = args.body.read()?;
    let receipt = Gate::new(&stores).receipt(&decision, &args.status, body)?;
    let text = || format!("Recorded the receipt for {} ({}).", decision.id, receipt.id);
    output::print_result(global.json, &event_json::embedded(&receipt), text)?;
    Ok(Exit::Done)
}
