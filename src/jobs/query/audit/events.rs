//! Lists the selected events: all of them in the order of their chains, or one page of the newest.

use super::window;
use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Row, Seq},
    time::Time,
};
use crate::encoding::batch::Batch;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::{EvidenceChecker, Flow, Trail};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

/// Passes the selected events to `each`, one chain after another. A chain that is in `after` starts after that `seq`.
pub fn each(
    trail: &Trail,
    selection: &Selection,
    after: &BTreeMap<Tenant, Seq>,
    each: impl FnMut(Event) -> Flow,
) -> Flow {
    each_or_fault(trail, selection, after, each, Err)
}

/// Like [`each`], but `on_fault` gets the error of an event that fails its hashes, and may return `Ok` to go on.
///
/// That holds only for a selection by tenant and time alone. Under a narrower one, such an event always ends the
/// listing.
pub(crate) fn each_or_fault(
    trail: &Trail,
    selection: &Selection,
    after: &BTreeMap<Tenant, Seq>,
    mut each: impl FnMut(Event) -> Flow,
    mut on_fault: impl FnMut(Error) -> Result<()>,
) -> Flow {
    for tenant in selection.tenants(trail)? {
        let first = after.get(&tenant).map_or(1, |seq| seq + 1);
        let wants_more = if selection.is_narrow() {
            each_match(trail, selection, &tenant, first, &mut each)?
        } else {
            each_in_range(trail, selection, &tenant, first, &mut each, &mut on_fault)?
        };
        if !wants_more {
            return Ok(false);
        }
    }
    Ok(true)
}

/// For a selection with few matches: finds them on the columns that the selection tests, and reads only those whole.
fn each_match(
    trail: &Trail,
    selection: &Selection,
    tenant: &Tenant,
    first: Seq,
    each: &mut impl FnMut(Event) -> Flow,
) -> Flow {
    let query = selection.query(&[]).seqs(first, Seq::MAX);
    let matching_seqs =
        |batch: &Batch| -> Vec<Seq> { batch.rows().filter(|row| selection.takes(row)).map(|row| row.seq()).collect() };
    trail.scan(tenant, &query, matching_seqs, |_, seqs| {
        for event in trail.events(tenant, &seqs)? {
            if !each(event)? {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

/// For a selection of a whole time range: reads every column in one scan.
fn each_in_range(
    trail: &Trail,
    selection: &Selection,
    tenant: &Tenant,
    first: Seq,
    each: &mut impl FnMut(Event) -> Flow,
    on_fault: &mut impl FnMut(Error) -> Result<()>,
) -> Flow {
    let query = selection.query(Column::ALL).seqs(first, Seq::MAX);
    let mut checker = EvidenceChecker::new(trail, tenant);
    trail.rows(tenant, &query, |row| {
        if let Err(fault) = checker.check_link(row) {
            on_fault(fault)?;
        }
        if !selection.takes(row) {
            return Ok(true);
        }
        let event = Event::from_row(row)?;
        if let Err(fault) = checker.check(&event) {
            on_fault(fault)?;
        }
        each(event)
    })
}

/// An event's `at`, tenant and `seq`. Pages are ordered by these three.
pub type PageCursor = (Time, Tenant, Seq);

/// A [`PageCursor`] that borrows its tenant. The order of the fields is the order of the pages.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PageKey<'a> {
    at: Time,
    tenant: &'a Tenant,
    seq: Seq,
}

impl<'a> PageKey<'a> {
    fn of(event: &'a Event) -> Self {
        Self { at: event.at, tenant: &event.tenant, seq: event.seq }
    }
}

/// What one batch contributes to a page.
struct BatchMatches<'a> {
    count: u64,
    /// As many of the newest matches as a page holds.
    newest: Vec<PageKey<'a>>,
}

/// The newest `limit` selected events before the cursor, newest first. Also returns how many selected events there are
/// before the cursor in all.
pub fn newest(
    trail: &Trail,
    selection: &Selection,
    before: Option<&PageCursor>,
    limit: usize,
) -> Result<(Vec<Event>, u64)> {
    let cursor = before.map(|(at, tenant, seq)| PageKey { at: *at, tenant, seq: *seq });
    let tenants = selection.tenants(trail)?;
    let until = window::until(selection, before.map(|(at, _, _)| *at));
    let mut starts = window::starts(trail, selection, &tenants, until)?;
    if selection.is_narrow() {
        // Only the events themselves tell how many match a filter, so all of them are read in any case.
        starts = vec![selection.since];
    }

    // The oldest key is on top of the heap, so that it is the one to go when the page is too long.
    let mut page = BinaryHeap::new();
    let mut total = 0;
    let mut unread = Selection { until, ..selection.clone() };
    for since in starts {
        let span = Selection { since, ..unread.clone() };
        let query = span.query(&[]);
        for tenant in &tenants {
            let find_matches = |batch: &Batch| newest_in_batch(batch, tenant, &span, cursor.as_ref(), limit);
            trail.scan(tenant, &query, find_matches, |_, matches| {
                total += matches.count;
                page.extend(matches.newest.into_iter().map(Reverse));
                while page.len() > limit {
                    page.pop();
                }
                Ok(true)
            })?;
        }
        unread.until = since;
        if page.len() == limit && since != selection.since {
            let older = unread.query(&[]);
            for tenant in &tenants {
                total += trail.count(tenant, older.since, older.until)?;
            }
            break;
        }
    }
    let positions = page.into_iter().map(|Reverse(key)| (key.tenant.clone(), key.seq));
    let mut events = fetch(trail, positions)?;
    events.sort_by(|a, b| PageKey::of(b).cmp(&PageKey::of(a)));
    Ok((events, total))
}

fn newest_in_batch<'a>(
    batch: &Batch,
    tenant: &'a Tenant,
    selection: &Selection,
    cursor: Option<&PageKey>,
    limit: usize,
) -> BatchMatches<'a> {
    let mut keys = Vec::new();
    for row in batch.rows() {
        if !selection.takes(&row) {
            continue;
        }
        let key = PageKey { at: row.at(), tenant, seq: row.seq() };
        if cursor.is_none_or(|cursor| key < *cursor) {
            keys.push(key);
        }
    }
    // All of these keys have one tenant, so the sort need not compare names.
    keys.sort_unstable_by_key(|key| (key.at, key.seq));
    let count = keys.len();
    let newest = keys.split_off(count.saturating_sub(limit));
    BatchMatches { count: count as u64, newest }
}

/// Reads and checks the events with these tenants and `seq`s. They are returned once each, by tenant and then by `seq`.
pub fn fetch(trail: &Trail, places: impl IntoIterator<Item = (Tenant, Seq)>) -> Result<Vec<Event>> {
    let mut by_tenant = BTreeMap::<Tenant, BTreeSet<Seq>>::new();
    for (tenant, seq) in places {
        by_tenant.entry(tenant).or_default().insert(seq);
    }
    let mut events = Vec::new();
    for (tenant, seqs) in by_tenant {
        let seqs: Vec<Seq> = seqs.into_iter().collect();
        events.extend(trail.events(&tenant, &seqs)?);
    }
    Ok(events)
}
