//! Finds events, agents and sessions by a piece of text.

use super::{events::fetch, lookup::locate_for_request};
use crate::domain::{
    ErrorKind, Result, Tenant,
    event::{Column, Event, Row},
    text::fold,
    time::Time,
};
use crate::encoding::batch::Batch;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::Trail;
use serde::Serialize;
use std::collections::BTreeMap;

/// The most events, the most agents and the most sessions that one search gives.
const FOUND_MAX: usize = 50;

#[derive(Default)]
pub(crate) struct Found {
    /// The events that have the text as an id or a hash, at any time.
    pub events: Vec<Event>,
    /// The agents and the sessions in the selected range whose names hold the text, the most recently active first.
    pub agents: Vec<Name>,
    pub sessions: Vec<Name>,
    pub has_more: bool,
}

#[derive(Serialize)]
pub(crate) struct Name {
    name: String,
    tenant: Tenant,
    last_at: Time,
}

pub(crate) fn search(trail: &Trail, selection: &Selection, text: &str) -> Result<Found> {
    let mut found = Found::default();
    let tenants = selection.tenants(trail)?;
    if tenants.is_empty() {
        return Ok(found);
    }
    match locate_for_request(trail, selection.tenant.as_ref(), text) {
        Ok(places) => {
            found.has_more = places.len() > FOUND_MAX;
            found.events = fetch(trail, places.into_iter().take(FOUND_MAX))?;
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    let part = fold(text);
    let query = selection.query(&[Column::Agent, Column::Session]);
    let in_batch =
        |batch: &Batch| [Column::Agent, Column::Session].map(|column| names_in(batch, column, &part, selection));
    for tenant in &tenants {
        trail.scan(tenant, &query, in_batch, |_, [agents, sessions]| {
            found.has_more |=
                keep_latest(&mut found.agents, tenant, agents) | keep_latest(&mut found.sessions, tenant, sessions);
            Ok(true)
        })?;
    }
    Ok(found)
}

/// Each value of the column that holds `part`, with its latest time.
fn names_in(batch: &Batch, column: Column, part: &str, selection: &Selection) -> BTreeMap<String, Time> {
    let mut matches = batch.memo(column, |name| name.is_some_and(|name| fold(name).contains(part)));
    let mut names = BTreeMap::<&str, Time>::new();
    let rows: Vec<_> = batch.rows().filter(|row| *matches.get(row) && selection.takes(row)).collect();
    for row in &rows {
        let latest = names.entry(row.text(column).unwrap_or_default()).or_default();
        *latest = row.at().max(*latest);
    }
    names.into_iter().map(|(name, at)| (name.to_owned(), at)).collect()
}

/// Gives whether any name had to go.
fn keep_latest(known: &mut Vec<Name>, tenant: &Tenant, mut more: BTreeMap<String, Time>) -> bool {
    for entry in known.iter_mut().filter(|entry| entry.tenant == *tenant) {
        entry.last_at = entry.last_at.max(more.remove(&entry.name).unwrap_or_default());
    }
    known.extend(more.into_iter().map(|(name, last_at)| Name { name, tenant: tenant.clone(), last_at }));
    known.sort_by_key(|entry| std::cmp::Reverse(entry.last_at));
    let has_more = known.len() > FOUND_MAX;
    known.truncate(FOUND_MAX);
    has_more
}
