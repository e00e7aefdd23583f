//! A policy gate for AI agents, with a tamper-evident trail and exact replay.
//!
//! An agent describes what it is about to do in a [`Proposal`]. The [`Gate`] decides it under a [`Policy`], and
//! records the [`Decision`] before it answers.
//!
//! ```
//! use precedent::{Gate, Person, Policy, Proposal};
//!
//! # let folder = tempfile::tempdir()?;
//! let gate = Gate::embedded(folder.path())?;
//! let rules = "{version: 1, default: block, rules: [{id: read, match: {action: file.read}, outcome: allow}]}";
//! gate.apply(&Policy::from_yaml(rules)?, &Person::named("platform-team"))?;
//!
//! let proposal = Proposal::from_json(r#"{"agent": "coder", "action": "file.delete", "target": "/etc"}"#)?;
//! let decision = gate.check(&proposal)?;
//! assert!(!decision.goes_ahead());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Run the action only if [`Decision::goes_ahead`]. An [`Error`] means that it must not run.
//!
//! | To | Use |
//! |---|---|
//! | approve and release a held action | [`Approvals`] |
//! | read what was recorded | [`Trail`], [`Event`] and [`EventView`] |
//! | see what another policy would have changed | [`Replay`] and its [`Report`] |
//! | use Kafka or a bucket | [`Gate::open`] and [`Settings`] |
//!
//! Every call blocks. From async code, make it in `spawn_blocking` or its like.
//!
//! # Features
//!
//! All four are on by default. With `default-features = false`, the gate runs on SQLite and a folder.
//!
//! | Feature | Adds |
//! |---|---|
//! | `kafka` | the log on Kafka, through librdkafka |
//! | `cloud` | archives on S3, Google Cloud Storage and Azure |
//! | `server` | REST, MCP, the console and the notifier |
//! | `cli` | the `precedent` command, and the other three features |
#![deny(unsafe_code)]
// The command is the only caller of some private items.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// The six layers are public because released programs use them. docs/ARCHITECTURE.md is their map.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod domain;
#[doc(hidden)]
pub mod encoding;
#[doc(hidden)]
pub mod jobs;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod storage;

mod compat;
mod facade;

#[doc(inline)]
pub use {
    domain::{
        Error, ErrorKind, Result, Tenant,
        approval::{ApprovalStatus, Person},
        decision::Outcome,
        event::Event,
        message::Decision,
        policy::Policy,
        proposal::Proposal,
        time::Time,
        view::EventView,
    },
    jobs::{
        Settings,
        decide::{approvals::Approvals, gate::Gate},
        query::{approvals::Approval, selection::Selection},
        replay::{Replay, Report},
    },
    storage::{log::Address as KafkaAddress, trail::Trail},
};

/// The structs in the cases of [`EventView`].
pub mod views {
    #[doc(inline)]
    pub use crate::domain::view::{
        ActivationView, DecisionView, ErasureView, EscalationView, ExpiryView, OtherView, ReceiptView, RefusalView,
        ReleaseView, SessionEndView, StandingGrantView, VoteView,
    };
}
