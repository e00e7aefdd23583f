//! The calls that a client makes on the gate, wherever the gate runs.

use crate::domain::{Result, approval::ApprovalStatus};
use crate::jobs::{decide::status::GateStatus, ops::tokens::Token, query::approvals::Denial};
use serde::Deserialize;
use std::{panic::RefUnwindSafe, sync::Arc};

/// Every call blocks, and may hang. `Client` puts the deadline on it.
pub(super) trait Transport: Send + Sync + RefUnwindSafe {
    /// Decides a proposal, which is given as JSON.
    fn decide(&self, proposal: &str) -> Result<Verdict>;

    fn approval_status(&self, decision: &str, poll: Poll) -> Result<ApprovalState>;

    /// Releases a granted action. A second call with the same `key` gets the first call's answer.
    fn release(&self, decision: &str, proposal: &str, key: &str) -> Result<()>;

    /// Records a tool's `result`, which is given as JSON.
    fn receipt(&self, decision: &str, status: &str, result: String) -> Result<()>;

    /// Records a message, which is given as JSON.
    fn send(&self, message: &str) -> Result<()>;

    fn status(&self) -> Result<GateStatus>;

    /// The same gate as the bearer of `secret` reaches it, and their token. It is `None` if the secret is not valid.
    fn sign_in(&self, secret: &str) -> Result<Option<(Arc<dyn Transport>, Token)>>;
}

#[derive(Deserialize)]
pub(super) struct ApprovalState {
    pub status: ApprovalStatus,
    pub denial: Option<Denial>,
}

pub(super) struct Verdict {
    pub goes_ahead: bool,
    /// The recorded event, as JSON in stored form.
    pub event: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Poll {
    /// The answer comes at once.
    Immediate,
    /// The answer may take a moment if the approval is still pending.
    Long,
}
