//! Opens the stores, and starts the stages. It is the one place that chooses between SQLite and Kafka.

mod embedded_log;
#[cfg(feature = "kafka")]
mod kafka_lag;
#[cfg(feature = "kafka")]
mod kafka_log;
pub mod stages;

use super::{Backend, PolicyCache, Settings, Stores};
use crate::domain::Result;
use crate::storage::{
    archive::{Archive, Store},
    keys::Keys,
    log::{Address, EventLog, sqlite::Sqlite},
};
use embedded_log::EmbeddedLog;
use std::{path::PathBuf, sync::Arc};

impl Stores {
    /// Opens nothing for writing, and makes no files.
    pub fn open(settings: Settings) -> Result<Self> {
        Self::open_for(Purpose::Anything, settings)
    }

    /// For archiving alone, which must work on topics whose partition count was changed.
    pub fn open_to_drain(settings: Settings) -> Result<Self> {
        Self::open_for(Purpose::Archiving, settings)
    }

    /// The embedded log, with everything under one folder.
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

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Anything,
    Archiving,
}

fn open_log(
    purpose: Purpose,
    settings: &Settings,
    archive: &Archive,
    compiled: &Arc<PolicyCache>,
) -> Result<(Backend, Arc<dyn EventLog>)> {
    let Some(address) = &settings.kafka else {
        let sqlite = Arc::new(Sqlite::new(&settings.data));
        let log = EmbeddedLog::new(sqlite.clone(), archive.clone(), compiled.clone());
        return Ok((Backend::Embedded(sqlite), Arc::new(log)));
    };
    open_kafka(purpose, address, archive, settings.stand_in)
}

#[cfg(feature = "kafka")]
fn open_kafka(
    purpose: Purpose,
    address: &Address,
    archive: &Archive,
    stands_in: bool,
) -> Result<(Backend, Arc<dyn EventLog>)> {
    use crate::storage::log::kafka::Kafka;

    let kafka = match purpose {
        Purpose::Anything => Kafka::connect(address)?,
        Purpose::Archiving => Kafka::connect_to_drain(address)?,
    };
    let log = kafka_log::KafkaLog::new(kafka.clone(), archive.clone(), stands_in);
    Ok((Backend::Kafka(kafka), Arc::new(log)))
}

#[cfg(not(feature = "kafka"))]
fn open_kafka(_: Purpose, address: &Address, _: &Archive, _: bool) -> Result<(Backend, Arc<dyn EventLog>)> {
    let cause = format!("cannot use the brokers {}: this build has no Kafka client", address.brokers);
    Err(crate::domain::Error::input(cause).with_hint("turn on the `kafka` feature of precedent"))
}
