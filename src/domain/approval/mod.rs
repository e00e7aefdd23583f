//! Held actions, the people who decide on them, and standing grants.

mod grant;
mod hold;
mod person;

pub use crate::compat::types::domain_approval::*;
pub use grant::{GRANT_KEYS, Grant};
pub use hold::{ApprovalStatus, Hold};
pub use person::Person;
