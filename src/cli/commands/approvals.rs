use super::decide;
use crate::cli::{
    Exit,
    args::{self, Filters, Global, PersonArgs},
    output::{self, row},
};
use crate::domain::{
    Error, Result, Tenant,
    approval::Grant,
    event::Event,
    json,
    proposal::{ParseOptions, Proposal},
    text::{clip, visible},
    time::Span,
};
use crate::encoding::event_json;
use crate::jobs::{
    Stores,
    decide::{approvals::Approvals, release::IdempotencyKey},
    query::{
        approvals::{self, Approval},
        audit,
    },
};
use crate::storage::now;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the held actions that wait for a person or a release, and the standing grants
    List {
        /// Those that are denied, expired or released too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Approve a held action
    Grant(Vote),
    /// Refuse a held action, or withdraw a standing grant
    Deny(Vote),
    /// Let an approved action go ahead, once; exit 0 means that it may
    Release {
        /// The held decision
        id: String,
        /// The proposal again, as JSON
        #[arg(default_value = "-")]
        file: PathBuf,
        /// The arguments alone; the rest is taken from the record
        #[arg(long, value_name = "JSON")]
        args: Option<String>,
        /// A random value of your own; a retry with the same one gets the first answer again
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        #[arg(long)]
        tenant: Option<Tenant>,
    },
    /// Approve all like actions for a time
    Standing {
        /// What it covers: action, rule, agent, session, target, environment or project, each with a glob
        #[arg(required = true, value_parser = args::pair, value_name = "KEY=GLOB")]
        scope: Vec<(String, String)>,
        /// How long it lasts
        #[arg(long = "for", value_name = "SPAN")]
        span: Span,
        #[arg(long, default_value = "default")]
        tenant: Tenant,
        #[arg(long)]
        comment: Option<String>,
        #[command(flatten)]
        who: PersonArgs,
    },
    /// Record a notice for each approval that has lapsed; the notifier does this too
    Expire,
}

#[derive(clap::Args)]
pub struct Vote {
    /// The held decision
    id: String,
    /// Why; it can be erased later
    #[arg(long, alias = "reason")]
    comment: Option<String>,
    #[arg(long)]
    tenant: Option<Tenant>,
    #[command(flatten)]
    who: PersonArgs,
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    let stores = global.stores()?;
    let (event, text) = match command {
        Command::List { all, filters } => return list(global, &stores, &filters, all),
        Command::Grant(vote) => cast(&stores, &vote, true)?,
        Command::Deny(vote) => cast(&stores, &vote, false)?,
        Command::Release { id, file, args, idempotency_key, tenant } => {
            let approval = Approval::find(&stores.trail()?, tenant.as_ref(), &id)?;
            let bytes = match args {
                Some(args) => {
                    Proposal::text_of(&Event { args: Some(json::compact(&args)?), ..approval.decision.clone() })
                        .into_bytes()
                }
                None => decide::read(&file)?,
            };
            let proposal =
                Proposal::parse(&bytes, &ParseOptions { tenant: Some(approval.decision.tenant.clone()), zone: None })?;
            let key = idempotency_key.as_deref().map(IdempotencyKey::local).transpose()?;
            let release = Approvals::new(&stores).release_with_key(&approval, &proposal, key.as_ref())?;
            (release, "Released: the action may go ahead, once.".to_owned())
        }
        Command::Standing { scope, span, tenant, comment, who } => {
            let event = Approvals::new(&stores).grant_standing(
                &tenant,
                &scope.into_iter().collect(),
                span,
                &who.person(),
                comment.as_deref(),
            )?;
            let text = format!(
                "Granted until {}; `approvals deny` with its id ends it sooner.",
                event.expires_at.unwrap_or_default()
            );
            (event, text)
        }
        Command::Expire => {
            let count = Approvals::new(&stores).notice_expiries(&stores.trail()?)?;
            return output::print_result(global.json, &serde_json::json!({"expired": count}), || {
                format!("Recorded {count} as expired.")
            })
            .map(|()| Exit::Done);
        }
    };
    output::print_result(global.json, &event_json::raw(&event), || format!("{text} ({})", event.id))
        .map(|()| Exit::Done)
}

fn cast(stores: &Stores, vote: &Vote, grants: bool) -> Result<(Event, String)> {
    let (trail, person) = (stores.trail()?, vote.who.person());
    let event = audit::find_one(&trail, vote.tenant.as_ref(), &vote.id)?;
    if Grant::made_by(&event).is_some() {
        return match grants {
            true => Err(Error::input(format!(
                "{} is a standing grant; make one of your own with `precedent approvals standing`",
                event.id
            ))),
            false => Ok((
                Approvals::new(&stores).withdraw(&event, &person, vote.comment.as_deref())?,
                "The standing grant is withdrawn.".to_owned(),
            )),
        };
    }
    let later = audit::about(&trail, &event)?;
    let approval = Approval::of(event, &later)?;
    let (event, hold) =
        (Approvals::new(&stores).review(&approval, &person, grants, vote.comment.as_deref())?, &approval.hold);
    let text = if grants {
        format!("Approved by {}: {} of {}.", visible(&person.user), hold.granted_by.len() + 1, hold.quorum)
    } else {
        "Denied.".to_owned()
    };
    Ok((event, text))
}

fn list(global: &Global, stores: &Stores, filters: &Filters, all: bool) -> Result<Exit> {
    let listing = approvals::Listing::of(&stores.trail()?, &filters.selection()?, all)?;
    let (found, grants) = (&listing.approvals, &listing.standing_grants);
    let line = |Approval { decision, hold }: &Approval| {
        let shown = |text: &Option<String>, most| clip(text.as_deref().unwrap_or("-"), most);
        let status = format!("{} {}/{}", hold.status(now()), hold.granted_by.len(), hold.quorum);
        row![
            decision.id,
            status,
            decision.tenant,
            shown(&decision.agent, 30),
            shown(&decision.action, 40),
            clip(&hold.approvers.join(","), 30),
            hold.expires_at,
            shown(&decision.args, 70)
        ]
    };
    output::print_result(global.json, &listing, || {
        let rows: Vec<_> = [row!["ID", "STATUS", "TENANT", "AGENT", "ACTION", "APPROVERS", "EXPIRES", "ARGS"]]
            .into_iter()
            .chain(found.iter().map(line))
            .collect();
        let grant = |grant: &Grant| {
            format!(
                "Standing grant {} by {} until {}: {}\n",
                grant.id,
                visible(&grant.by.user),
                grant.expires_at,
                clip(&serde_json::json!(grant.scope).to_string(), 200)
            )
        };
        (if found.is_empty() { "Nothing is waiting for approval.\n".to_owned() } else { output::table(0, &rows) })
            + &grants.iter().map(grant).collect::<String>()
    })
    .map(|()| Exit::Done)
}
