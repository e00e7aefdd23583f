//! One tenant's rows: its head, answers, holds and counters.

use super::{
    connection, origins,
    rows::{Rows, to_json},
};
use crate::domain::{
    Result, Tenant,
    approval::{Ballot, Hold},
    decision::{
        CounterStore, MemoryCounterStore, Sum,
        origins::{KEPT_FOR, Observation, SessionOrigins},
    },
    digest::Key,
    event::Seq,
    policy::tracker::Tracker,
    stop::Stop,
    time::Time,
};
use crate::storage::log::{HOLD_GRACE, Head, IdempotencyRecord, TenantStore, is_past_retry_horizon};
use rusqlite::params;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Old answers and holds are deleted each time a chain's length passes a multiple of this.
const SWEEP_EVERY: i64 = 4096;

/// How often a tracker's old counters are deleted within the length of its window.
const SWEEPS_PER_WINDOW: i64 = 4;

/// Each tracker that is being backfilled has a guard: a row of `counters` under this id, whose key is that tracker.
///
/// An older release knows nothing of backfill markers. At each activation it deletes the counters of trackers that it
/// does not need, and then counts the new ones from the start. That deletes the guards, and `GUARD_TRIGGER` then
/// deletes the backfilled rows, so that nothing is counted twice. A marker without its guards is void.
const GUARD_TRACKER: Key = Key([0; 16]);
/// A guard's `at` is 0 until its backfill is adopted.
const GUARD_TRIGGER: &str = "CREATE TRIGGER IF NOT EXISTS drop_backfill AFTER DELETE ON counters
    WHEN old.tracker = zeroblob(16) AND old.at = 0
    BEGIN DELETE FROM counters WHERE tenant = old.tenant AND tracker = old.key; END";

pub(super) struct SqliteTenantStore<'a> {
    rows: Rows<'a>,
    tenant: Tenant,
    pub head: Head,
    /// The head as the transaction found it.
    stored_head: Head,
    /// The window, in milliseconds, of each tracker that the transaction added to.
    windows: BTreeMap<Key, i64>,
    /// Whether the next activation takes over the counters that were written ahead of it.
    keeps_backfill: bool,
    /// The stops, once they have been read.
    stops: Option<Vec<Stop>>,
    /// The origins of the session that was read last.
    origins: Option<SessionOrigins>,
}

/// Describes the counters that are written ahead of an activation. It is stored as JSON in `settings`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct BackfillMarker {
    /// The policy that was in force when the backfill began. That policy has none of these trackers.
    pub policy: Option<String>,
    pub trackers: Vec<Key>,
    /// The rows hold all that the events up to this one add, and nothing of later ones.
    pub counted_through: Seq,
}

/// How far the chain and the table of answers had come at a sweep. A list of these is stored as JSON in `settings`.
#[derive(Serialize, Deserialize)]
struct SweepPoint {
    seq: Seq,
    clock: Time,
    rowid: i64,
    /// The `rowid` of the point before, up to which the answers are gone once that point is.
    #[serde(default)]
    after_rowid: i64,
}

impl<'a> SqliteTenantStore<'a> {
    pub fn load(rows: Rows<'a>, tenant: &Tenant) -> Result<Self> {
        let head: Head = rows.json("SELECT head FROM heads WHERE tenant = ?", [tenant.as_str()])?.unwrap_or_default();
        Ok(Self {
            rows,
            tenant: tenant.clone(),
            stored_head: head.clone(),
            head,
            windows: BTreeMap::new(),
            keeps_backfill: false,
            stops: None,
            origins: None,
        })
    }

