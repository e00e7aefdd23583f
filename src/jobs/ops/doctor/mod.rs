//! Checks that a set-up has what the guarantees rest on, and says how to mend it.
//!
//! It changes nothing, except that it writes and deletes one object in the archive.

mod archive;
mod check;
mod cluster;
mod keys;

pub use check::{Check, Health};

use crate::domain::{Result, text::counted};
use crate::jobs::{Backend, Settings, Stores};
use check::Problem;

/// Checks the log, the archive and the keys, in that order.
pub fn examine(settings: &Settings) -> Result<Vec<Check>> {
    // Kafka is left out here, so that the archive and the keys are checked even if the cluster cannot be reached.
    let stores = Stores::open(Settings { kafka: None, ..settings.clone() })?;
    let mut checks = match &settings.kafka {
        Some(address) => cluster::examine(address, &stores.archive),
        None => vec![examine_embedded_log(&stores)],
    };
    checks.push(archive::examine(&stores.archive.store));
    let has_embedded_log = settings.kafka.is_none() && settings.data.join("log.db").exists();
    checks.push(keys::examine(&stores.keys, &stores.archive, has_embedded_log));
    Ok(checks)
}

fn examine_embedded_log(stores: &Stores) -> Check {
    match &stores.backend {
        Backend::Embedded(log) if log.exists() => match log.backlog() {
            Ok(events) => Check::passed("log", format!("log.db opens; {} not yet archived", counted(events, "event"))),
            Err(error) => Check::of_problem("log", error.into()),
        },
        _ => {
            let detail = format!("{} holds no log", stores.settings.data.display());
            let fix = "check --data, or give --kafka; the first decision makes a log";
            Check::of_problem("log", Problem::warning(detail, fix))
        }
    }
}
