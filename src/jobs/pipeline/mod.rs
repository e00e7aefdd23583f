//! The stages that carry a proposal to the archive, and the notifier that tells people of it.
//!
//! ```text
//! proposal -> evaluator -> chainer -> log -> archiver -> archive
//!                             |
//!                             +-> answer
//! ```
//!
//! The evaluator tests the rules that need no state. The chainer applies limits, and gives the outcome. On Kafka each
//! stage is a service. On the embedded log, `Gate` does the evaluator's work, and the chainer runs in its thread.

pub mod archiver;
pub mod chainer;
#[cfg(feature = "kafka")]
pub mod evaluator;
#[cfg(feature = "cli")]
pub(crate) mod expiries;
#[cfg(feature = "server")]
pub mod notifier;
pub(crate) mod supervisor;
