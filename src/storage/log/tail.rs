//! The tail: the events that are in the log but may not be in the archive yet.

use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Kind, LaterKind, Row, Seq, SeqRanges},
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

    /// As `Tail::find`.
    fn find(&self, _tenant: &Tenant, _first: Seq, _column: Column, _value: &str) -> Option<Vec<Seq>> {
        None
    }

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

    /// The tenant's events from `first` on that may have this value. It gives `None` unless it can tell without reading
    /// them, and knows that none of them is missing.
    pub(crate) fn find(&self, tenant: &Tenant, first: Seq, column: Column, value: &str) -> Option<Vec<Seq>> {
        self.source.as_ref()?.find(tenant, first, column, value)
    }

    /// The `seq` of the tenant's first event here. Every later one that was recorded in time is here too.
    pub(crate) fn first_seq(&self, tenant: &Tenant) -> Option<Seq> {
        let mut first = None;
        // An unreadable event counts as none. The scan that reaches it fails, and can say where it is.
        let _ = self.read(tenant, 1, &mut |event| {
            first = Some(event.seq);
            Ok(false)
        });
        first
    }

    /// This tail, with one more chain from another. The result cannot be trimmed.
    pub(crate) fn with_chain(mut self, tenant: Tenant, mut other: Tail) -> Self {
        if let Some(tip) = other.tips.remove(&tenant) {
            self.tips.insert(tenant.clone(), tip);
        }
        if let Some(erased) = other.erased.remove(&tenant) {
            self.erased.insert(tenant.clone(), erased);
        }
        self.documents.append(&mut other.documents);
        self.sources.append(&mut other.sources);
        let rest = Tail { source: self.source.take(), ..Tail::default() };
        self.source = Some(Box::new(WithChain { rest, tenant, chain: other }));
        self
    }

    /// Lets the log forget each chain up to its entry in `tips`. Call it only once the archive holds those events.
    pub fn trim(self, tips: &BTreeMap<Tenant, Tip>) -> Result<()> {
        let Some(source) = self.source else { return Ok(()) };
        let has_erasures = !self.erased.is_empty();
        source.trim(tips, has_erasures)
    }

    /// Indexes an erasure or an activation, since readers must know of those before they read any event.
    pub(super) fn index(&mut self, event: &Event) {
        self.index_baseline(event);
        match Row::kind(event) {
            Some(Kind::Erased) => self.index_erasure(event),
            Some(Kind::PolicyActivated) => self.index_activation(event),
            _ => {}
        }
    }

    fn index_baseline(&mut self, event: &Event) {
        let is_change_of_baseline = LaterKind::of(event) == Some(LaterKind::BaselineActivated);
        if !is_change_of_baseline && Row::kind(event) != Some(Kind::PolicyActivated) {
            return;
        }
        let Some(hash) = event.baseline_hash() else { return };
        if let Some(document) = event.baseline_document() {
            self.documents.insert(hash.to_string(), document.into_owned());
        }
        if is_change_of_baseline && let Some(source) = event.policy_source() {
            self.sources.insert(hash.into_owned(), source.into_owned());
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

/// Reads one chain from one tail, and the rest from another.
struct WithChain {
    rest: Tail,
    tenant: Tenant,
    chain: Tail,
}

impl TailSource for WithChain {
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let tail = if *tenant == self.tenant { &self.chain } else { &self.rest };
        tail.read(tenant, first, each)
    }

    fn trim(self: Box<Self>, _: &BTreeMap<Tenant, Tip>, _: bool) -> Result<()> {
        Err(Error::failed("a tail that was joined from two cannot be trimmed"))
    }
}
