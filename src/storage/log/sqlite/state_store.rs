//! The chainer's state as keyed rows, so that no command has to load it.

use super::{Sql, backfill::Marker};
use crate::domain::{
    Context, Result, Tenant,
    approval::Hold,
    decision::{CounterStore, MemoryCounterStore, Sum},
    digest::Key,
    event::{Event, Seq},
    policy::tracker::Tracker,
    time::Time,
};
use crate::encoding::event_json;
use crate::storage::log::{HOLD_GRACE, Head, IdempotencyRecord, StateStore, TenantStore, is_past_retry_horizon};
use rusqlite::{Connection, OptionalExtension, Params, params, types::FromSql};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;

/// What has aged out is deleted each time a chain passes a multiple of this.
const SWEEP_EVERY: i64 = 32_768;

pub(super) struct SqliteStateStore<'a> {
    rows: Rows<'a>,
    tenant_stores: BTreeMap<Tenant, SqliteTenantStore<'a>>,
    default_policy: Option<Option<String>>,
}

pub(super) struct SqliteTenantStore<'a> {
    rows: Rows<'a>,
    tenant: Tenant,
    pub head: Head,
    /// The head as the transaction found it.
    stored: Head,
    /// The window of each tracker that was added to.
    windows: BTreeMap<Key, i64>,
    /// Whether the next activation takes over the counters that were written ahead of it.
    keeps_backfill: bool,
}

/// Where a chain and the table of answers stood at a sweep.
#[derive(Serialize, Deserialize)]
struct SweepPoint {
    seq: Seq,
    clock: Time,
    rowid: i64,
}

#[derive(Clone, Copy)]
struct Rows<'a>(&'a Connection);

impl Rows<'_> {
    fn run(self, sql: &str, values: impl Params) -> Result<()> {
        self.0.prepare_cached(sql).and_then(|mut statement| statement.execute(values)).map(drop).sql()
    }

    fn one<T: FromSql>(self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_row(values, |row| row.get(0)).optional())
            .sql()
    }

    fn json<T: DeserializeOwned>(self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.one::<String>(sql, values)?.map(|text| from_json(&text)).transpose()
    }
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).or_damaged("a row of log.db in the data folder is unreadable")
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).or_failed("cannot write a row")
}

impl<'a> SqliteStateStore<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { rows: Rows(connection), tenant_stores: BTreeMap::new(), default_policy: None }
    }

    /// Writes the heads back.
    pub fn finish(self) -> Result<()> {
        for tenant_store in self.tenant_stores.values().filter(|tenant_store| tenant_store.head != tenant_store.stored)
        {
            let (tenant, head) = (tenant_store.tenant.as_str(), &tenant_store.head);
            self.rows.run("REPLACE INTO heads VALUES (?, ?)", (tenant, to_json(head)?))?;
            if head.tip.seq / SWEEP_EVERY > tenant_store.stored.tip.seq / SWEEP_EVERY {
                tenant_store.sweep_answers()?;
                self.rows.run(
                    "DELETE FROM holds WHERE tenant = ? AND expires_at <= ?",
                    (tenant, head.clock.minus(HOLD_GRACE).0),
                )?;
            }
            // Each tracker is swept four times a window, by whichever transaction crosses the mark.
            for (tracker, window) in &tenant_store.windows {
                let (step, name) = (window / 4 + 1, format!("swept/{tenant}/{tracker}"));
                let swept = self.rows.one::<String>("SELECT value FROM settings WHERE name = ?", [&name])?;
                if swept.as_deref() != Some(&(head.clock.0 / step).to_string()) {
                    self.rows.run(
                        "DELETE FROM counters WHERE tenant = ? AND tracker = ? AND at <= ?",
                        (tenant, tracker.0, head.clock.minus(*window).0),
                    )?;
                    self.rows.run("REPLACE INTO settings VALUES (?, ?)", (name, (head.clock.0 / step).to_string()))?;
                }
            }
        }
        Ok(())
    }
}

impl<'a> SqliteStateStore<'a> {
    pub(super) fn put_setting(&self, name: &str, value: &str) -> Result<()> {
        self.rows.run("REPLACE INTO settings VALUES (?, ?)", [name, value])
    }

    pub(super) fn delete_setting(&self, name: &str) -> Result<()> {
        self.rows.run("DELETE FROM settings WHERE name = ?", [name])
    }