    /// Writes the head back if it has changed, and runs the sweeps that have come due.
    pub fn save_head(&self) -> Result<()> {
        if self.head == self.stored_head {
            return Ok(());
        }
        let head = to_json(&self.head)?;
        self.rows.execute("REPLACE INTO heads VALUES (?, ?)", [self.tenant.as_str(), &head])?;
        if self.head.tip.seq / SWEEP_EVERY > self.stored_head.tip.seq / SWEEP_EVERY {
            self.sweep_answers()?;
            self.sweep_holds()?;
        }
        for (tracker, window) in &self.windows {
            self.sweep_counters(*tracker, *window)?;
        }
        Ok(())
    }

    /// Deletes the answers that are past the retry horizon. The table has no index by age, but rows are added in order,
    /// so an earlier sweep's `rowid` bounds the rows to look at.
    fn sweep_answers(&self) -> Result<()> {
        let setting = format!("answers/{}", self.tenant);
        let mut points: Vec<SweepPoint> = self.rows.json_setting(&setting)?.unwrap_or_default();
        let expired_count = points.partition_point(|point| is_past_retry_horizon(point.seq, point.clock, &self.head));
        let after_rowid = points.last().map_or(0, |point| point.rowid);
        let swept_through = points.first().map_or(0, |point| point.after_rowid);
        let newest_expired = points.drain(..expired_count).next_back();
        if let Some(point) = newest_expired {
            // The `+` keeps SQLite from using the tenant's index in place of the range of rowids.
            let sql = "DELETE FROM answers WHERE rowid > ? AND rowid <= ? AND +tenant = ? AND seq <= ?";
            self.rows.execute(sql, params![swept_through, point.rowid, self.tenant.as_str(), point.seq])?;
        }
        let rowid = self.rows.value("SELECT coalesce(max(rowid), 0) FROM answers", [])?.unwrap_or(0);
        points.push(SweepPoint { seq: self.head.tip.seq, clock: self.head.clock, rowid, after_rowid });
        self.rows.put_setting(&setting, &to_json(&points)?)
    }

    fn sweep_holds(&self) -> Result<()> {
        let cutoff = self.head.clock.minus(HOLD_GRACE);
        let sql = "DELETE FROM holds WHERE tenant = ? AND expires_at <= ?";
        self.rows.execute(sql, params![self.tenant.as_str(), cutoff.0])
    }

    /// Deletes the counters that have left a tracker's window. Time is cut into periods, and only the first transaction
    /// in each period deletes.
    fn sweep_counters(&self, tracker: Key, window: i64) -> Result<()> {
        let period_length = window / SWEEPS_PER_WINDOW + 1;
        let period = (self.head.clock.0 / period_length).to_string();
        let setting = format!("swept/{}/{tracker}", self.tenant);
        let last_swept_period = self.rows.setting(&setting)?;
        if last_swept_period.as_ref() == Some(&period) {
            return Ok(());
        }
        let cutoff = self.head.clock.minus(window);
        let sql = "DELETE FROM counters WHERE tenant = ? AND tracker = ? AND at <= ?";
        self.rows.execute(sql, params![self.tenant.as_str(), tracker.0, cutoff.0])?;
        self.rows.put_setting(&setting, &period)
    }

    fn backfill_setting(&self) -> String {
        format!("backfill/{}", self.tenant)
    }

    /// The marker of the counters that are written ahead of an activation, unless the policy has changed since.
    pub fn backfill_marker(&self) -> Result<Option<BackfillMarker>> {
        let guard_sql = "SELECT at FROM counters WHERE tenant = ? AND tracker = ? LIMIT 1";
        let guard: Option<i64> = self.rows.value(guard_sql, params![self.tenant.as_str(), GUARD_TRACKER.0])?;
        if guard.is_none() {
            return Ok(None);
        }
        let marker: Option<BackfillMarker> = self.rows.json_setting(&self.backfill_setting())?;
        Ok(marker.filter(|marker| marker.policy == self.head.policy))
    }

    pub fn put_backfill_marker(&self, marker: &BackfillMarker) -> Result<()> {
        self.rows.put_setting(&self.backfill_setting(), &to_json(marker)?)
    }

