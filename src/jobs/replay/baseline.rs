//! Comparing a candidate with another policy's verdict on the same decision, in place of the recorded one.

use super::judge::{Comparison, Judgement};
use crate::domain::event::{Cell, Column, Row};

/// A decision as it would have been recorded under the baseline. With no baseline it is the row itself.
pub(super) struct Rebased<'a, R> {
    pub row: &'a R,
    pub baseline: Option<&'a Judgement<'a>>,
}

impl<R: Row> Row for Rebased<'_, R> {
    fn cell(&self, column: Column) -> Cell<'_> {
        let Some(Judgement::Compared(baseline)) = self.baseline else { return self.row.cell(column) };
        let terms = baseline.terms.as_ref();
        match column {
            Column::Outcome => Cell::Text(baseline.verdict.outcome.name()),
            Column::Enforced => Cell::Bool(baseline.enforced),
            Column::Rule => baseline.rule().map_or(Cell::Null, Cell::Text),
            Column::Route => baseline.route.map_or(Cell::Null, |(route, _)| Cell::Text(route.name())),
            Column::Quorum => terms.map_or(Cell::Null, |terms| Cell::Int(terms.quorum)),
            Column::Approvers => terms.map_or(Cell::Null, |terms| Cell::List(terms.approvers.clone())),
            _ => self.row.cell(column),
        }
    }
}

/// What is reported of a candidate's judgement. A decision that the baseline cannot make again is not compared.
pub(super) fn reported<'a>(own: Judgement<'a>, baseline: Option<&Judgement<'a>>) -> Judgement<'a> {
    match (own, baseline) {
        (Judgement::Compared(own), Some(&Judgement::NotReplayed { cause, rule, field, .. })) => {
            let Comparison { policy, verdict, mut undecided, .. } = own;
            undecided.extend(verdict.fired.iter().map(|rule| &*policy.rule(*rule).id));
            Judgement::NotReplayed { cause, rule, field, undecided }
        }
        (own, _) => own,
    }
}
