//! `precedent stop` and `precedent resume`: the emergency brake.

use crate::cli::{
    args::{self, Global, PersonArgs},
    exit::Exit,
    output::{self, row},
};
use crate::domain::{
    Error, Result, Tenant,
    event::Event,
    stop::Stop,
    text::{clip, quote},
    time::Span,
};
use crate::encoding::event_json;
use crate::jobs::policies::stops::{StopOrder, Stops};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct StopArgs {
    /// What it covers: agent, session, action, target, environment, project, model, on_behalf_of or tenant, each with a glob [default: everything]
    #[arg(value_parser = args::key_value, value_name = "KEY=GLOB")]
    scope: Vec<(String, String)>,
    /// Why; agents are told, and it stays on record
    #[arg(long, required_unless_present = "list")]
    reason: Option<String>,
    /// In this tenant alone [default: in all, and in new ones too]
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
    /// How long it lasts [default: until `resume`]
    #[arg(long = "for", value_name = "SPAN")]
    span: Option<Span>,
    /// List the stops in force
    #[arg(long, conflicts_with_all = ["scope", "reason", "span"])]
    list: bool,
    #[command(flatten)]
    who: PersonArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The stop, as `stop --list` shows it
    id: String,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
    #[command(flatten)]
    who: PersonArgs,
}

pub fn stop(global: &Global, args: StopArgs) -> Result<Exit> {
    let stores = global.stores()?;
    let stops = Stops { stores: &stores };
    if args.list {
        let in_force = stops.list(args.tenant.as_ref())?;
        output::print_result(global.json, &json!({"stops": in_force}), || listing(&in_force))?;
        return Ok(Exit::Done);
    }
    let scope = scope_of(args.scope)?;
    let covered = describe_scope(&scope);
    let order = StopOrder { tenant: args.tenant, scope, reason: args.reason.unwrap_or_default(), span: args.span };
    let event = stops.start(order, &args.who.person())?;
    warn_if_nothing_was_there(global, &event);
    output::print_result(global.json, &event_json::embedded(&event), || {
        let tenants = if event.tenant.is_defaults() { "every tenant" } else { event.tenant.as_str() };
        let until = event.expires_at.map(|expiry| format!(" until {expiry}")).unwrap_or_default();
        format!("Stopped {covered} in {tenants}{until}.\nTo end it: precedent resume {}", event.id)
    })?;
    Ok(Exit::Done)
}

pub fn resume(global: &Global, args: ResumeArgs) -> Result<Exit> {
    let stores = global.stores()?;
    let stops = Stops { stores: &stores };
    let stop = stops.find(&args.id, args.tenant.as_ref())?;
    let event = stops.end(&stop, args.reason, &args.who.person())?;
    output::print_result(global.json, &event_json::embedded(&event), || format!("The stop {} has ended.", stop.id))?;
    Ok(Exit::Done)
}

/// Keeping only the last of two values for one key would leave the first one running.
fn scope_of(pairs: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut scope = BTreeMap::new();
    for (key, glob) in pairs {
        if scope.insert(key.clone(), glob).is_some() {
            return Err(Error::input(format!(
                "{} is given twice; use one glob, or start a stop for each",
                quote(&key)
            )));
        }
    }
    Ok(scope)
}

/// A stop that begins its chain may have a misspelt tenant, or be in another folder than the fleet's.
fn warn_if_nothing_was_there(global: &Global, event: &Event) {
    if event.tenant.is_defaults() && event.seq == 1 && global.address().is_none() {
        output::warning(format!(
            "{} has no default policy; if the agents use another folder or Kafka, give --data or --kafka",
            global.data.display()
        ));
    } else if !event.tenant.is_defaults() && event.seq == 2 {
        output::warning(format!(
            "the tenant `{}` has had no proposal so far; check its name, --data and --kafka",
            event.tenant
        ));
    }
}

fn describe_scope(scope: &BTreeMap<String, String>) -> String {
    if scope.is_empty() {
        return "everything".to_owned();
    }
    let pairs: Vec<_> = scope.iter().map(|(key, glob)| format!("{key}={glob}")).collect();
    clip(&pairs.join(" "), 200)
}

fn listing(stops: &[Stop]) -> String {
    if stops.is_empty() {
        return "No stop is in force.".to_owned();
    }
    let mut rows = vec![row!["ID", "TENANT", "COVERS", "SINCE", "UNTIL", "BY", "REASON"]];
    for stop in stops {
        let tenant = stop.tenant.as_ref().map_or("(all)", Tenant::as_str);
        let until = stop.expires_at.map_or("(no end)".to_owned(), |expiry| expiry.to_string());
        let covered = describe_scope(&stop.scope);
        rows.push(row![
            stop.id,
            tenant,
            covered,
            stop.started_at,
            until,
            clip(&stop.actor, 30),
            clip(&stop.reason, 80)
        ]);
    }
    output::table(0, &rows)
}
