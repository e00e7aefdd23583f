//! Writes to the config topic what a chainer's events have changed, so that other processes need not read the trail.

use super::{Address, broker::Producer, config::CONFIG_PARTITION, topic::Topic};
use crate::domain::{
    Context, Result, Tenant,
    event::{Event, Kind, LaterKind, Row},
    policy::baseline,
    view::Details,
};
use crate::encoding::avro::{Record, Setting};
use crate::storage::log::{StateStore, memory::MemoryStateStore};
use std::collections::{BTreeMap, BTreeSet};

/// What the next commit must publish.
#[derive(Default)]
pub(super) struct Unpublished {
    /// The chains whose policy or stops have changed. For `_default`, the baseline may have changed too.
    pub chains: BTreeSet<Tenant>,
    /// The entries of tokens, by id. A token that was revoked has an empty one.
    tokens: BTreeMap<String, String>,
}

impl Unpublished {
    pub fn add(&mut self, event: &Event) {
        let later_kind = LaterKind::of(event);
        let changes_chain = Row::kind(event) == Some(Kind::PolicyActivated)
            || event.tenant.is_defaults()
            || later_kind.is_some_and(LaterKind::is_about_stop);
        if changes_chain {
            self.chains.insert(event.tenant.clone());
        }
        if later_kind.is_some_and(LaterKind::is_about_token)
            && let Some(id) = event.token_id()
        {
            self.tokens.insert(id.into_owned(), event.token_entry().unwrap_or_default().to_owned());
        }
    }

    /// Sends the records, within the caller's transaction.
    pub fn send(&self, writer: &dyn Producer, address: &Address, state_store: &mut MemoryStateStore) -> Result<()> {
        let topic = address.topic(Topic::Config);
        let send = |key: String, value: Option<String>| {
            let record = value.map(|value| Setting { value }.encode()).transpose()?;
            writer.send(&topic, Some(CONFIG_PARTITION), &key, record.as_deref(), &[])
        };
        for tenant in &self.chains {
            send(format!("policy/{tenant}"), own_policy_document(state_store, tenant)?)?;
            send(format!("stops/{tenant}"), stops_json(state_store, tenant)?)?;
            if tenant.is_defaults()
                && let Some(hash) = &state_store.controls()?.baseline
            {
                send(format!("baseline/{tenant}"), state_store.document(hash)?)?;
            }
        }
        for (id, entry) in &self.tokens {
            send(format!("token/{id}"), Some(entry.clone()))?;
        }
        Ok(())
    }
}

/// Gives `None` if the tenant follows the default policy.
fn own_policy_document(state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<Option<String>> {
    let head = state_store.tenant_store(tenant)?.head();
    if !head.own_policy {
        return Ok(None);
    }
    let Some(name) = head.policy.clone() else { return Ok(None) };
    let (own_hash, _) = baseline::split_name(&name);
    state_store.document(own_hash)
}

fn stops_json(state_store: &mut MemoryStateStore, tenant: &Tenant) -> Result<Option<String>> {
    let stops = state_store.tenant_store(tenant)?.stops()?;
    if stops.is_empty() {
        return Ok(None);
    }
    serde_json::to_string(stops).map(Some).or_failed("cannot write the stops")
}
