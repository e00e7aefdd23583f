use super::{decide, receipt::BodyArgs};
use crate::cli::{Exit, args::Global, output};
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
    let event = match command {
        Command::Session { session, body, outcome, escalated, agent, tenant } => {
            Gate::new(&stores).end_session(&tenant, &session, agent.as_deref(), &outcome, escalated, body.read()?)?
        }
        Command::External { kind, file, outcome } => Gate::new(&stores).record_external(
            &kind,
            Proposal::parse(&decide::read(&file)?, &ParseOptions::default())?,
            outcome.as_deref(),
        )?,
    };
    output::print_result(global.json, &event_json::raw(&event), || format!("Recorded {} ({}).", event.kind, event.id))
        .map(|()| Exit::Done)
}
