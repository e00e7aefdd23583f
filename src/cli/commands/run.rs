//! `precedent run`: runs one stage, or all four, as a service.

use crate::cli::{
    args::Global,
    exit::Exit,
    output,
    services::{ServiceArgs, Stage},
    signals::shutdown_on_signal,
};
use crate::domain::{Error, Result, text::counted};
use crate::jobs::{Stores, pipeline::notifier::Notifier};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// evaluator, chainer, archiver, notifier or all
    stage: Stage,
    /// For the notifier: send what is due, the digest too, and end
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    services: ServiceArgs,
}

pub fn run(global: &Global, Args { stage, once, services }: Args) -> Result<Exit> {
    if matches!(stage, Stage::Evaluator | Stage::Chainer) {
        global.require_address()?;
    }
    let mut settings = global.settings();
    // Only a command that ends soon may stand in for the chainer. A service waits for the real one.
    settings.stand_in &= once;
    let stores = Arc::new(Stores::open(settings)?);
    // On Kafka the notifier has work even with nowhere to send to: it records expiries, of which agents get notices.
    if stage == Stage::Notifier && (once || global.address().is_none()) {
        let Some(notifier) = services.notifier()? else {
            return Err(Error::input("the notifier has nowhere to send to; give --smtp and --mail-to, or --webhook"));
        };
        if once {
            return notify_once(global, &stores, &notifier);
        }
    } else if once {
        return Err(Error::input("--once is for the notifier; to archive once, run `precedent archive`"));
    }
    let stages = match stage {
        Stage::All => vec![Stage::Evaluator, Stage::Chainer, Stage::Archiver, Stage::Notifier],
        _ => vec![stage],
    };
    let shutdown = shutdown_on_signal();
    tracing::info!(%stage, "started");
    services.supervise(&stores, stage.name(), &shutdown, || services.run_stages(&stores, &stages, &shutdown))?;
    tracing::info!(%stage, "stopped");
    Ok(Exit::Done)
}

fn notify_once(global: &Global, stores: &Stores, notifier: &Notifier) -> Result<Exit> {
    let send_digest = true;
    let round = notifier.deliver(stores, send_digest)?;
    for failure in &round.failures {
        output::error(failure);
    }
    output::print_result(global.json, &round, || format!("Sent {}.", counted(round.sent, "message")))?;
    Ok(Exit::passed(round.failures.is_empty()))
}
