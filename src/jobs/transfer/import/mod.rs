//! Reads outside records: proposals, other tools' history, and other tools' policies.
//!
//! `file` splits a file into records and hands each to the module of its format. That module describes each tool call
//! as a `Call`, and the `Emitter` turns the call into a proposal. Prompts and results become messages.

mod call;
mod claude_code;
mod codex;
mod detect;
mod emitter;
mod file;
mod imported;
mod memnox;
mod message;
mod opa;
mod openai;
mod openai_item;
mod options;
mod otel;
mod otel_span;
mod passed_over;
mod peers;
pub mod policy;
mod python_json;
mod shadowaudit;

#[cfg(feature = "cli")]
pub(crate) use claude_code::subagent_files;
#[cfg(feature = "cli")]
pub(crate) use file::Importer;
pub use file::read;
pub use imported::{Imported, Sink};
#[cfg(feature = "cli")]
pub(crate) use options::OpaSense;
pub use options::{Format, Options};
#[cfg(feature = "cli")]
pub(crate) use passed_over::PassedOver;
