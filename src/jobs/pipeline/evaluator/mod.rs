//! The evaluator: proposals to findings, keeping nothing between them.

pub mod service;
mod throttle;
