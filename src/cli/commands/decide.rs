//! `precedent decide`: puts one proposal through the gate, and answers by its exit status.

use crate::cli::{
    args::{Global, read_proposal},
    exit::Exit,
    output, views,
};
use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    message::{Decision, Status},
    proposal::ParseOptions,
};
use crate::encoding::event_json;
use crate::jobs::{Stores, decide::gate::Gate, pipeline::archiver::Archiver};
use std::path::PathBuf;

/// An embedded log may have no archiver running, so the command that finds this many events waiting archives them.
const BACKLOG_MAX: u64 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The proposal, as JSON
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The tenant; a proposal that names another is refused
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let bytes = read_proposal(&args.file)?;
    let stores = global.stores()?;
    let gate = Gate::new(&stores);
    let proposal = gate.admit(&bytes, &ParseOptions { tenant: args.tenant, zone: None })?;
    let answer = gate.decide(proposal)?;
    let Some((decision, event)) = answer.decision.zip(answer.event) else {
        return Err(Error::failed("the chainer answered with no decision"));
    };
    let text = || match answer.status {
        Status::Duplicate => views::events::retried_decision(&event),
        _ => views::events::decision(&event, &decision),
    };
    output::print_result(global.json, &event_json::embedded(&event), text)?;
    output::flush()?;
    archive_backlog(&stores);
    Ok(exit_for(&decision))
}

/// The decision is recorded by now, so a failure to archive is only a warning.
fn archive_backlog(stores: &Stores) {
    let is_due = stores.event_log.writers_backlog().is_ok_and(|waiting| waiting >= BACKLOG_MAX);
    if is_due && let Err(error) = Archiver::new(stores).archive_all(&()) {
        output::warning(error);
    }
}

fn exit_for(decision: &Decision) -> Exit {
    if decision.goes_ahead() {
        Exit::Done
    } else if decision.outcome == Outcome::RequireApproval {
        Exit::Held
    } else {
        Exit::Blocked
    }
}
