//! Runs a stage until it is asked to stop. The embedded log has no evaluator or chainer of its own, since each writer is both.

use crate::domain::Result;
use crate::jobs::{
    Backend, Stores,
    pipeline::{
        archiver::{self, service::Plan},
        chainer, evaluator,
    },
};
use crate::storage::Shutdown;

pub(crate) fn run_evaluator(stores: &Stores, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        Backend::Kafka(kafka) => evaluator::service::run(stores, kafka, shutdown),
        Backend::Embedded(_) => Ok(()),
    }
}

pub(crate) fn run_chainer(stores: &Stores, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        Backend::Kafka(kafka) => chainer::service::run(kafka, &stores.archive, shutdown),
        Backend::Embedded(_) => Ok(()),
    }
}

pub fn run_archiver(stores: &Stores, plan: Plan, shutdown: &Shutdown) -> Result<()> {
    match &stores.backend {
        Backend::Kafka(kafka) => archiver::on_kafka::run(stores, kafka, plan, shutdown),
        Backend::Embedded(log) => archiver::on_sqlite::run(stores, log, plan, shutdown),
    }
}
