//! The versions of the semantics. docs/policy.md lists what differs between them.

use crate::domain::event::{Column, Row};

/// The version of the semantics, which each decision records. Raise it whenever an existing policy could decide an
/// action differently than before, and keep the old behaviour for the decisions that recorded the old version.
pub const ENGINE: i64 = 2;

/// The version of release 0.1.
pub(crate) const FIRST_ENGINE: i64 = 1;

/// The semantics by which a recorded event is counted and replayed. Imported history names none, and has always been
/// counted by the first.
pub(crate) fn engine_of(event: &(impl Row + ?Sized)) -> i64 {
    event.int(Column::Engine).unwrap_or(FIRST_ENGINE).clamp(FIRST_ENGINE, ENGINE)
}
