//! Finds how far back a page of the newest items must read, by trying longer and longer spans of time.

use crate::domain::{
    Result, Tenant,
    time::{MINUTE, Time},
};
use crate::jobs::query::selection::Selection;
use crate::storage::trail::Trail;

/// Each span is this many times the one before, so all the short ones together cost less than the last.
const GROWTH: i64 = 6;
const FIRST_SPAN: i64 = 10 * MINUTE;

/// The starts of the spans to try, latest first, for a page of what happened before `until`. The last is the
/// selection's own start, so that its span leaves nothing out.
pub(super) fn starts(
    trail: &Trail,
    selection: &Selection,
    tenants: &[Tenant],
    until: Option<Time>,
) -> Result<Vec<Option<Time>>> {
    let mut earliest = Time(i64::MAX);
    let mut latest = Time(0);
    for tenant in tenants {
        if let Some(indexed) = trail.indexed(tenant)? {
            earliest = earliest.min(indexed.earliest);
            latest = latest.max(indexed.latest);
        }
    }
    // The first span starts at the newest indexed event, since the events after the index are few.
    let end = until.map_or(latest, |until| until.min(latest));
    let floor = selection.since.map_or(earliest, |since| since.max(earliest));

    let mut starts = Vec::new();
    let mut span = FIRST_SPAN;
    // One session's events are found through the index, whatever the span.
    while selection.session.is_none() && end.minus(span) > floor {
        starts.push(Some(end.minus(span)));
        span *= GROWTH;
    }
    starts.push(selection.since);
    Ok(starts)
}

/// The end of the range that can hold items before a cursor with this time.
pub(super) fn until(selection: &Selection, cursor: Option<Time>) -> Option<Time> {
    let after_cursor = cursor.map(|at| at.plus(1));
    selection.until.into_iter().chain(after_cursor).min()
}
