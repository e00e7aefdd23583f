//! Loads history through the gate, in order of time. Memory stays bounded however long the input and the trail are.
//!
//! `evaluators` test and mask each record as it is read, and the `spool` sorts them by time. Once all are
//! read, `repeats` finds those whose id was used before, and `run` hands the rest to the chainer.

mod backlog;
mod batches;
mod evaluators;
mod line;
mod repeats;
mod run;
mod spool;

pub use line::Line;
pub use run::{Ingest, Summary};
