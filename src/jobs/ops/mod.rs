//! Running the system: checks of a set-up, readiness, metrics and tokens.

#[cfg(feature = "kafka")]
pub mod doctor;
pub mod monitor;
pub mod tokens;
