use crate::cli::{Exit, args::Global, output, views};
use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    message::Status,
    proposal::{self, ParseOptions},
};
use crate::encoding::event_json;
use crate::jobs::{decide::gate::Gate, pipeline::archiver::Archiver};
use crate::storage::input::Input;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The proposal, as JSON
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The tenant; a proposal that names another is refused
    #[arg(long)]
    tenant: Option<Tenant>,
}

/// With no service to do it, the command that finds this many events waiting archives them.
const BACKLOG_MAX: u64 = 10_000;

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut input = Input::open(path)?;
    let bytes = input.bytes(proposal::BYTES_MAX + 2)?.ok_or_else(proposal::too_large)?;
    match bytes.trim_ascii() {
        [] => Err(Error::input(format!(
            "{} is empty; give one proposal, such as {{\"agent\": \"a\", \"action\": \"mail.send\"}}",
            input.name
        ))),
        trimmed => Ok(trimmed.to_vec()),
    }
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let (bytes, stores) = (read(&args.file)?, global.stores()?);
    let answer = Gate::new(&stores)
        .decide(Gate::new(&stores).admit(&bytes, &ParseOptions { tenant: args.tenant, zone: None })?)?;
    let (decision, event) =
        answer.decision.zip(answer.event).ok_or_else(|| Error::failed("the chainer answered with no decision"))?;
    output::print_result(global.json, &event_json::raw(&event), || match answer.status {
        Status::Duplicate => format!(
            "{}\nThis is a retry, so it gets the first answer again; `precedent explain {}` shows what came of it.",
            views::events::verdict(&event),
            event.id
        ),
        _ => views::events::decision(&event, &decision),
    })?;
    output::flush()?;
    if stores.event_log.writers_backlog().is_ok_and(|waiting| waiting >= BACKLOG_MAX) {
        drop(
            Archiver::new(&stores)
                .archive_all(&())
                .inspect_err(|error| output::print_diagnostic("warning", &error.to_string())),
        );
    }
    Ok(match decision.outcome {
        _ if decision.goes_ahead() => Exit::Done,
        Outcome::RequireApproval => Exit::Held,
        _ => Exit::Blocked,
    })
}
