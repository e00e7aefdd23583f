//! `precedent explain`: says why a decision was made, and what came of it.

use crate::cli::{
    args::{Global, resolve_policy},
    exit::Exit,
    output, views,
};
use crate::domain::{
    Result, Tenant,
    event::Event,
    text::{counted, quote},
};
use crate::encoding::event_json;
use crate::jobs::{
    policies,
    query::{audit, explain},
    replay::Candidate,
};
use serde::Serialize;

/// The most events that are listed for an ambiguous id.
const LISTED_MAX: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// An event id, request id, entry hash or payload hash, the start of one, or TENANT#SEQ
    id: String,
    /// Also show the decision under these rules
    #[arg(long, value_name = "FILE|HASH|current")]
    policy: Option<String>,
    /// Look only in this tenant's chain
    #[arg(long)]
    tenant: Option<Tenant>,
}

/// The JSON output for an ambiguous id.
#[derive(Serialize)]
struct Matches {
    count: usize,
    matches: Vec<event_json::Embedded>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let stores = global.stores()?;
    let trail = stores.trail_for(args.tenant.as_ref())?;
    let locations = audit::locate(&trail, args.tenant.as_ref(), &args.id)?;
    let mut events = audit::fetch(&trail, locations.iter().take(LISTED_MAX).cloned())?;
    if locations.len() > 1 {
        print_matches(global, &args.id, &events, locations.len())?;
        return Ok(Exit::Done);
    }
    let event = events.remove(0);
    let candidate = match &args.policy {
        Some(name) => match resolve_policy(name, || stores.trail())? {
            Candidate::Policy(policy) => Some(policy),
            Candidate::Current | Candidate::Recorded => {
                Some(policies::current(&trail, &event.tenant, &stores.compiled)?)
            }
        },
        None => None,
    };
    let explanation = explain::explain(&trail, event, candidate.as_deref())?;
    output::print_result(global.json, &explanation, || views::explain::text(&explanation))?;
    Ok(Exit::Done)
}

/// Lists `events`, which are the first of the `count` events that `id` could mean.
fn print_matches(global: &Global, id: &str, events: &[Event], count: usize) -> Result<()> {
    let value = Matches { count, matches: events.iter().map(event_json::embedded).collect() };
    output::print_result(global.json, &value, || {
        let mut text = format!("{} go by {}; explain one by its id.\n", counted(count as u64, "event"), quote(id));
        text += &views::events::table(events);
        if count > events.len() {
            text += &format!("… and {} more", count - events.len());
        }
        text
    })
}