    /// Replaces any earlier backfill with one that has counted nothing.
    pub fn begin_backfill(&self, marker: &BackfillMarker) -> Result<()> {
        self.drop_backfill()?;
        self.rows.execute(GUARD_TRIGGER, [])?;
        for tracker in &marker.trackers {
            self.drop_counters(*tracker)?;
            let sql = "REPLACE INTO counters VALUES (?, ?, ?, 0, x'', x'')";
            self.rows.execute(sql, params![self.tenant.as_str(), GUARD_TRACKER.0, tracker.0])?;
        }
        self.put_backfill_marker(marker)
    }

    /// Deletes the backfill's marker and its guards, and with them the counters that no activation has adopted.
    pub fn drop_backfill(&self) -> Result<()> {
        self.drop_counters(GUARD_TRACKER)?;
        self.rows.delete_setting(&self.backfill_setting())
    }

    fn drop_counters(&self, tracker: Key) -> Result<()> {
        let sql = "DELETE FROM counters WHERE tenant = ? AND tracker = ?";
        self.rows.execute(sql, params![self.tenant.as_str(), tracker.0])
    }

    /// The trackers that have counters. Each is found with one look-up, so that the counters are not scanned.
    fn trackers(&self) -> Result<Vec<Key>> {
        let sql = "SELECT tracker FROM counters WHERE tenant = ? AND tracker > ? ORDER BY tracker LIMIT 1";
        let mut trackers: Vec<Key> = Vec::new();
        loop {
            let after: &[u8] = match trackers.last() {
                Some(last) => &last.0,
                None => &[],
            };
            let Some(next) = self.rows.value(sql, params![self.tenant.as_str(), after])? else { return Ok(trackers) };
            trackers.push(Key(next));
        }
    }

    /// Stores what a backfill has found.
    pub fn add_backfilled(&self, backfilled: &MemoryCounterStore) -> Result<()> {
        for (tracker, key, at, sum) in backfilled.entries() {
            self.add_to_counter(tracker, key, at, sum)?;
        }
        for (session, found) in backfilled.origins.sessions() {
            origins::write(self.rows, &self.tenant, Key(session), found)?;
        }
        backfilled
            .origins
            .journal()
            .iter()
            .try_for_each(|observation| origins::observe(self.rows, &self.tenant, observation))
    }

    /// A row holds the key's running total before and after its millisecond, so any window takes two look-ups to sum.
    fn add_to_counter(&self, tracker: Key, key: Key, at: Time, sum: Sum) -> Result<()> {
        let before = self.last_total(tracker, key)?;
        let after = before + sum;
        let sql = "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET after = excluded.after";
        self.rows
            .execute(sql, params![self.tenant.as_str(), tracker.0, key.0, at.0, before.to_bytes(), after.to_bytes()])
    }

    fn last_total(&self, tracker: Key, key: Key) -> Result<Sum> {
        let sql = "SELECT after FROM counters WHERE tenant = ? AND tracker = ? AND key = ? ORDER BY at DESC LIMIT 1";
        match self.rows.value(sql, params![self.tenant.as_str(), tracker.0, key.0])? {
            Some(total) => Ok(Sum::from_bytes(&total)),
            None => Ok(Sum::default()),
        }
    }
}

/// The name of the setting that holds a chain's stops.
pub(super) fn stops_setting(tenant: &str) -> String {
    format!("stops/{tenant}")
}

