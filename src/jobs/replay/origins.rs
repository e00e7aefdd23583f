//! Origins in a replay. The parallel step finds the addresses, and the ordered step follows each session.

use super::pending::{Pending, PendingRow};
use crate::domain::{
    Result, Tenant,
    decision::origins::{Digester, Observation},
    digest::Key,
    event::{Column, Row},
    time::Time,
};
use crate::encoding::batch::Batch;
use crate::jobs::query::{origins::start_of_continued_sessions, selection::Selection};
use crate::storage::trail::{Query, Trail};

/// Gives every event of a session its work for the ordered step, whether or not it is selected.
pub(super) fn add_observations(batch: &Batch, rows: Vec<PendingRow>) -> Vec<PendingRow> {
    let mut sessions = batch.memo(Column::Session, |session| session.map(Key::of));
    let mut all = Vec::with_capacity(batch.len());
    let mut rows = rows.into_iter().peekable();
    for (index, row) in batch.rows().enumerate() {
        let mut pending = rows.next_if(|pending| pending.index == index).map(|row| row.pending);
        if let Some(session) = *sessions.get(&row)
            && let Some(observation) = Observation::in_session(session, &row, &Digester::PLAIN)
        {
            pending.get_or_insert_with(Pending::nothing).origins.observation = Some(observation);
        }
        all.extend(pending.map(|pending| PendingRow { index, pending }));
    }
    all
}

/// Limits a query to the events that the origins of the selected decisions depend on.
pub(super) fn bound(
    query: &mut Query,
    trail: &Trail,
    tenant: &Tenant,
    selection: &Selection,
    windows_since: Time,
) -> Result<()> {
    if let Some(since) = selection.since {
        let only = if query.probe.is_some() { selection.session.as_deref() } else { None };
        query.since = windows_since.min(start_of_continued_sessions(trail, tenant, since, only)?);
    }
    // A message has its sender's time, which may be later than that of a decision after it in the chain.
    if selection.until.is_some() {
        query.last = 0;
        trail.rows(tenant, &selection.query(&[Column::At]), |row| {
            if selection.in_range(row.at()) {
                query.last = row.seq();
            }
            Ok(true)
        })?;
    }
    Ok(())
}
