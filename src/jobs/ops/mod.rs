//! Running the system: checks of a set-up, readiness, metrics and tokens.

#[cfg(feature = "kafka")]
pub mod doctor;
pub mod monitor;
#[cfg(feature = "server")]
pub(crate) mod token_registry;
pub mod tokens;
