//! Finds how far back the trail must be read to know the origins of some sessions.
//!
//! A session's origins last for as long as it stays active, so no fixed window holds them. The search goes back a day
//! at a time, and reads only the times and the sessions.

use crate::domain::{
    Result, Tenant,
    decision::origins::IDLE_MAX,
    digest::Key,
    event::{Column, Row},
    time::Time,
};
use crate::storage::trail::{Query, Trail};
use std::collections::BTreeMap;

/// The columns that an `Observation` is made from.
pub(crate) const COLUMNS: [Column; 7] =
    [Column::Kind, Column::At, Column::Session, Column::Args, Column::PayloadHash, Column::Withheld, Column::Detail];

/// The time of the earliest event that has been seen of each session.
type Starts = BTreeMap<Key, Time>;

/// A time from which the trail has all the origins of the sessions that could go on at the time `at`.
pub(crate) fn start_of_open_sessions(trail: &Trail, tenant: &Tenant, at: Time) -> Result<Time> {
    let search = Search { trail, tenant, session: None };
    search.go_back(search.starts_between(at.minus(IDLE_MAX), at)?, at.minus(IDLE_MAX))
}

/// The same for the sessions that do go on, or for the one that is named.
pub(crate) fn start_of_continued_sessions(
    trail: &Trail,
    tenant: &Tenant,
    at: Time,
    session: Option<&str>,
) -> Result<Time> {
    let search = Search { trail, tenant, session };
    search.go_back(search.starts_between(at, at.plus(IDLE_MAX))?, at)
}

struct Search<'a> {
    trail: &'a Trail,
    tenant: &'a Tenant,
    session: Option<&'a str>,
}

impl Search<'_> {
    /// Follows sessions back from the time `searched_from`. The result lies a whole idle period before the first event
    /// of each, so that a reader who starts there can see that nothing earlier counts.
    fn go_back(&self, mut starts: Starts, mut searched_from: Time) -> Result<Time> {
        let mut needed = searched_from;
        while let Some(earliest) = starts.values().min() {
            needed = needed.min(earliest.minus(IDLE_MAX));
            let mut earlier = self.starts_between(searched_from.minus(IDLE_MAX), searched_from)?;
            earlier.retain(|session, _| starts.contains_key(session));
            starts = earlier;
            searched_from = searched_from.minus(IDLE_MAX);
        }
        Ok(needed)
    }

    fn starts_between(&self, since: Time, until: Time) -> Result<Starts> {
        let mut query = Query { since, until, ..Query::of(&[Column::At, Column::Session]) };
        if let Some(session) = self.session {
            query = query.probing(&[Column::Session], session);
        }
        let mut starts = Starts::new();
        self.trail.rows(self.tenant, &query, |row| {
            let session = row.text(Column::Session).filter(|session| self.session.is_none_or(|only| only == *session));
            if let Some(session) = session
                && (since..until).contains(&row.at())
            {
                let start = starts.entry(Key::of(session)).or_insert(row.at());
                *start = row.at().min(*start);
            }
            Ok(true)
        })?;
        Ok(starts)
    }
}
