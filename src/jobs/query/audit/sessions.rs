//! Summarises sessions from their events.

use super::window;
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
use std::collections::{BTreeMap, HashMap, HashSet};

const SESSION_COLUMNS: [Column; 5] = [Column::Session, Column::Kind, Column::Agent, Column::Outcome, Column::Detail];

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

    /// Pages are ordered by these three, from the greatest down.
    fn page_key(&self) -> (&Time, &Tenant, &String) {
        (&self.last_at, &self.tenant, &self.session_id)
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
    sessions_of(trail, selection, &selection.tenants(trail)?)
}

fn sessions_of(trail: &Trail, selection: &Selection, tenants: &[Tenant]) -> Result<Vec<Session>> {
    let query = selection.query(&SESSION_COLUMNS);
    let mut sessions = Vec::new();
    for tenant in tenants {
        let mut by_id = HashMap::new();
        trail.rows(tenant, &query, |row| {
            if selection.takes(row) {
                add_to_its_session(&mut by_id, tenant, row);
            }
            Ok(true)
        })?;
        sessions.extend(by_id.into_values());
    }
    sessions.sort_by(|a, b| b.page_key().cmp(&a.page_key()));
    Ok(sessions)
}

fn add_to_its_session(by_id: &mut HashMap<String, Session>, tenant: &Tenant, row: &BatchRow) {
    if let Some(id) = row.text(Column::Session) {
        let session = by_id.entry(id.to_owned()).or_insert_with(|| Session::starting_with(row, tenant, id));
        session.add(row);
    }
}

/// The first `limit` of [`sessions`] that come after a cursor, which is a session's `last_at`, tenant and id.
///
/// It reads a span of time to find which sessions those are, and then looks up the rest of their events.
pub(crate) fn page_of_sessions(
    trail: &Trail,
    selection: &Selection,
    cursor: Option<&(Time, Tenant, String)>,
    limit: usize,
) -> Result<Vec<Session>> {
    let tenants = selection.tenants(trail)?;
    let until = window::until(selection, cursor.map(|(at, _, _)| *at));
    let is_after_cursor =
        |session: &Session| cursor.is_none_or(|(at, tenant, id)| session.page_key() < (at, tenant, id));

    let mut page = Vec::new();
    let mut seen = HashSet::new();
    let mut unread = Selection { until, ..selection.clone() };
    for since in window::starts(trail, selection, &tenants, until)? {
        let mut candidates = sessions_of(trail, &Selection { since, ..unread.clone() }, &tenants)?;
        candidates.retain(|session| seen.insert((session.tenant.clone(), session.session_id.clone())));
        // A candidate's last event in the span is its last of all, unless it went on past the cursor.
        for some in candidates.chunks(limit) {
            let mut whole = whole_sessions(trail, selection, some)?;
            whole.retain(is_after_cursor);
            page.extend(whole);
            if page.len() >= limit {
                page.truncate(limit);
                return Ok(page);
            }
        }
        unread.until = since;
    }
    Ok(page)
}

/// These sessions again, each with all of its selected events, the most recently active first.
fn whole_sessions(trail: &Trail, selection: &Selection, parts: &[Session]) -> Result<Vec<Session>> {
    let mut ids_by_tenant = BTreeMap::<&Tenant, HashSet<&str>>::new();
    for part in parts {
        ids_by_tenant.entry(&part.tenant).or_default().insert(&part.session_id);
    }
    let query = selection.query(&SESSION_COLUMNS);
    let mut sessions = Vec::new();
    for (tenant, ids) in ids_by_tenant {
        let mut by_id = HashMap::new();
        trail.rows_with_any(tenant, &query, Column::Session, ids.iter().copied(), |row| {
            if row.text(Column::Session).is_some_and(|id| ids.contains(id)) && selection.takes(row) {
                add_to_its_session(&mut by_id, tenant, row);
            }
            Ok(true)
        })?;
        sessions.extend(by_id.into_values());
    }
    sessions.sort_by(|a, b| b.page_key().cmp(&a.page_key()));
    Ok(sessions)
}

/// Whether the session has events, and none of them is this agent's.
pub fn is_session_of_others(trail: &Trail, tenant: &Tenant, session: &str, agent: &str) -> Result<bool> {
    if !trail.has_tenant(tenant)? {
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
