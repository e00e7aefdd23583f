//! Renders results for people to read. The functions here return text, and print nothing themselves.

pub mod approvals;
pub mod events;
pub mod explain;
mod html;
pub mod period;
pub mod policy;
pub mod replay;
pub mod verification;
