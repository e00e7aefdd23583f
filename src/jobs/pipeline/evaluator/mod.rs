//! The evaluator on Kafka: it turns requests into submissions for the chainer, and keeps no state between them.
//!
//! The work on one proposal, testing the rules that need no state and masking its inputs, is in
//! `domain::submission::prepare`.

mod batch;
pub(crate) mod registry;
mod requests;
pub mod service;
mod sources;
mod throttle;
