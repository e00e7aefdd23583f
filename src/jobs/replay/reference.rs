//! Puts a reference policy's verdict in the place of the recorded one, so that a candidate is compared with it.

use super::judge::{Comparison, Judgement};
use crate::domain::{
    approval::Requirement,
    event::{Cell, Column, Row},
};

/// A decision as it would have been recorded under the reference. With no reference it is the row itself.
pub(super) struct Rebased<'a, R> {
    pub row: &'a R,
    pub reference: Option<&'a Judgement<'a>>,
}

impl<R> Rebased<'_, R> {
    /// What each policy asks of a hold under the reference. It is `None` if the row stands as it was recorded.
    pub fn requirements(&self) -> Option<&[Requirement]> {
        let Some(Judgement::Compared(reference)) = self.reference else { return None };
        Some(&reference.requirements)
    }
}

impl<R: Row> Row for Rebased<'_, R> {
    fn cell(&self, column: Column) -> Cell<'_> {
        let Some(Judgement::Compared(reference)) = self.reference else { return self.row.cell(column) };
        let terms = reference.terms.as_ref();
        match column {
            Column::Outcome => Cell::Text(reference.verdict.outcome.name()),
            Column::Enforced => Cell::Bool(reference.enforced),
            Column::Rule => reference.rule().map_or(Cell::Null, Cell::Text),
            Column::Route => reference.routing.map_or(Cell::Null, |routing| Cell::Text(routing.route.name())),
            Column::Quorum => terms.map_or(Cell::Null, |terms| Cell::Int(terms.quorum)),
            Column::Approvers => terms.map_or(Cell::Null, |terms| Cell::List(terms.approvers.clone())),
            _ => self.row.cell(column),
        }
    }
}

/// Gives the judgement to report. A decision that the reference cannot make again has no "before", so it is reported
/// as not replayed even if the candidate can make it.
pub(super) fn reconcile<'a>(candidate: Judgement<'a>, reference: Option<&Judgement<'a>>) -> Judgement<'a> {
    let Some(&Judgement::NotReplayed { cause, rule, field, .. }) = reference else { return candidate };
    let Judgement::Compared(Comparison { policy, verdict, mut undecided, .. }) = candidate else { return candidate };
    // The rules that fired are not counted, so they must not be reported as never firing either.
    undecided.extend(verdict.fired.iter().map(|fired| &*policy.rule(*fired).id));
    Judgement::NotReplayed { cause, rule, field, undecided }
}
