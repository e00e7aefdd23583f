//! The origins of a tenant's sessions.
//!
//! A session is one row of `counters`, under the id of the tracker that stands for origins. Its `at` is the time of its
//! latest event, and its `before` is the state in postcard. So it is swept, dropped and backfilled as a total is.

use super::rows::Rows;
use crate::domain::{
    Context, Result, Tenant,
    decision::origins::{Observation, SessionOrigins},
    digest::Key,
    policy::tracker::Tracker,
};
use rusqlite::params;

pub(super) fn read(rows: Rows, tenant: &Tenant, session: Key) -> Result<Option<SessionOrigins>> {
    let sql = "SELECT before FROM counters WHERE tenant = ? AND tracker = ? AND key = ?";
    let bytes: Option<Vec<u8>> = rows.value(sql, params![tenant.as_str(), Tracker::ORIGINS.0, session.0])?;
    bytes.map(|bytes| postcard::from_bytes(&bytes).or_damaged("a session's origins are unreadable")).transpose()
}

pub(super) fn write(rows: Rows, tenant: &Tenant, session: Key, origins: &SessionOrigins) -> Result<()> {
    let bytes = postcard::to_allocvec(origins).or_failed("cannot write a session's origins")?;
    let sql = "DELETE FROM counters WHERE tenant = ? AND tracker = ? AND key = ?";
    rows.execute(sql, params![tenant.as_str(), Tracker::ORIGINS.0, session.0])?;
    let sql = "INSERT INTO counters VALUES (?, ?, ?, ?, ?, x'')";
    rows.execute(sql, params![tenant.as_str(), Tracker::ORIGINS.0, session.0, origins.last().0, bytes])
}

/// A session gets its row with its first address.
pub(super) fn observe(rows: Rows, tenant: &Tenant, observation: &Observation) -> Result<()> {
    let session = Key(observation.session);
    let stored = read(rows, tenant, session)?;
    if stored.is_none() && !observation.has_addresses() {
        return Ok(());
    }
    let mut origins = stored.unwrap_or_default();
    origins.follow(observation);
    write(rows, tenant, session, &origins)
}
