//! Reads outside records: proposals, other tools' history, and other tools' policies.
//!
//! `file` splits a file into records and hands each to the module of its format. That module describes each tool call
//! as a `Call`, and the `Emitter` turns the call into a proposal.

mod call;
mod claude_code;
mod detect;
mod emitter;
mod file;
mod imported;
mod memnox;
mod message;
mod opa;
mod openai;
mod options;
mod otel;
mod peers;
pub mod policy;
mod python_json;
mod shadowaudit;

pub use file::read;
pub use imported::{Imported, Sink};
pub use options::{Format, Options};
