//! Summarises sessions from their events.

use crate::domain::{
    Result, Tenant,
    decision::Outcome,
    event::{Column, Kind, Row},
    time::Time,
    view::Details,
};
use crate::encoding::batch::BatchRow;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::Trail;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, Serialize)]
pub struct Session {
    pub session_id: String,
    pub tenant: Tenant,
    /// The agent of the session's first selected event.
    pub agent: Option<String>,
    pub first_at: Time,
    pub last_at: Time,
    pub decisions: u64,
    /// The number of decisions with each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// What the caller said when the session ended.
    pub outcome: Option<String>,
}

impl Session {
    /// A session that starts with this event. The event is not counted until it is passed to `add`.
    fn starting_with(row: &BatchRow, tenant: &Tenant, id: &str) -> Self {
        Self {
            session_id: id.to_owned(),
            tenant: tenant.clone(),
            agent: row.text(Column::Agent).map(str::to_owned),
            first_at: row.at(),
            last_at: row.at(),
            decisions: 0,
            outcomes: BTreeMap::new(),
            outcome: None,
        }
    }

    fn add(&mut self, row: &BatchRow) {
        self.last_at = self.last_at.max(row.at());
        let kind = row.kind();
        if kind.is_some_and(Kind::is_decision)
            && let Some(outcome) = row.outcome()
        {
            self.decisions += 1;
            *self.outcomes.entry(outcome).or_default() += 1;
        } else if matches!(kind, Some(Kind::SessionEnded | Kind::SessionEscalated)) {
            self.outcome = row.stated_outcome().map(Into::into);
        }
    }
}

/// The selected sessions, the most recently active first.
pub fn sessions(trail: &Trail, selection: &Selection) -> Result<Vec<Session>> {
    let query = selection.query(&[Column::Session, Column::Kind, Column::Agent, Column::Outcome, Column::Detail]);
    let mut sessions = Vec::new();
    for tenant in selection.tenants(trail)? {
        let mut by_id = HashMap::<String, Session>::new();
        trail.rows(&tenant, &query, |row| {
            if let Some(id) = row.text(Column::Session)
                && selection.takes(row)
            {
                let session = by_id.entry(id.to_owned()).or_insert_with(|| Session::starting_with(row, &tenant, id));
                session.add(row);
            }
            Ok(true)
        })?;
        sessions.extend(by_id.into_values());
    }
    sessions.sort_by(|a, b| {
        let by_time = b.last_at.cmp(&a.last_at);
        by_time.then_with(|| b.tenant.cmp(&a.tenant)).then_with(|| b.session_id.cmp(&a.session_id))
    });
    Ok(sessions)
}

/// Whether the session has events, and none of them is this agent's.
pub fn is_session_of_others(trail: &Trail, tenant: &Tenant, session: &str, agent: &str) -> Result<bool> {
    if !trail.tenants()?.contains(tenant) {
        return Ok(false);
    }
    let selection = Selection { session: Some(session.to_owned()), ..Selection::default() };
    let query = selection.query(&[Column::Session, Column::Agent]);
    let mut has_events = false;
    let mut has_own_event = false;
    trail.rows(tenant, &query, |row| {
        if selection.takes(row) {
            has_events = true;
            has_own_event = row.text(Column::Agent) == Some(agent);
        }
        Ok(!has_own_event)
    })?;
    Ok(has_events && !has_own_event)
}
