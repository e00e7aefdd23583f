//! The stages that carry a request to the archive, and the notifier that tells people of it.

pub mod archiver;
pub mod chainer;
pub mod evaluator;
pub mod notifier;
pub(crate) mod supervisor;
