//! What a replay found, in sums that stay small however long the range is.

use crate::domain::{
    Tenant,
    decision::{Cause, Outcome},
    event::Seq,
    named_enum,
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

named_enum! {
    /// How a decision changed. Reports list the kinds in this order, with the most important first.
    Change, "change" {
        /// A looser outcome, a lower quorum, or a hold or block that is no longer enforced.
        Loosened = "loosened",
        /// A stricter outcome, a higher quorum, or a hold or block that is now enforced.
        Tightened = "tightened",
        /// The same outcome, with another route or other approvers.
        Rerouted = "rerouted",
    }
}

/// What a candidate policy would have changed. "Before" is the record, and "after" is the candidate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The hash of the candidate. `None` if several versions were used.
    pub policy_hash: Option<String>,
    /// The selected decisions, whether or not they could be replayed.
    pub total: u64,
    /// The decisions that were replayed.
    pub compared: u64,
    /// The sum of `loosened`, `tightened` and `rerouted`.
    pub changed_count: u64,
    /// The decisions with a looser outcome, a lower quorum, or a hold or block that is no longer enforced.
    pub loosened: u64,
    /// The decisions with a stricter outcome, a higher quorum, or a hold or block that is now enforced.
    pub tightened: u64,
    /// The decisions with the same outcome, but another route or other approvers.
    pub rerouted: u64,
    /// The decisions whose new outcome cannot be told from the record: their `count`, `reasons` and `details`.
    pub not_replayed: NotReplayed,
    /// The compared decisions, by their outcome before.
    pub before: BTreeMap<Outcome, u64>,
    /// The compared decisions, by their outcome after.
    pub after: BTreeMap<Outcome, u64>,
    /// For each pair of different outcomes, how many decisions went `from` one `to` the other, if any did.
    pub transitions: Vec<Transition>,
    /// How often each of the candidate's rules fired, in file order.
    pub rules: Vec<RuleCount>,
    /// The kinds of selected events that replay passed over: `external.*`, and those that it does not know.
    pub unsupported_kinds: BTreeSet<String>,
    /// The time of the earliest selected decision.
    pub first_at: Option<Time>,
    /// The time of the latest selected decision.
    pub last_at: Option<Time>,
    /// The changed decisions, by action and rule. Loosened groups come first, and the largest first within each kind.
    pub groups: Vec<Group>,
    /// The enforced holds before and after, for each set of approvers.
    pub approvals: Vec<ApprovalLoad>,
    /// The fields that the candidate reads and no record has. They are usually misspelt.
    pub unknown_fields: Vec<UnknownField>,
    /// The decisions that are now blocked because the candidate leaves out `default`.
    pub changed_by_missing_default: u64,
    /// The changes in each hour that had any, by the start of the hour.
    pub timeline: BTreeMap<Time, BTreeMap<Change, u64>>,
}

/// The decisions whose new outcome cannot be told from the record.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NotReplayed {
    pub count: u64,
    /// The same decisions, by cause.
    pub reasons: BTreeMap<Cause, u64>,
    /// The same decisions, by cause, rule and field.
    pub details: Vec<Unreplayed>,
}

/// The decisions that were not replayed for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Unreplayed {
    pub reason: Cause,
    /// The rule that the outcome depends on.
    pub rule: Option<String>,
    /// The field that this rule lacked.
    pub field: Option<String>,
    pub count: u64,
}

/// The decisions that went from one outcome to another.
#[derive(Clone, Debug, Serialize)]
pub struct Transition {
    pub from: Outcome,
    pub to: Outcome,
    pub count: u64,
}

/// What one rule did on the compared decisions.
#[derive(Clone, Debug, Serialize)]
pub struct RuleCount {
    pub id: String,
    pub fired: u64,
    pub undetermined: u64,
    /// The changed decisions that the rule decides.
    pub changed: u64,
    /// If the rule matches no recorded action, a recorded action whose name is close to one that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_action: Option<String>,
}

/// The decisions of one action that changed in the same way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub change: Change,
    /// The outcome before; the route, for an escalation.
    pub from: String,
    /// The outcome after; the route, for an escalation.
    pub to: String,
    /// The rule that decided before. `None` for the default.
    pub original_rule: Option<String>,
    /// The rule that decides now. `None` for the default.
    pub rule: Option<String>,
    /// The part of the change that `from` and `to` do not show: enforcement, or the terms of a hold.
    pub nuance: Option<String>,
    pub action: String,
    pub count: u64,
    /// The group's decisions, by agent.
    pub agents: BTreeMap<String, u64>,
    /// The group's first few decisions.
    pub examples: Vec<Example>,
}

/// One decision of a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    pub tenant: Tenant,
    pub seq: Seq,
    pub at: Time,
    pub agent: String,
    /// The start of `args`, if the candidate reads them.
    pub args: Option<String>,
}

/// The holds that go to one set of approvers.
#[derive(Clone, Debug, Serialize)]
pub struct ApprovalLoad {
    /// The approvers' names joined with commas, or `anyone`.
    pub approvers: String,
    pub before: u64,
    pub after: u64,
    pub before_per_day: f64,
    pub after_per_day: f64,
}

/// A field that the candidate reads and no record has.
#[derive(Clone, Debug, Serialize)]
pub struct UnknownField {
    pub field: String,
    /// The rules that read the field.
    pub rules: Vec<String>,
    /// A recorded field with a similar name.
    pub nearest: Option<String>,
}
