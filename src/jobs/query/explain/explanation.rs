//! The parts of an explanation, as the JSON output shows them.

use crate::domain::{
    approval::ApprovalStatus,
    decimal::Amount,
    decision::{Cause, Outcome, Tri},
    event::{Event, Seq},
    policy::TeamDecision,
    text::clip,
    time::Time,
};
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// A check's condition and value are each clipped to this length.
const CHECK_TEXT_MAX: usize = 300;

#[derive(Serialize)]
pub struct Explanation {
    /// The event that is explained.
    #[serde(skip)]
    pub decision: Event,
    /// The decision's approvals, releases and receipts, and the standing grants that a release names.
    #[serde(skip)]
    pub later: Vec<Event>,
    /// `decision` as JSON.
    pub event: Box<RawValue>,
    /// The reasoning under the version that was in force. It is `None` for an event that no policy of ours decided.
    pub recorded: Option<Reasoning>,
    /// Whether deciding again gives the recorded outcome. It is `None` if that cannot be told.
    pub agrees: Option<bool>,
    /// The reasoning under the candidate policy, if one was given.
    pub candidate: Option<Reasoning>,
    /// The path of each value that the record lacks, with the cause.
    pub lacking: BTreeMap<String, String>,
    /// The team decision that the deciding rule cites.
    pub team_decision: Option<TeamDecision>,
    /// The present status of the approval, if the action was held.
    pub approval: Option<ApprovalStatus>,
    /// `later` as JSON.
    pub related: Vec<Box<RawValue>>,
}

/// How one policy decides the action.
#[derive(Serialize)]
pub struct Reasoning {
    pub policy_hash: String,
    /// If `approximation` is set, this is the outcome that the gate would give with the lacking value undetermined.
    pub outcome: Outcome,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub route: Option<String>,
    pub signals: Vec<String>,
    /// Why the outcome cannot be told exactly.
    pub approximation: Option<String>,
    pub risk: Risk,
    pub rules: Vec<RuleTrace>,
}

#[derive(Serialize)]
pub struct Risk {
    pub score: u32,
    /// The keywords that were found, each with its points.
    pub keywords: BTreeMap<String, u32>,
    pub threshold: Option<u32>,
}

/// Whether one rule matched the action, and why.
#[derive(Serialize)]
pub struct RuleTrace {
    pub id: String,
    pub outcome: Outcome,
    /// Whether the rule only raises a signal.
    pub advisory: bool,
    /// `matched`, `not_matched` or `undetermined`.
    pub status: &'static str,
    /// The conditions that led to that status.
    pub checks: Vec<Check>,
}

/// One condition of a rule, with the value that it was tested on.
#[derive(Serialize)]
pub struct Check {
    pub condition: String,
    pub value: String,
    /// Whether the result is in favour of the rule matching. Under `unless`, that is so when the condition is false.
    pub holds: Tri,
    /// For `limit` and `after`: the latest actions that were counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
}

impl Check {
    pub(super) fn new(condition: &str, value: &str, holds: Tri) -> Self {
        Self {
            condition: clip(condition, CHECK_TEXT_MAX),
            value: clip(value, CHECK_TEXT_MAX),
            holds,
            earlier: Vec::new(),
        }
    }
}

/// An earlier action that `limit` or `after` counted.
#[derive(Clone, Serialize)]
pub struct Earlier {
    pub id: String,
    pub seq: Seq,
    pub at: Time,
    pub action: String,
    /// What the action added to the total.
    pub amount: Amount,
    /// Why the action could not be counted exactly, if it could not.
    pub unreadable: Option<Cause>,
}
