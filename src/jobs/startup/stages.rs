//! Runs a stage on whichever log is open, until it is asked to stop.
//!
//! The embedded log has no evaluator or chainer as a service, since each writer does the work of both.

use crate::domain::Result;
#[cfg(feature = "kafka")]
use crate::jobs::pipeline::{chainer, evaluator};
use crate::jobs::{
    Backend, Stores,
    pipeline::archiver::{self, service::Plan},
};
use crate::storage::Shutdown;

#[cfg(feature = "kafka")]
pub(crate) fn run_evaluator(stores: &Stores, registry_url: Option<&str>, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        Backend::Kafka(kafka) => evaluator::service::run_with_registry(stores, kafka, registry_url, shutdown),
        Backend::Embedded(_) => Ok(()),
    }
}

#[cfg(feature = "kafka")]
pub(crate) fn run_chainer(stores: &Stores, state_bytes_max: usize, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        Backend::Kafka(kafka) => chainer::service::run_with_cap(kafka, &stores.archive, state_bytes_max, shutdown),
        Backend::Embedded(_) => Ok(()),
    }
}

pub fn run_archiver(stores: &Stores, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        #[cfg(feature = "kafka")]
        Backend::Kafka(kafka) => archiver::on_kafka::run(stores, kafka, plan, shutdown),
        Backend::Embedded(log) => archiver::on_sqlite::run(stores, log, plan, shutdown),
    }
}

/// Stands in for a notifier that has nowhere to send to. Agents on Kafka must still hear that their holds have expired.
#[cfg(feature = "cli")]
pub(crate) fn run_expiries(stores: &Stores, shutdown: &Shutdown) {
    if matches!(stores.backend, Backend::Kafka(_)) {
        crate::jobs::pipeline::expiries::run(stores, shutdown);
    }
}
