//! The modules that stood directly in `jobs`, each with what it held.

pub use crate::jobs::Stores as Workspace;
pub use crate::jobs::decide::{batcher, gate};
pub use crate::jobs::integrity::{checkpoints, erase, period};
#[cfg(feature = "kafka")]
pub use crate::jobs::ops::doctor;
pub use crate::jobs::ops::{monitor, tokens};
#[cfg(feature = "server")]
pub use crate::jobs::pipeline::notifier;
pub use crate::jobs::query::{explain, follow, selection};
pub use crate::jobs::transfer::ingest;

pub mod approvals {
    pub use crate::jobs::query::approvals::*;
}

pub mod archiver {
    pub use crate::jobs::pipeline::archiver::{FILE_BYTES_MAX as FILE_WEIGHT_MAX, *};

    pub mod service {
        pub use crate::jobs::pipeline::archiver::service::Plan;
        pub use crate::jobs::startup::stages::run_archiver as run;
    }
}

pub mod audit {
    pub use crate::jobs::query::audit::{PageCursor as Place, *};
}

pub mod chainer {
    pub use crate::jobs::pipeline::chainer::*;
    pub use crate::jobs::query::backfill::Backfill as Seeding;
}

pub mod evaluator {
    pub use crate::domain::submission::{prepare, refusal, withhold};
    #[cfg(feature = "kafka")]
    pub use crate::jobs::pipeline::evaluator::*;
}

pub mod export {
    pub use crate::encoding::bundle::Manifest;
    pub use crate::jobs::transfer::export::*;
}

pub mod import {
    pub use crate::jobs::transfer::import::*;
    pub use crate::storage::input::first_keys;
}

pub mod receipts {
    pub use crate::jobs::decide::receipts::Body;
    pub use crate::jobs::query::receipts::*;
}

pub mod verify {
    pub use crate::jobs::integrity::verify::*;
    pub use crate::jobs::transfer::extract::Extract;
    pub use crate::storage::input::is_export;
}
