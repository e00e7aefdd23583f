//! Finds where decisions and receipts disagree.

use super::selection::Selection;
use crate::domain::{
    Result, Tenant,
    event::{Column, Kind, Row, Seq},
    time::Time,
    view::Details,
};
use crate::encoding::batch::BatchRow;
use crate::storage::trail::Trail;
use std::collections::BTreeSet;

/// The tenant and the `seq` of each event at which the decisions and the receipts disagree.
#[derive(Default)]
pub struct Mismatches {
    /// Decisions that went ahead and have no receipt.
    pub unreceipted: Vec<(Tenant, Seq)>,
    /// Receipts of actions that were blocked, or held and not released.
    pub unexpected: Vec<(Tenant, Seq)>,
}

/// Compares the selected decisions with their releases and receipts, which count however late they came.
pub fn mismatches(trail: &Trail, selection: &Selection) -> Result<Mismatches> {
    let mut query = selection.query(&[Column::Kind, Column::Outcome, Column::Enforced, Column::Detail]);
    query.until = Time(i64::MAX);

    let mut mismatches = Mismatches::default();
    for tenant in selection.tenants(trail)? {
        let mut matcher = ReceiptMatcher::default();
        trail.rows(&tenant, &query, |row| {
            matcher.add(row, selection);
            Ok(true)
        })?;
        for seq in matcher.awaiting_receipt {
            mismatches.unreceipted.push((tenant.clone(), seq));
        }
        for seq in matcher.unexpected_receipts {
            mismatches.unexpected.push((tenant.clone(), seq));
        }
    }
    Ok(mismatches)
}

/// Pairs one chain's decisions with their receipts.
#[derive(Default)]
struct ReceiptMatcher {
    /// The decisions that went ahead and have no receipt so far.
    awaiting_receipt: BTreeSet<Seq>,
    /// The decisions that were blocked, or held and not released so far.
    stopped: BTreeSet<Seq>,
    unexpected_receipts: Vec<Seq>,
}

impl ReceiptMatcher {
    fn add(&mut self, row: &BatchRow, selection: &Selection) {
        match row.kind() {
            Some(Kind::Decided) if selection.takes(row) => self.add_decision(row),
            Some(Kind::Released) => self.add_release(row),
            Some(Kind::Receipt) => self.add_receipt(row),
            _ => {}
        }
    }

    fn add_decision(&mut self, row: &BatchRow) {
        let Some(outcome) = row.outcome() else { return };
        if outcome.goes_ahead(row.enforced()) {
            self.awaiting_receipt.insert(row.seq());
        } else {
            self.stopped.insert(row.seq());
        }
    }

    fn add_release(&mut self, row: &BatchRow) {
        let Some(decision) = row.about_seq() else { return };
        if self.stopped.remove(&decision) {
            self.awaiting_receipt.insert(decision);
        }
    }

    fn add_receipt(&mut self, row: &BatchRow) {
        let Some(decision) = row.about_seq() else { return };
        if self.stopped.contains(&decision) {
            self.unexpected_receipts.push(row.seq());
        } else {
            self.awaiting_receipt.remove(&decision);
        }
    }
}
