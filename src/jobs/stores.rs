//! The log, the archive and the keys that jobs work on. `startup` opens them.

use super::PolicyCache;
use crate::domain::{Result, Tenant};
#[cfg(feature = "kafka")]
use crate::storage::log::kafka::Kafka;
use crate::storage::{
    archive::Archive,
    keys::Keys,
    log::{Address, EventLog, sqlite::Sqlite},
    trail::Trail,
};
use std::{path::PathBuf, sync::Arc};

/// Where the log, the archive and the keys are.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The folder for the embedded log and the keys.
    pub data: PathBuf,
    /// The cluster to use in place of the embedded log.
    pub kafka: Option<Address>,
    /// `<data>/archive` if left out.
    pub archive: Option<String>,
    /// Variables such as `AWS_REGION`, for object stores.
    pub credentials: Vec<(String, String)>,
    /// Refuse proposals for tenants that have no chain yet.
    pub refuse_unknown_tenants: bool,
    /// On Kafka, run a chainer in this process while no other is running.
    pub stand_in: bool,
}

/// The log itself, for the stages that run on only one kind.
#[derive(Clone)]
pub enum Backend {
    Embedded(Arc<Sqlite>),
    #[cfg(feature = "kafka")]
    Kafka(Kafka),
}

pub struct Stores {
    pub settings: Settings,
    pub backend: Backend,
    pub archive: Archive,
    pub keys: Keys,
    pub compiled: Arc<PolicyCache>,
    pub(crate) event_log: Arc<dyn EventLog>,
}

impl Stores {
    pub fn trail(&self) -> Result<Trail> {
        self.trail_of(None)
    }

    /// A trail in which only `tenant` is sure to be whole.
    pub fn trail_of(&self, tenant: Option<&Tenant>) -> Result<Trail> {
        Trail::of_log(&*self.event_log, &self.archive, tenant)
    }
}
