//! Lists the columns of the trail that a policy reads, so that a scan can skip the others.

use super::{
    compiled::{Plan, Policy},
    condition::Scope,
    field::Field,
    tracker::Tracker,
};
use crate::domain::event::Column;
use std::sync::Arc;

/// The columns that counting an event reads, whatever the trackers are.
const COUNTING_COLUMNS: [Column; 7] =
    [Column::Engine, Column::Kind, Column::At, Column::Action, Column::Outcome, Column::Enforced, Column::Withheld];

/// `risk.score` is computed from these columns and the action's name, which every caller reads.
const RISK_COLUMNS: [Column; 2] = [Column::Args, Column::Target];

/// The columns that the plan's rules and the policy's risk score read. A column may be listed more than once.
pub(crate) fn plan_columns(policy: &Policy, plan: &Plan) -> impl Iterator<Item = Column> {
    let of_rules = plan.rules.iter().flat_map(|rule| scope_columns(&policy.rule(*rule).scope));
    let scored_parts = policy.each_part().filter(|part| !part.risk.keywords.is_empty());
    of_rules.chain(scored_parts.flat_map(|_| RISK_COLUMNS))
}

/// The columns that the scope's fields are read from. A column may be listed more than once.
pub(crate) fn scope_columns(scope: &Scope) -> impl Iterator<Item = Column> {
    scope.fields.iter().flat_map(field_columns)
}

fn field_columns(field: &Field) -> Vec<Column> {
    match field.column {
        Some(column) => vec![column],
        None => RISK_COLUMNS.to_vec(),
    }
}

/// The columns that are needed to count events into these trackers.
pub fn columns_of(trackers: &[Arc<Tracker>]) -> Vec<Column> {
    let tracked = trackers.iter().flat_map(|tracker| scope_columns(&tracker.scope));
    tracked.chain(COUNTING_COLUMNS).collect()
}
