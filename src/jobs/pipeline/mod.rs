//! The stages that carry a request to the archive, and the notifier that tells people of it.

pub mod archiver;
pub mod chainer;
#[cfg(feature = "kafka")]
pub mod evaluator;
#[cfg(feature = "server")]
pub mod notifier;
pub(crate) mod supervisor;