    pub(super) fn open_tenant_store(&mut self, tenant: &Tenant) -> Result<&mut SqliteTenantStore<'a>> {
        if !self.tenant_stores.contains_key(tenant) {
            let head: Head =
                self.rows.json("SELECT head FROM heads WHERE tenant = ?", [tenant.as_str()])?.unwrap_or_default();
            let tenant_store = SqliteTenantStore {
                rows: self.rows,
                tenant: tenant.clone(),
                stored: head.clone(),
                head,
                windows: BTreeMap::new(),
                keeps_backfill: false,
            };
            self.tenant_stores.insert(tenant.clone(), tenant_store);
        }
        Ok(self.tenant_stores.get_mut(tenant).expect("it was just put there"))
    }
}

impl StateStore for SqliteStateStore<'_> {
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore> {
        Ok(self.open_tenant_store(tenant)?)
    }

    fn owns(&self, _: &Tenant) -> bool {
        true
    }

    fn default_policy(&mut self) -> Result<Option<String>> {
        if self.default_policy.is_none() {
            self.default_policy = Some(self.rows.one("SELECT value FROM settings WHERE name = 'default_policy'", [])?);
        }
        Ok(self.default_policy.clone().flatten())
    }

    fn set_default_policy(&mut self, hash: &str) -> Result<()> {
        self.default_policy = None;
        self.rows.run("REPLACE INTO settings VALUES ('default_policy', ?)", [hash])
    }

    fn document(&mut self, hash: &str) -> Result<Option<String>> {
        self.rows.one("SELECT document FROM documents WHERE hash = ?", [hash])
    }

    fn put_document(&mut self, hash: &str, document: &str) -> Result<()> {
        self.rows.run("INSERT OR IGNORE INTO documents VALUES (?, ?)", [hash, document])
    }

    fn append(&mut self, event: Event) -> Result<()> {
        self.rows.run(
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            (event.tenant.as_str(), event.seq, &event.kind, event_json::line(&event)),
        )
    }
}

impl SqliteTenantStore<'_> {
    /// Deletes the answers that are past the retry horizon. The table has no index by age, but rows are added in order,
    /// so an earlier sweep's position bounds the rows to look at.
    fn sweep_answers(&self) -> Result<()> {
        let name = format!("answers/{}", self.tenant);
        let mut points: Vec<SweepPoint> =
            self.rows.json("SELECT value FROM settings WHERE name = ?", [&name])?.unwrap_or_default();
        let expired = points.partition_point(|point| is_past_retry_horizon(point.seq, point.clock, &self.head));
        if let Some(point) = points.drain(..expired).next_back() {
            let sql = "DELETE FROM answers WHERE rowid <= ? AND +tenant = ? AND seq <= ?";
            self.rows.run(sql, (point.rowid, self.tenant.as_str(), point.seq))?;
        }
        let rowid = self.rows.one("SELECT coalesce(max(rowid), 0) FROM answers", [])?.unwrap_or(0);
        points.push(SweepPoint { seq: self.head.tip.seq, clock: self.head.clock, rowid });
        self.rows.run("REPLACE INTO settings VALUES (?, ?)", (name, to_json(&points)?))
    }

    fn backfill_name(&self) -> String {
        format!("backfill/{}", self.tenant)
    }

    /// The counters that are written ahead of an activation, unless the policy has changed since.
    pub(super) fn backfill(&self) -> Result<Option<Marker>> {
        let marker: Option<Marker> =
            self.rows.json("SELECT value FROM settings WHERE name = ?", [self.backfill_name()])?;
        Ok(marker.filter(|marker| marker.policy == self.head.policy))
    }

    pub(super) fn put_backfill(&self, marker: &Marker) -> Result<()> {
        self.rows.run("REPLACE INTO settings VALUES (?, ?)", (self.backfill_name(), to_json(marker)?))
    }

    pub(super) fn drop_backfill(&self) -> Result<()> {
        if !self.keeps_backfill {
            for tracker in self.backfill()?.into_iter().flat_map(|marker| marker.trackers) {
                self.drop_counters(tracker)?;
            }
        }
        self.rows.run("DELETE FROM settings WHERE name = ?", [self.backfill_name()])
    }

    fn drop_counters(&self, tracker: Key) -> Result<()> {
        self.rows.run("DELETE FROM counters WHERE tenant = ? AND tracker = ?", (self.tenant.as_str(), tracker.0))
    }

    /// The trackers that have counters, found with one look-up each.
    fn trackers(&self) -> Result<Vec<Key>> {
        let sql = "SELECT tracker FROM counters WHERE tenant = ? AND tracker > ? ORDER BY tracker LIMIT 1";
        let mut found: Vec<Key> = Vec::new();
        loop {
            let after = found.last().map_or(&[][..], |last| &last.0);
            match self.rows.one(sql, (self.tenant.as_str(), after))? {
                Some(tracker) => found.push(Key(tracker)),
                None => return Ok(found),
            }
        }
    }

    /// A row holds the key's running total before and after its millisecond, so any window is two look-ups.
    pub(super) fn add_to(&self, tracker: Key, key: Key, at: Time, sum: Sum) -> Result<()> {
        let before = self.last_total(tracker, key)?;
        let sql = "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET after = excluded.after";
        self.rows.run(
            sql,
            params![self.tenant.as_str(), tracker.0, key.0, at.0, before.to_bytes(), (before + sum).to_bytes()],
        )
    }

    fn last_total(&self, tracker: Key, key: Key) -> Result<Sum> {
        let sql = "SELECT after FROM counters WHERE tenant = ? AND tracker = ? AND key = ? ORDER BY at DESC LIMIT 1";
        Ok(self
            .rows
            .one(sql, (self.tenant.as_str(), tracker.0, key.0))?
            .map_or_else(Sum::default, |bytes| Sum::from_bytes(&bytes)))
    }
}

