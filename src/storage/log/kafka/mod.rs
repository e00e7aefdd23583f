//! The log on Kafka. docs/kafka.md lists the topics and the guarantees of each stage.
//!
//! | Modules | Job |
//! |---|---|
//! | `native`, `client`, `oauth`, `reader`, `writer` | wrap librdkafka |
//! | `topic`, `metadata`, `admin`, `setup` | define, find and create the topics |
//! | `connection`, `outage`, `handle` | connect to a cluster, as `Kafka` |
//! | `config`, `correlation`, `submit` | serve a process that hands records to the chainer |
//! | `broker`, `broker_impl` | put the cluster behind traits that the simulation also implements |
//! | `state`, `position`, `answers`, `notices`, `publish` | commit a chainer's output |
//! | `snapshots`, `older_ids`, `restore` | save and restore a chainer's state |
//! | `archive_offset`, `partition_tail`, `tail`, `followed_tails` | read the events that are not archived yet |
//! | `group`, `oversized`, `lag` | run and measure consumer groups |

mod admin;
mod answers;
mod archive_offset;
pub mod broker;
mod broker_impl;
mod client;
mod config;
mod connection;
mod correlation;
mod followed_tails;
pub mod group;
mod handle;
pub mod lag;
mod metadata;
mod native;
mod notices;
mod oauth;
mod older_ids;
mod outage;
mod oversized;
mod partition_tail;
mod position;
mod publish;
mod reader;
mod restore;
mod setup;
mod snapshots;
pub mod state;
mod submit;
mod tail;
mod topic;
mod writer;

pub use super::Address;
pub use crate::compat::types::storage_log_kafka::*;
pub use admin::TopicState;
pub use archive_offset::ArchiveOffset;
pub use correlation::batch_of;
pub(crate) use followed_tails::FollowedTails;
pub use handle::{Kafka, Shared};
pub use native::{flush, header};
pub(crate) use oversized::UnreadableBatch;
pub use rdkafka::{Message, message::BorrowedMessage};
pub use reader::Reader;
pub use setup::TopicPlan;
pub use tail::trail_on;
pub(crate) use topic::NOTICES;
pub use topic::Topic;
pub use writer::Writer;
