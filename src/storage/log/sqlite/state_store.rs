//! The chainer's state within one transaction. The state is kept as keyed rows, so that no command has to load it all.

use super::{error::SqlContext, rows::Rows, tenant_store::SqliteTenantStore};
use crate::domain::{
    Result, Tenant,
    event::{Event, Kind, Row},
};
use crate::encoding::event_json;
use crate::storage::log::{StateStore, TENANTS_MAX, TenantStore};
use rusqlite::{Connection, TransactionBehavior, params};
use std::collections::BTreeMap;

pub(super) struct SqliteStateStore<'a> {
    pub rows: Rows<'a>,
    /// The tenants that this transaction has touched.
    tenant_stores: BTreeMap<Tenant, SqliteTenantStore<'a>>,
    /// The result of `default_policy`, once it has been read.
    cached_default_policy: Option<Option<String>>,
    /// How many tenants there are, once a new one has asked for room.
    tenant_count: Option<i64>,
}

/// Runs `work` in a write transaction, and commits if it succeeds.
pub(super) fn transact<T>(
    connection: &mut Connection,
    work: impl FnOnce(&mut SqliteStateStore) -> Result<T>,
) -> Result<T> {
    // The write lock is taken at the start. A read that turned into a write could fail without waiting for the lock.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).or_sql_error()?;
    let mut state_store = SqliteStateStore::new(&transaction);
    let result = work(&mut state_store)?;
    state_store.save_heads()?;
    transaction.commit().or_sql_error()?;
    Ok(result)
}

impl<'a> SqliteStateStore<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            rows: Rows::new(connection),
            tenant_stores: BTreeMap::new(),
            cached_default_policy: None,
            tenant_count: None,
        }
    }

    pub fn open_tenant_store(&mut self, tenant: &Tenant) -> Result<&mut SqliteTenantStore<'a>> {
        if !self.tenant_stores.contains_key(tenant) {
            let tenant_store = SqliteTenantStore::load(self.rows, tenant)?;
            self.tenant_stores.insert(tenant.clone(), tenant_store);
        }
        Ok(self.tenant_stores.get_mut(tenant).expect("it was just put there"))
    }

    fn save_heads(self) -> Result<()> {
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
        let line = event_json::line(&event);
        let values = params![event.tenant.as_str(), event.seq, event.kind, line];
        self.rows.execute("INSERT INTO events VALUES (?, ?, ?, ?)", values)
    }
}
