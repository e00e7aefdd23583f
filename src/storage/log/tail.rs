//! The tail: the events that are in the log but may not be in the archive yet.

use crate::domain::{
    Result, Tenant,
    event::{Event, Kind, Row, Seq, SeqRanges},
    view::Details,
};
use crate::encoding::chain::Tip;
use crate::storage::trail::Flow;
use std::collections::BTreeMap;

/// A fixed view of the unarchived end of each chain.
#[derive(Default)]
pub struct Tail {
    /// How far each chain is known to reach.
    pub tips: BTreeMap<Tenant, Tip>,
    /// The events that the tail's erasures cover. Those erasures may not have been carried out yet, whereas an erasure
    /// that is in the archive always has been.
    pub erased: BTreeMap<Tenant, SeqRanges>,
    /// The policy documents that the tail's events activate, by hash.
    pub documents: BTreeMap<String, String>,
    /// The YAML of those policies, by hash, where the activation includes it.
    pub sources: BTreeMap<String, String>,
    pub(super) source: Option<Box<dyn TailSource>>,
}

/// The back end's part of a tail.
pub(super) trait TailSource: Send + Sync {
    /// Gives the tenant's events in the log's order, until `each` returns false. Those before `first` may be left out.
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()>;

    /// Lets the log forget what the archive now holds, which is each chain up to its entry in `tips`. If the tail
    /// `has_erasures`, stale copies of the forgotten events must go too, where the back end can remove them.
    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, has_erasures: bool) -> Result<()>;
}

impl Tail {
    /// Gives the tenant's events in the log's order, until `each` returns false. Those before `first` may be left out.
    pub fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        source.read(tenant, first, each)
    }

    /// Lets the log forget each chain up to its entry in `tips`. Call it only once the archive holds those events.
    pub fn trim(self, tips: &BTreeMap<Tenant, Tip>) -> Result<()> {
        let Some(source) = self.source else { return Ok(()) };
        let has_erasures = !self.erased.is_empty();
        source.trim(tips, has_erasures)
    }

    /// Indexes an erasure or an activation, since readers must know of those before they read any event.
    pub(super) fn index(&mut self, event: &Event) {
        match Row::kind(event) {
            Some(Kind::Erased) => self.index_erasure(event),
            Some(Kind::PolicyActivated) => self.index_activation(event),
            _ => {}
        }
    }

    fn index_erasure(&mut self, event: &Event) {
        let erased = self.erased.entry(event.tenant.clone()).or_default();
        erased.join(&SeqRanges::erased_by(event));
    }

    fn index_activation(&mut self, event: &Event) {
        let Some(hash) = &event.policy_hash else { return };
        if let Some(document) = event.policy_document() {
            self.documents.insert(hash.clone(), document.into_owned());
        }
        if let Some(source) = event.policy_source() {
            self.sources.insert(hash.clone(), source.into_owned());
        }
    }
}
