//! The released names of renamed types. The module that has the new name re-exports the old one from here.

pub mod domain_message {
    pub use crate::domain::message::SourceOffset as Place;
}

pub mod domain_proposal {
    pub use crate::domain::proposal::ParseOptions as Door;
}

pub mod domain_decision {
    pub use crate::domain::decision::{CounterStore as Tally, Increment as Share, MemoryCounterStore as MemoryTally};
}

pub mod domain_approval {
    pub use crate::domain::approval::ApprovalStatus as Standing;
}

pub mod domain_event {
    pub use crate::domain::event::SeqRanges as Runs;
}

pub mod domain_policy_node {
    pub use crate::domain::policy::node::SourceLocation as Spot;
}

pub mod storage {
    pub use crate::storage::Shutdown as Stop;
}

pub mod storage_log {
    pub use crate::storage::log::{IdempotencyRecord as Recalled, StateStore as Ledger, TenantStore as Book};
}

pub mod storage_log_memory {
    pub use crate::storage::log::memory::MemoryStateStore as MemoryLedger;
}

#[cfg(feature = "kafka")]
pub mod storage_log_kafka {
    pub use crate::storage::log::kafka::ArchiveOffset as Mark;
}

#[cfg(feature = "server")]
pub mod server_client {
    pub use crate::server::client::Clearance as Ruling;
}

pub mod jobs_policies {
    pub use crate::jobs::PolicyCache as Compiled;
}

pub mod storage_log_kafka_group {
    pub use crate::storage::threads::keep_running;
}

pub mod jobs_replay {
    pub use crate::domain::policy::columns::columns_of;
}
