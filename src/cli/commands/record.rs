//! `precedent record`: records the end of a session, or a decision that was made elsewhere.

use crate::cli::{
    args::{BodyArgs, Global, read_proposal},
    exit::Exit,
    output,
};
use crate::domain::{
    Result, Tenant,
    proposal::{ParseOptions, Proposal},
};
use crate::encoding::event_json;
use crate::jobs::decide::gate::Gate;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record how a session ended
    Session {
        session: String,
        #[command(flatten)]
        body: BodyArgs,
        /// In a word, such as completed or failed
        #[arg(long)]
        outcome: String,
        /// It was handed to a person
        #[arg(long)]
        escalated: bool,
        #[arg(long)]
        agent: Option<String>,
        #[arg(long, default_value = "default", value_parser = Tenant::parse_unreserved)]
        tenant: Tenant,
    },
    /// Record a decision that something else made
    External {
        /// Its kind, such as external.triage
        kind: String,
        /// What it was about, in the form of a proposal
        #[arg(default_value = "-")]
        file: PathBuf,
        /// What was decided, in a word
        #[arg(long)]
        outcome: Option<String>,
    },
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    let stores = global.stores()?;
    let gate = Gate::new(&stores);
    let event = match command {
        Command::Session { session, body, outcome, escalated, agent, tenant } => {
            let body = body.read()?;
            gate.end_session(&tenant, &session, agent.as_deref(), &outcome, escalated, body)?
        }
        Command::External { kind, file, outcome } => {
            let bytes = read_proposal(&file)?;
            let proposal = Proposal::parse(&bytes, &ParseOptions::default())?;
            gate.record_external(&kind, proposal, outcome.as_deref())?
        }
    };
    let text = || format!("Recorded {} ({}).", event.kind, event.id);
    output::print_result(global.json, &event_json::embedded(&event), text)?;
    Ok(Exit::Done)
}
