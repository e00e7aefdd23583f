//! The columns of the trail that a policy reads.

use super::{condition::Scope, tracker::Tracker};
use crate::domain::event::Column;
use std::sync::Arc;

pub(crate) fn scope_columns(scope: &Scope) -> impl Iterator<Item = Column> {
    scope.fields.iter().flat_map(|field| field.column.map_or(vec![Column::Args, Column::Target], |column| vec![column]))
}

/// The columns that counting events into these trackers reads.
pub fn columns_of(trackers: &[Arc<Tracker>]) -> Vec<Column> {
    let own = trackers.iter().flat_map(|tracker| scope_columns(&tracker.scope));
    own.chain([Column::Kind, Column::At, Column::Action, Column::Outcome, Column::Enforced, Column::Withheld]).collect()
}
