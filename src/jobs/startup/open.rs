//! Opens the archive, the keys and the log that the settings name.

use super::embedded_log::EmbeddedLog;
#[cfg(feature = "kafka")]
use super::kafka_log::KafkaLog;
#[cfg(not(feature = "kafka"))]
use crate::domain::Error;
use crate::domain::Result;
use crate::jobs::{
    Backend, PolicyCache, Settings, Stores,
    pipeline::archiver::passing::{InPassing, Runner},
};
#[cfg(feature = "kafka")]
use crate::storage::log::kafka::Kafka;
use crate::storage::{
    archive::{Archive, Store},
    keys::Keys,
    log::{Address, EventLog, sqlite::Sqlite},
};
use std::{path::PathBuf, sync::Arc};

impl Stores {
    /// Opens the stores. It makes no files, and opens nothing for writing until the first write.
    pub fn open(settings: Settings) -> Result<Self> {
        Self::open_for(Purpose::Anything, settings)
    }

    /// As `open`, for a writer that may be its folder's only user. On the embedded log, its writes start the archiving.
    pub(crate) fn open_unattended(settings: Settings, runner: Runner) -> Result<Self> {
        Self::open_for(Purpose::Unattended(runner), settings)
    }

    /// As `open`, for archiving alone. It also accepts topics whose partition count was changed, which must be drained.
    pub fn open_to_drain(settings: Settings) -> Result<Self> {
        Self::open_for(Purpose::Archiving, settings)
    }

    /// Opens the embedded log, with everything under one folder.
    pub fn embedded(data: impl Into<PathBuf>) -> Result<Self> {
        Self::open(Settings { data: data.into(), ..Settings::default() })
    }

    fn open_for(purpose: Purpose, settings: Settings) -> Result<Self> {
        let store = match &settings.archive {
            Some(url) => Store::open(url, &settings.credentials)?,
            None => Store::folder(&settings.data.join("archive")),
        };
        let archive = Archive { store };
        let compiled = Arc::new(PolicyCache::default());
        let (backend, event_log) = open_log(purpose, &settings, &archive, &compiled)?;
        Ok(Self { keys: Keys::of(&settings.data), settings, backend, archive, compiled, event_log })
    }
}

/// What the caller will do with the stores.
#[derive(Clone, Copy)]
enum Purpose {
    Anything,
    Unattended(Runner),
    Archiving,
}

fn open_log(
    purpose: Purpose,
    settings: &Settings,
    archive: &Archive,
    compiled: &Arc<PolicyCache>,
) -> Result<(Backend, Arc<dyn EventLog>)> {
    if let Some(address) = &settings.kafka {
        return open_kafka(purpose, address, archive, settings.stand_in);
    }
    let sqlite = Arc::new(Sqlite::new(&settings.data));
    let in_passing = match purpose {
        Purpose::Unattended(runner) => Some(InPassing::new(settings.clone(), runner)),
        Purpose::Anything | Purpose::Archiving => None,
    };
    let log = EmbeddedLog::new(sqlite.clone(), archive.clone(), compiled.clone(), in_passing);
    Ok((Backend::Embedded(sqlite), Arc::new(log)))
}

#[cfg(feature = "kafka")]
fn open_kafka(
    purpose: Purpose,
    address: &Address,
    archive: &Archive,
    may_stand_in: bool,
) -> Result<(Backend, Arc<dyn EventLog>)> {
    let kafka = match purpose {
        Purpose::Anything | Purpose::Unattended(_) => Kafka::connect(address)?,
        Purpose::Archiving => Kafka::connect_to_drain(address)?,
    };
    let log = KafkaLog::new(kafka.clone(), archive.clone(), may_stand_in);
    Ok((Backend::Kafka(kafka), Arc::new(log)))
}

#[cfg(not(feature = "kafka"))]
fn open_kafka(_: Purpose, address: &Address, _: &Archive, _: bool) -> Result<(Backend, Arc<dyn EventLog>)> {
    let cause = format!("cannot use the brokers {}: this build has no Kafka client", address.brokers);
    Err(Error::input(cause).with_hint("turn on the `kafka` feature of precedent"))
}
