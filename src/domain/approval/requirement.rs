//! What one policy asks of the people who approve a held action.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Requirement {
    /// The people and groups that may vote. If the list is empty, anyone may.
    pub approvers: Vec<String>,
    pub quorum: i64,
}
