use crate::cli::{
    Exit,
    args::{self, Global},
    output, views,
};
use crate::domain::{Result, Tenant, text};
use crate::encoding::event_json;
use crate::jobs::{
    query::{audit, explain},
    replay::Candidate,
};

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

const LISTED_MAX: usize = 100;

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let stores = global.stores()?;
    let trail = stores.trail()?;
    let places = audit::locate(&trail, args.tenant.as_ref(), &args.id)?;
    let mut events = audit::fetch(&trail, places.iter().take(LISTED_MAX).cloned())?;
    if places.len() > 1 {
        #[derive(serde::Serialize)]
        struct Matches {
            count: usize,
            matches: Vec<Box<serde_json::value::RawValue>>,
        }
        let listed = Matches { count: places.len(), matches: events.iter().map(event_json::raw).collect() };
        let heading = format!(
            "{} go by {}; explain one by its id.",
            text::counted(places.len() as u64, "event"),
            text::quote(&args.id)
        );
        let more = if places.len() > events.len() {
            format!("… and {} more", places.len() - events.len())
        } else {
            String::new()
        };
        return output::print_result(global.json, &listed, || {
            format!("{heading}\n{}{more}", views::events::table(&events))
        })
        .map(|()| Exit::Done);
    }
    let event = events.remove(0);
    let candidate = match args.policy.as_deref().map(|name| args::candidate(name, || stores.trail())).transpose()? {
        Some(Candidate::Policy(policy)) => Some(policy),
        Some(_) => Some(crate::jobs::policies::current(&trail, &event.tenant, &stores.compiled)?),
        None => None,
    };
    let explanation = explain::explain(&trail, event, candidate.as_deref())?;
    output::print_result(global.json, &explanation, || views::explain::text(&explanation)).map(|()| Exit::Done)
}
