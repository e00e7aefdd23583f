//! The proposal: an agent's description of an action that it wants to take. docs/event-format.md lists its fields.

pub(crate) mod message;
mod parse;
mod write;

pub use crate::compat::types::domain_proposal::*;
pub use parse::{ParseOptions, too_large};
pub(crate) use write::tool_call_field;

use super::event::Event;

/// The size of the largest proposal that is accepted.
pub const BYTES_MAX: usize = 16 << 20;

/// The action by which an agent asks for a person's attention.
pub const ESCALATE: &str = "escalate";

/// The field that says that the action runs a tool. The rules then apply, even if the tool is called `escalate`.
pub(crate) const TOOL_CALL: &str = "tool_call";

/// The fields that a proposal may have.
pub const FIELDS: &[&str] = &[
    "id",
    "tenant",
    "agent",
    "model",
    "on_behalf_of",
    "session",
    "action",
    "target",
    "environment",
    "project",
    "args",
    "context",
    "model_output",
    "time",
    TOOL_CALL,
];

/// An agent's description of an action that it wants to take.
///
/// A value of this type is valid, and still holds the values that a policy may mask.
#[derive(Clone, Debug)]
pub struct Proposal(
    /// The draft of the event that will record the decision.
    #[doc(hidden)]
    pub Event,
);
