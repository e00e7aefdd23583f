//! Held actions, the people who decide on them, and standing grants.

mod ballot;
mod change;
mod grant;
mod hold;
mod person;
mod requirement;

pub use crate::compat::types::domain_approval::*;
pub(crate) use ballot::Ballot;
pub(crate) use change::{HoldChange, comment_of};
pub use grant::{GRANT_KEYS, Grant};
pub use hold::{ApprovalStatus, Hold};
pub use person::Person;
pub(crate) use requirement::Requirement;
