//! Finds where decisions and receipts disagree.

use super::selection::Selection;
use crate::domain::{
    Result, Tenant,
    event::{Column, Kind, Row, Seq},
    view::Details,
};
use crate::storage::trail::Trail;
use std::collections::BTreeSet;

/// Where the decisions and the receipts disagree.
#[derive(Default)]
pub struct Mismatches {
    /// Decisions that went ahead and have no receipt.
    pub unreceipted: Vec<(Tenant, Seq)>,
    /// Receipts of actions that were blocked, or held and not released.
    pub unexpected: Vec<(Tenant, Seq)>,
}

/// The selection picks the decisions; their receipts count whenever they came.
pub fn mismatches(trail: &Trail, selection: &Selection) -> Result<Mismatches> {
    let mut found = Mismatches::default();
    for tenant in selection.tenants(trail)? {
        let (mut waiting, mut stopped, mut unexpected) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut query = selection.query(&[Column::Kind, Column::Outcome, Column::Enforced, Column::Detail]);
        query.until = crate::domain::time::Time(i64::MAX);
        trail.rows(&tenant, &query, |row| {
            let about = || row.about_seq().unwrap_or(0);
            match (row.kind(), row.outcome()) {
                (Some(Kind::Decided), Some(outcome)) if selection.takes(row) => {
                    if outcome.goes_ahead(row.enforced()) { &mut waiting } else { &mut stopped }.insert(row.seq());
                }
                (Some(Kind::Released), _) => waiting.extend(stopped.take(&about())),
                (Some(Kind::Receipt), _) if stopped.contains(&about()) => unexpected.push(row.seq()),
                (Some(Kind::Receipt), _) => drop(waiting.remove(&about())),
                _ => {}
            }
            Ok(true)
        })?;
        found.unreceipted.extend(waiting.into_iter().map(|seq| (tenant.clone(), seq)));
        found.unexpected.extend(unexpected.into_iter().map(|seq| (tenant.clone(), seq)));
    }
    Ok(found)
}
