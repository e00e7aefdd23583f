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
///
/// Set `data` to keep everything in one folder. Add `kafka` and `archive` to use a cluster and a bucket.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The data folder, which holds the keys and the embedded log. The first write makes it.
    pub data: PathBuf,
    /// The cluster to use in place of the embedded log.
    pub kafka: Option<Address>,
    /// The archive: a folder, or a `file://`, `s3://`, `gs://` or `az://` URL. The default is `<data>/archive`.
    pub archive: Option<String>,
    /// The names and values of variables such as `AWS_REGION`, for an archive in an object store.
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

/// The open stores. It holds no logic: `Gate`, `Policies` and `Archiver` each take what they need from it.
pub struct Stores {
    pub settings: Settings,
    pub backend: Backend,
    pub archive: Archive,
    pub keys: Keys,
    pub compiled: Arc<PolicyCache>,
    pub(crate) event_log: Arc<dyn EventLog>,
}

impl Stores {
    /// Everything that is recorded up to now.
    pub fn trail(&self) -> Result<Trail> {
        self.trail_of(None)
    }

    /// A trail in which other tenants than `tenant` may lack their newest events. It is quicker to open.
    pub fn trail_of(&self, tenant: Option<&Tenant>) -> Result<Trail> {
        Trail::of_log(&*self.event_log, &self.archive, tenant)
    }

    /// `trail_of`, in which the chain of the default policy is whole too.
    pub(crate) fn trail_with_defaults(&self, tenant: Option<&Tenant>) -> Result<Trail> {
        let mut trail = self.trail_of(tenant)?;
        if tenant.is_some_and(|tenant| !tenant.is_defaults()) {
            let defaults = self.event_log.tail(Some(&Tenant::defaults()))?;
            trail.tail = trail.tail.with_chain(Tenant::defaults(), defaults);
        }
        Ok(trail)
    }

    /// The trail for a command that may be limited to one tenant. If there is no such tenant, the trail is whole, so
    /// that the error can suggest the nearest name.
    pub(crate) fn trail_for(&self, tenant: Option<&Tenant>) -> Result<Trail> {
        let trail = self.trail_with_defaults(tenant)?;
        match tenant {
            Some(tenant) if !trail.has_tenant(tenant)? => self.trail(),
            _ => Ok(trail),
        }
    }
}
