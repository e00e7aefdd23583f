//! The log, where submissions become events. SQLite and Kafka each implement it.

mod address;
mod backend;
mod event_log;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod memory;
pub mod sqlite;
mod state_store;
mod tail;

pub use crate::compat::types::storage_log::*;
pub use address::Address;
pub use backend::{Log, Sequencer};
pub(crate) use event_log::{EventLog, LogLimits, POLL_BYTES_MAX, POLL_EVENTS_MAX, SharedTokens, Subscription};
pub(crate) use state_store::{Controls, RETRY_MILLIS, TENANTS_MAX, is_past_retry_horizon};
pub use state_store::{HOLD_GRACE, Head, IdempotencyRecord, RETRY_HORIZON, StateStore, TenantStore};
pub use tail::Tail;
