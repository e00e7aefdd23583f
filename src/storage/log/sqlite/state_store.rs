//! The chainer's state within one transaction. The state is kept as keyed rows, so that no command has to load it all.

use super::{
    connection,
    error::SqlContext,
    events::{self, OpenPack},
    rows::{Rows, to_json},
    tenant_store::SqliteTenantStore,
};
use crate::domain::{
    Result, Tenant,
    approval::HoldChange,
    digest::Key,
    event::{Event, Kind, Row},
};

use crate::storage::{
    log::{Controls, StateStore, TENANTS_MAX, TenantStore},
    metrics, slow,
};
use rusqlite::{Connection, TransactionBehavior};
use std::{collections::BTreeMap, mem, sync::Arc};

const CONTROLS_SETTING: &str = "controls";

pub(super) struct SqliteStateStore<'a> {
    pub rows: Rows<'a>,
    /// The tenants that this transaction has touched.
    tenant_stores: BTreeMap<Tenant, SqliteTenantStore<'a>>,
    /// The result of `default_policy`, once it has been read.
    cached_default_policy: Option<Option<String>>,
    cached_controls: Option<Arc<Controls>>,
    hold_changes: Vec<HoldChange>,
    /// How many tenants there are, once a new one has asked for room.
    tenant_count: Option<i64>,
    /// Set if decisions are packed. Nothing in the transaction may then look one up.
    pub packs: Option<BTreeMap<Tenant, OpenPack>>,
}

/// Runs `work` in a write transaction, and commits if it succeeds.
pub(super) fn transact<T>(
    connection: &mut Connection,
    work: impl FnOnce(&mut SqliteStateStore) -> Result<T>,
) -> Result<T> {
    let mut steps = slow::Steps::new("a transaction");
    // The write lock is taken at the start. A read that turned into a write could fail without waiting for the lock.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).or_sql_error()?;
    steps.end("lock");
    let mut state_store = SqliteStateStore::new(&transaction);
    let result = work(&mut state_store)?;
    let hold_changes = mem::take(&mut state_store.hold_changes);
    steps.end("work");
    state_store.save_heads()?;
    steps.end("sweeps");
    transaction.commit().or_sql_error()?;
    steps.end("commit");
    hold_changes.iter().for_each(metrics::hold_changed);
    Ok(result)
}

impl<'a> SqliteStateStore<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            rows: Rows::new(connection),
            tenant_stores: BTreeMap::new(),
            cached_default_policy: None,
            cached_controls: None,
            hold_changes: Vec::new(),
            tenant_count: None,
            packs: None,
        }
    }

    pub fn open_tenant_store(&mut self, tenant: &Tenant) -> Result<&mut SqliteTenantStore<'a>> {
        if !self.tenant_stores.contains_key(tenant) {
            let tenant_store = SqliteTenantStore::load(self.rows, tenant)?;
            self.tenant_stores.insert(tenant.clone(), tenant_store);
        }
        Ok(self.tenant_stores.get_mut(tenant).expect("it was just put there"))
    }

    fn save_heads(mut self) -> Result<()> {
        for (tenant, pack) in self.packs.iter_mut().flatten() {
            pack.write(self.rows, tenant)?;
        }
        for tenant_store in self.tenant_stores.values() {
            tenant_store.save_head()?;
        }
        Ok(())
    }
}

impl StateStore for SqliteStateStore<'_> {
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore> {
        Ok(self.open_tenant_store(tenant)?)
    }

    fn owns(&self, _: &Tenant) -> bool {
        true
    }

    fn has_room_for_tenant(&mut self) -> Result<bool> {
        if self.tenant_count.is_none() {
            self.tenant_count = self.rows.value("SELECT count(*) FROM heads", [])?;
        }
        // Heads are saved at the end of the transaction, so each tenant that asks is counted here.
        let count = self.tenant_count.get_or_insert(0);
        *count += 1;
        Ok(*count <= TENANTS_MAX as i64)
    }

    fn default_policy(&mut self) -> Result<Option<String>> {
        if self.cached_default_policy.is_none() {
            let hash = self.rows.value("SELECT value FROM settings WHERE name = 'default_policy'", [])?;
            self.cached_default_policy = Some(hash);
        }
        Ok(self.cached_default_policy.clone().flatten())
    }

    fn set_default_policy(&mut self, hash: &str) -> Result<()> {
        self.cached_default_policy = None;
        self.rows.execute("REPLACE INTO settings VALUES ('default_policy', ?)", [hash])
    }

    fn controls(&mut self) -> Result<Arc<Controls>> {
        if let Some(controls) = &self.cached_controls {
            return Ok(controls.clone());
        }
        let controls = Arc::new(self.rows.json_setting(CONTROLS_SETTING)?.unwrap_or_default());
        Ok(self.cached_controls.insert(controls).clone())
    }

    fn set_controls(&mut self, controls: Controls) -> Result<()> {
        connection::shut_out_first_release(self.rows)?;
        self.cached_controls = None;
        self.rows.put_setting(CONTROLS_SETTING, &to_json(&controls)?)
    }

    fn report_hold(&mut self, change: HoldChange) {
        self.hold_changes.push(change);
    }

    /// It finds a decision by its request id, for as long as the event is not archived.
    fn recent_decision(&mut self, tenant: &Tenant, name: &str) -> Result<Option<Event>> {
        // An event's own id outranks a request id that was chosen to look like one.
        if name.starts_with("evt_") {
            return Ok(None);
        }
        let Some(answer) = self.tenant_store(tenant)?.recall(Key::of(name))? else { return Ok(None) };
        events::find(self.rows, tenant, answer.decision.seq)
    }

    fn document(&mut self, hash: &str) -> Result<Option<String>> {
        self.rows.value("SELECT document FROM documents WHERE hash = ?", [hash])
    }

    fn put_document(&mut self, hash: &str, document: &str) -> Result<()> {
        self.rows.execute("INSERT OR IGNORE INTO documents VALUES (?, ?)", [hash, document])
    }

    fn append(&mut self, event: Event) -> Result<()> {
        // A backfill that began now would not see the erased inputs, so one that has seen them must not go on.
        if Row::kind(&event) == Some(Kind::Erased) {
            self.open_tenant_store(&event.tenant)?.drop_backfill()?;
        }
        if let Some(packs) = &mut self.packs {
            let pack = packs.entry(event.tenant.clone()).or_default();
            if Row::kind(&event) == Some(Kind::Decided) {
                return pack.add(self.rows, &event);
            }
            // Other events are found by their kind, so each has a row of its own.
            pack.write(self.rows, &event.tenant)?;
        }
        events::insert(self.rows, &event)
    }
}
