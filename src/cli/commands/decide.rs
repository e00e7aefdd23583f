//! `precedent decide`: puts one proposal through the gate, and answers by its exit status.

use crate::cli::{
    args::{Global, read_proposal},
    exit::Exit,
    output, passing, views,
};
use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    message::{Decision, Status},
    proposal::{ParseOptions, message::MessageKind},
};
use crate::encoding::event_json;
use crate::jobs::decide::gate::Gate;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The proposal or another message, as JSON
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The tenant; a proposal that names another is refused
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let bytes = read_proposal(&args.file)?;
    let stores = passing::open_stores(global.settings())?;
    let gate = Gate::new(&stores);
    let proposal = gate.admit_message(&bytes, &ParseOptions { tenant: args.tenant, zone: None })?;
    let answer = gate.decide(proposal)?;
    if let Some(event) = answer.event.as_ref().filter(|event| MessageKind::of(*event).is_some()) {
        let when = if answer.status == Status::Duplicate { "Already recorded" } else { "Recorded" };
        output::print_result(global.json, &event_json::embedded(event), || {
            format!("{when} {} ({}).", event.kind, event.id)
        })?;
        return Ok(Exit::Done);
    }
    let Some((decision, event)) = answer.decision.zip(answer.event) else {
        return Err(Error::failed("the chainer answered with no decision"));
    };
    let text = || match answer.status {
        Status::Duplicate => views::events::retried_decision(&event),
        _ => views::events::decision(&event, &decision),
    };
    output::print_result(global.json, &event_json::embedded(&event), text)?;
    Ok(exit_for(&decision))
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