impl CounterStore for SqliteTenantStore<'_> {
    fn observe(&mut self, observation: &Observation) -> Result<()> {
        self.windows.insert(Tracker::ORIGINS, KEPT_FOR);
        origins::observe(self.rows, &self.tenant, observation)
    }

    fn origins(&mut self, session: Key) -> Result<Option<&SessionOrigins>> {
        self.origins = origins::read(self.rows, &self.tenant, session)?;
        Ok(self.origins.as_ref())
    }

    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let window_start = tracker.before_window(at);
        let sql =
            "SELECT before FROM counters WHERE tenant = ? AND tracker = ? AND key = ? AND at > ? ORDER BY at LIMIT 1";
        let before = self.rows.value(sql, params![self.tenant.as_str(), tracker.id.0, key.0, window_start.0])?;
        let Some(before) = before else { return Ok(Sum::default()) };
        // The tenant's clock never goes back, so no row is later than `at`.
        let total = self.last_total(tracker.id, key)?;
        Ok(total - Sum::from_bytes(&before))
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.windows.insert(tracker.id, tracker.window.0);
        self.add_to_counter(tracker.id, key, at, sum)
    }
}

impl TenantStore for SqliteTenantStore<'_> {
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }

    fn recall(&mut self, id: Key) -> Result<Option<IdempotencyRecord>> {
        self.rows.json("SELECT answer FROM answers WHERE tenant = ? AND id = ?", params![self.tenant.as_str(), id.0])
    }

    fn remember(&mut self, id: Key, answer: IdempotencyRecord) -> Result<()> {
        let json = to_json(&answer)?;
        let values = params![self.tenant.as_str(), answer.decision.seq, id.0, json];
        self.rows.execute("REPLACE INTO answers VALUES (?, ?, ?, ?)", values)
    }

    fn hold(&mut self, id: &str) -> Result<Option<Hold>> {
        Ok(self.ballot(id)?.map(|ballot| ballot.hold))
    }

    fn put_hold(&mut self, hold: Hold) -> Result<()> {
        self.put_ballot(hold.into())
    }

    fn stops(&mut self) -> Result<&[Stop]> {
        if self.stops.is_none() {
            let stored = self.rows.json_setting(&stops_setting(self.tenant.as_str()))?;
            self.stops = Some(stored.unwrap_or_default());
        }
        Ok(self.stops.as_deref().unwrap_or_default())
    }

    fn set_stops(&mut self, stops: Vec<Stop>) -> Result<()> {
        connection::shut_out_first_release(self.rows)?;
        self.stops = None;
        let setting = stops_setting(self.tenant.as_str());
        if stops.is_empty() {
            self.rows.delete_setting(&setting)
        } else {
            self.rows.put_setting(&setting, &to_json(&stops)?)
        }
    }

    fn ballot(&mut self, id: &str) -> Result<Option<Ballot>> {
        self.rows.json("SELECT hold FROM holds WHERE tenant = ? AND id = ?", [self.tenant.as_str(), id])
    }

    fn put_ballot(&mut self, ballot: Ballot) -> Result<()> {
        let hold = &ballot.hold;
        let tenant = self.tenant.as_str();
        if hold.closed.is_some() {
            return self.rows.execute("DELETE FROM holds WHERE tenant = ? AND id = ?", [tenant, &hold.id]);
        }
        let json = to_json(&ballot)?;
        self.rows.execute("REPLACE INTO holds VALUES (?, ?, ?, ?)", params![tenant, hold.id, hold.expires_at.0, json])
    }

    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()> {
        if self.keeps_backfill {
            let sql = "UPDATE counters SET at = 1 WHERE tenant = ? AND tracker = ?";
            self.rows.execute(sql, params![self.tenant.as_str(), GUARD_TRACKER.0])?;
        }
        self.drop_backfill()?;
        self.keeps_backfill = false;
        for tracker in self.trackers()? {
            if !keep.contains(&tracker) {
                self.drop_counters(tracker)?;
            }
        }
        self.add_backfilled(backfilled)
    }

    fn adopt_backfill(&mut self, trackers: &[Key]) -> Result<Option<Seq>> {
        let counted_through = match self.backfill_marker()? {
            Some(marker) if marker.trackers == trackers => Some(marker.counted_through),
            _ => None,
        };
        self.keeps_backfill = counted_through.is_some();
        Ok(counted_through)
    }
}
