//! A state store in memory. The Kafka chainer holds one for each partition.

mod answers;
mod cap;
mod packed_answer;
mod parts;
mod snapshot;
mod spill;
mod store;
mod tenant_store;

pub use crate::compat::types::storage_log_memory::*;
pub(crate) use cap::STATE_BYTES_DEFAULT;
pub(crate) use spill::OlderIds;
pub use store::{MemoryStateStore, partition_of};
