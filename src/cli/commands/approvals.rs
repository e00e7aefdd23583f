//! `precedent approvals`: lists, grants, denies and releases held actions.

use crate::cli::{
    args::{self, Filters, Global, PersonArgs, read_proposal},
    exit::Exit,
    output, views,
};
use crate::domain::{
    Error, Result, Tenant,
    approval::Grant,
    event::Event,
    json,
    proposal::{ParseOptions, Proposal},
    text::visible,
    time::Span,
};
use crate::encoding::event_json;
use crate::jobs::{
    Stores,
    decide::{approvals::Approvals, release::IdempotencyKey},
    query::{
        approvals::{Approval, Listing},
        audit, hold_stats,
    },
};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the held actions that wait for a person or a release, and the standing grants
    List(ListArgs),
    /// Approve a held action
    Grant(VoteArgs),
    /// Refuse a held action, or withdraw a standing grant
    Deny(VoteArgs),
    /// Let an approved action go ahead, once; exit 0 means that it may
    Release(ReleaseArgs),
    /// Approve all like actions for a time
    Standing(StandingArgs),
    /// For each rule: its holds, the shares granted, denied and expired, and the median wait
    Stats(Filters),
    /// Record a notice for each approval that has lapsed; the notifier does this too
    Expire,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Those that are denied, expired or released too
    #[arg(long)]
    all: bool,
    /// Only this many, the oldest
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
pub struct VoteArgs {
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

#[derive(clap::Args)]
pub struct ReleaseArgs {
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
}

#[derive(clap::Args)]
pub struct StandingArgs {
    /// What it covers: action, rule, agent, session, target, environment or project, each with a glob
    #[arg(required = true, value_parser = args::key_value, value_name = "KEY=GLOB")]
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
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Vote {
    Grant,
    Deny,
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    let stores = global.stores()?;
    match command {
        Command::List(args) => list(global, &stores, &args)?,
        Command::Grant(args) => cast_vote(global, &stores, &args, Vote::Grant)?,
        Command::Deny(args) => cast_vote(global, &stores, &args, Vote::Deny)?,
        Command::Release(args) => release(global, &stores, &args)?,
        Command::Standing(args) => grant_standing(global, &stores, args)?,
        Command::Stats(filters) => stats(global, &stores, &filters)?,
        Command::Expire => expire(global, &stores)?,
    }
    Ok(Exit::Done)
}

fn list(global: &Global, stores: &Stores, args: &ListArgs) -> Result<()> {
    let selection = args.filters.selection()?;
    let trail = stores.trail_for(selection.tenant.as_ref())?;
    let listing = Listing::page(&trail, &selection, args.all, None, args.limit.unwrap_or(usize::MAX))?;
    output::print_result(global.json, &listing, || views::approvals::listing(&listing))
}

fn stats(global: &Global, stores: &Stores, filters: &Filters) -> Result<()> {
    let selection = filters.selection()?;
    let rules = hold_stats::by_rule(&stores.trail_for(selection.tenant.as_ref())?, &selection)?;
    output::print_result(global.json, &serde_json::json!({"rules": rules}), || {
        if rules.is_empty() {
            "No live action was held.".to_owned()
        } else {
            output::table(0, &views::approvals::stats_rows(&rules))
        }
    })
}

fn cast_vote(global: &Global, stores: &Stores, args: &VoteArgs, vote: Vote) -> Result<()> {
    let trail = stores.trail_for(args.tenant.as_ref())?;
    let person = args.who.person();
    let comment = args.comment.as_deref();
    let approvals = Approvals::new(stores);
    let subject = audit::find_one(&trail, args.tenant.as_ref(), &args.id)?;

    let is_standing_grant = Grant::made_by(&subject).is_some();
    if is_standing_grant {
        if vote == Vote::Grant {
            return Err(Error::input(format!(
                "{} is a standing grant; make one of your own with `precedent approvals standing`",
                subject.id
            )));
        }
        let withdrawal = approvals.withdraw(&subject, &person, comment)?;
        return print_recorded(global, &withdrawal, "The standing grant is withdrawn.");
    }

    let mut later_events = audit::about(&trail, &subject)?;
    let approval = Approval::of(subject, &later_events)?;
    let event = approvals.review(&approval, &person, vote == Vote::Grant, comment)?;
    let text = match vote {
        Vote::Grant => {
            later_events.push(event.clone());
            let hold = Approval::of(approval.decision, &later_events)?.hold;
            format!("Approved by {}: {} of {}.", visible(&person.user), hold.granted_by.len(), hold.quorum)
        }
        Vote::Deny => "Denied.".to_owned(),
    };
    print_recorded(global, &event, &text)
}

fn release(global: &Global, stores: &Stores, args: &ReleaseArgs) -> Result<()> {
    let approval = Approval::find(&stores.trail_for(args.tenant.as_ref())?, args.tenant.as_ref(), &args.id)?;
    let proposal = proposal_to_release(args, &approval.decision)?;
    let key = args.idempotency_key.as_deref().map(IdempotencyKey::local).transpose()?;
    let event = Approvals::new(stores).release_with_key(&approval, &proposal, key.as_ref())?;
    print_recorded(global, &event, "Released: the action may go ahead, once.")
}

/// The proposal that the caller is about to act on: the held one with `--args` put in, or else the one in the file.
fn proposal_to_release(args: &ReleaseArgs, held: &Event) -> Result<Proposal> {
    let bytes = match &args.args {
        Some(arguments) => {
            let with_arguments = Event { args: Some(json::compact(arguments)?), ..held.clone() };
            Proposal::text_of(&with_arguments).into_bytes()
        }
        None => read_proposal(&args.file)?,
    };
    Proposal::parse(&bytes, &ParseOptions { tenant: Some(held.tenant.clone()), zone: None })
}

fn grant_standing(global: &Global, stores: &Stores, args: StandingArgs) -> Result<()> {
    let scope = args.scope.into_iter().collect();
    let person = args.who.person();
    let event =
        Approvals::new(stores).grant_standing(&args.tenant, &scope, args.span, &person, args.comment.as_deref())?;
    let expiry = event.expires_at.unwrap_or_default();
    print_recorded(global, &event, &format!("Granted until {expiry}; `approvals deny` with its id ends it sooner."))
}

fn expire(global: &Global, stores: &Stores) -> Result<()> {
    let count = Approvals::new(stores).notice_expiries(&stores.trail()?)?;
    let value = serde_json::json!({"expired": count});
    output::print_result(global.json, &value, || format!("Recorded {count} as expired."))
}

/// Prints the event that a command recorded, or `text` and the event's id.
fn print_recorded(global: &Global, event: &Event, text: &str) -> Result<()> {
    output::print_result(global.json, &event_json::embedded(event), || format!("{text} ({})", event.id))
}
