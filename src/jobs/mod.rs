//! The I/O shells: read, call the domain, write, commit. Every door calls these.

pub mod approvals;
pub mod archiver;
pub mod audit;
pub mod batcher;
pub mod chainer;
pub mod checkpoints;
pub mod demo;
pub mod doctor;
pub mod erase;
pub mod evaluator;
pub mod explain;
pub mod export;
pub mod follow;
pub mod gate;
pub mod import;
pub mod ingest;
pub mod monitor;
pub mod notifier;
pub mod period;
pub mod policies;
pub mod receipts;
pub(crate) mod release;
pub mod replay;
pub mod selection;
pub(crate) mod supervisor;
pub mod tokens;
pub mod verify;
mod workspace;

pub use workspace::{Backend, Settings, Workspace};

/// Hears how long work is going. It can end the work by failing.
pub trait Progress: Sync {
    /// A stage begins, of `total` steps if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>) {}

    fn advance(&self, _steps: u64) -> crate::domain::Result<()> {
        Ok(())
    }
}

/// Nobody is listening.
impl Progress for () {}
