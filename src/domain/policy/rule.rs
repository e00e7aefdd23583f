//! A compiled rule, and the parts that it refers to.

use super::{condition::Scope, during::Window, node::SourceLocation, outcome::Outcome, truth::Truth};
use crate::domain::{
    decimal::Amount,
    time::{DAY, Span},
};
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc};

/// How long a hold stays open if its rule has no `expires`, or if no rule decided.
pub const DEFAULT_EXPIRY: Span = Span(DAY);

/// The id of the rule that a policy's `risk.threshold` adds.
pub(super) const RISK_RULE_ID: &str = "risk";

/// A rule fires if `scope`, `during`, `after` and `limit` all hold.
#[derive(Clone)]
pub struct Rule {
    pub id: String,
    pub outcome: Outcome,
    /// Set by `mode: observe`. The rule is then recorded as a signal when it fires, and does not affect the outcome.
    pub observe: bool,
    pub scope: Arc<Scope>,
    /// The rule applies inside any of these windows, or at all times if there are none.
    pub during: Vec<Window>,
    /// The index of the tracker that holds the session marks.
    pub after: Option<u32>,
    pub limit: Option<Limit>,
    /// The users and groups who may grant a hold. If the list is empty, anyone but the requester may.
    pub approvers: Vec<String>,
    pub quorum: i64,
    pub expires: Span,
    pub category: Option<String>,
    pub reason: Option<String>,
    /// The id of the `TeamDecision` that the rule cites.
    pub decision: Option<String>,
    /// Where the rule was written.
    pub spot: SourceLocation,
}

/// A limit holds if the tracker's total, including the action at hand, is above `max`.
#[derive(Clone, Copy)]
pub struct Limit {
    /// The tracker's index in the policy.
    pub tracker: u32,
    pub max: Amount,
}

/// A record of what a team agreed, and where. A rule can cite it, and it has no effect on outcomes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TeamDecision {
    pub id: String,
    pub statement: Option<String>,
    pub approver: Option<String>,
    pub source: BTreeMap<String, String>,
}

/// What a rule has had since release 0.1. `Rule` has only public fields, and so can gain none.
#[derive(Clone, Copy, Default)]
pub(super) struct RuleExtras {
    /// The rule's `undetermined`.
    pub undetermined: Option<Outcome>,
    pub reads_origins: bool,
}

impl Rule {
    /// The name of what a `Truth` of this rule could not read.
    pub(crate) fn field_name(&self, index: u32) -> Option<&str> {
        if index == Truth::HOME {
            return Some("context.home");
        }
        self.scope.fields.get(index as usize).map(|field| &*field.name)
    }
}
