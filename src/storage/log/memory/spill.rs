//! Hands over, and takes back, the answers that a snapshot leaves out.
//!
//! A snapshot holds the answers of each tenant's last `RETRY_HORIZON` events. A busy tenant has older answers that are
//! still within the horizon by time. Those never change, so each is stored once, however many snapshots follow.

use super::{
    packed_answer::{ENTRY_BYTES, read_entries, write_entry},
    store::MemoryStateStore,
    tenant_store::MemoryTenantStore,
};
use crate::domain::{Tenant, event::Seq};
use crate::storage::log::RETRY_HORIZON;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A run of one tenant's older answers. It is stored with postcard, so the order of the fields must not change.
#[derive(Serialize, Deserialize)]
pub(crate) struct OlderIds {
    pub tenant: Tenant,
    /// The event of the last answer in the run.
    pub last: Seq,
    #[serde(with = "serde_bytes")]
    entries: Vec<u8>,
}

impl OlderIds {
    /// The templates that these answers refer to, which must stay for as long as the piece may be read again.
    pub(crate) fn template_indexes(&self) -> BTreeSet<u32> {
        read_entries(&self.entries).map(|(_, answer)| answer.template_index()).collect()
    }
}

impl MemoryStateStore {
    /// Frees the templates that no answer needs. `stored` gives those that a tenant's stored pieces refer to.
    pub(crate) fn sweep_templates(&mut self, stored: impl Fn(&Tenant) -> BTreeSet<u32>) {
        for (tenant, tenant_store) in &mut self.tenant_stores {
            if tenant_store.is_template_sweep_due() {
                tenant_store.sweep_templates(stored(tenant));
            }
        }
    }

    /// Gives the tenants' answers that have become too old for a snapshot since their last one, in pieces of a given size.
    pub(crate) fn spill_ids(&mut self, tenants: &BTreeSet<Tenant>, piece_bytes: usize) -> Vec<OlderIds> {
        let entries_per_piece = piece_bytes / ENTRY_BYTES;
        let mut pieces = Vec::new();
        for tenant in tenants {
            let Some(tenant_store) = self.tenant_stores.get_mut(tenant) else { continue };
            let last = tenant_store.head.tip.seq - RETRY_HORIZON;
            pieces.extend(unspilled_pieces(tenant, tenant_store, last, entries_per_piece));
            tenant_store.spilled_through = last;
        }
        pieces
    }

    /// Takes back a piece from `spill_ids` after `restore`. The newest piece must come first.
    pub(crate) fn restore_ids(&mut self, piece: &OlderIds) {
        let Some(tenant_store) = self.tenant_stores.get_mut(&piece.tenant) else { return };
        tenant_store.spilled_through = tenant_store.spilled_through.max(piece.last);
        for (id, answer) in read_entries(&piece.entries).rev() {
            tenant_store.answers.push_oldest(id, answer);
        }
    }

    /// Whether any id of the tenant's events up to `last` is still remembered.
    pub(crate) fn remembers_ids_through(&self, tenant: &Tenant, last: Seq) -> bool {
        let Some(tenant_store) = self.tenant_stores.get(tenant) else { return false };
        tenant_store.answers.oldest_seq().is_some_and(|oldest| oldest <= last)
    }

    pub(crate) fn forget_ids_through(&mut self, tenant: &Tenant, last: Seq) {
        if let Some(tenant_store) = self.tenant_stores.get_mut(tenant) {
            tenant_store.answers.forget_through(last);
        }
    }
}

/// Packs the tenant's answers up to the event `last` that no earlier piece holds.
fn unspilled_pieces(
    tenant: &Tenant,
    tenant_store: &MemoryTenantStore,
    last: Seq,
    entries_per_piece: usize,
) -> Vec<OlderIds> {
    let mut pieces = Vec::new();
    let mut answers = tenant_store.answers.between(tenant_store.spilled_through, last).peekable();
    while answers.peek().is_some() {
        let mut piece = OlderIds { tenant: tenant.clone(), last: 0, entries: Vec::new() };
        for (id, answer) in answers.by_ref().take(entries_per_piece) {
            piece.last = answer.seq();
            write_entry(id, answer, &mut piece.entries);
        }
        pieces.push(piece);
    }
    pieces
}