// The tenant's clock never goes back, so no row is later than the `at` that is asked about.
impl CounterStore for SqliteTenantStore<'_> {
    fn sum(&mut self, tracker: &Tracker, key: Key, at: Time) -> Result<Sum> {
        let sql =
            "SELECT before FROM counters WHERE tenant = ? AND tracker = ? AND key = ? AND at > ? ORDER BY at LIMIT 1";
        match self.rows.one(sql, (self.tenant.as_str(), tracker.id.0, key.0, at.minus(tracker.window.0).0))? {
            Some(before) => Ok(self.last_total(tracker.id, key)? - Sum::from_bytes(&before)),
            None => Ok(Sum::default()),
        }
    }

    fn add(&mut self, tracker: &Tracker, key: Key, at: Time, sum: Sum) -> Result<()> {
        self.windows.insert(tracker.id, tracker.window.0);
        self.add_to(tracker.id, key, at, sum)
    }
}

impl TenantStore for SqliteTenantStore<'_> {
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }

    fn recall(&mut self, id: Key) -> Result<Option<IdempotencyRecord>> {
        self.rows.json("SELECT answer FROM answers WHERE tenant = ? AND id = ?", (self.tenant.as_str(), id.0))
    }

    fn remember(&mut self, id: Key, answer: IdempotencyRecord) -> Result<()> {
        self.rows.run(
            "REPLACE INTO answers VALUES (?, ?, ?, ?)",
            (self.tenant.as_str(), answer.decision.seq, id.0, to_json(&answer)?),
        )
    }

    fn hold(&mut self, id: &str) -> Result<Option<Hold>> {
        self.rows.json("SELECT hold FROM holds WHERE tenant = ? AND id = ?", [self.tenant.as_str(), id])
    }

    fn put_hold(&mut self, hold: Hold) -> Result<()> {
        match hold.closed {
            Some(_) => self.rows.run("DELETE FROM holds WHERE tenant = ? AND id = ?", [self.tenant.as_str(), &hold.id]),
            None => self.rows.run(
                "REPLACE INTO holds VALUES (?, ?, ?, ?)",
                (self.tenant.as_str(), &hold.id, hold.expires_at.0, to_json(&hold)?),
            ),
        }
    }

    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()> {
        self.drop_backfill()?;
        self.keeps_backfill = false;
        for tracker in self.trackers()?.into_iter().filter(|tracker| !keep.contains(tracker)) {
            self.drop_counters(tracker)?;
        }
        backfilled.entries().try_for_each(|(tracker, key, at, sum)| self.add_to(tracker, key, at, sum))
    }

    fn adopt_backfill(&mut self, trackers: &[Key]) -> Result<Option<Seq>> {
        let marker = self.backfill()?.filter(|marker| marker.trackers == trackers);
        let counted_through = marker.and_then(|marker| marker.counted_through);
        self.keeps_backfill = counted_through.is_some();
        Ok(counted_through)
    }
}
