//! Consumer groups, which share a topic's partitions among the processes of a stage.

mod member;
mod workers;

pub use crate::compat::types::storage_log_kafka_group::*;
pub use member::{Member, Paused};
pub use workers::for_own_partitions;
