//! The log: where submissions become events. SQLite and Kafka stand behind one interface.

mod address;
mod event_log;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod memory;
pub mod sqlite;
mod state_store;

pub use crate::compat::types::storage_log::*;
pub use address::Address;
pub(crate) use event_log::{EventLog, LogLimits, POLL_EVENTS_MAX, Subscription};
pub use state_store::{HOLD_GRACE, Head, IdempotencyRecord, RETRY_HORIZON, StateStore, TenantStore};
pub(crate) use state_store::{RETRY_MILLIS, is_past_retry_horizon};

use super::{archive::Archive, trail::Flow};
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    event::{Event, Kind, Row, Seq, SeqRanges},
    message::{Answer, Submission},
    view::Details,
};
use crate::encoding::chain::Tip;
use std::collections::{BTreeMap, VecDeque};

/// The chainer, for a log that runs it in the caller's process. Each call is one transaction: it answers submissions
/// from the front of the queue, and is called again while some are left.
pub type Sequencer<'a> = dyn Fn(&mut dyn StateStore, &mut VecDeque<Submission>) -> Result<Vec<Answer>> + 'a;

/// What SQLite and Kafka each provide. Jobs use `EventLog`, which joins this to a chainer and an archive.
pub trait Log: Send + Sync {
    /// Hands submissions to the chainer in order, and gives their answers once their events are durable. After an
    /// error, any of them may or may not have been recorded.
    fn submit(&self, batch: Vec<Submission>, sequencer: &Sequencer) -> Result<Vec<Answer>>;

    /// The document that the tenant's next proposal is likely to be decided under. The chainer has the last word.
    fn policy(&self, tenant: &Tenant) -> Result<std::sync::Arc<str>>;

    /// Makes `policy` see every change that has been answered so far.
    fn refresh(&self) -> Result<()>;

    fn request_key(&self) -> Result<RequestKey>;

    /// What is recorded but may not be archived yet. With `only`, other tenants may be left out.
    fn tail(&self, archive: &Archive, only: Option<&Tenant>) -> Result<Tail>;
}

/// A fixed view of the unarchived end of each chain.
#[derive(Default)]
pub struct Tail {
    /// How far each chain is known to reach.
    pub tips: BTreeMap<Tenant, Tip>,
    /// Erasures that are recorded, and perhaps not carried out. One that is archived has been.
    pub erased: BTreeMap<Tenant, SeqRanges>,
    /// The policies that it activates, by hash.
    pub documents: BTreeMap<String, String>,
    /// Their YAML, where the activation has it.
    pub sources: BTreeMap<String, String>,
    source: Option<Box<dyn TailSource>>,
}

trait TailSource: Send + Sync {
    /// The tenant's events in the log's order, until `each` gives false. Those before `first` may be left out.
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()>;

    /// Lets the log forget what the archive now holds. `tips` is how far that reaches.
    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, scrub: bool) -> Result<()>;
}

impl Tail {
    pub fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        self.source.as_ref().map_or(Ok(()), |source| source.read(tenant, first, each))
    }

    /// To be called once the chains in `tips` are archived up to there.
    pub fn trim(self, tips: &BTreeMap<Tenant, Tip>) -> Result<()> {
        self.source.map_or(Ok(()), |source| source.trim(tips, !self.erased.is_empty()))
    }

    /// Takes note of what readers must know before they start.
    fn note(&mut self, event: &Event) {
        match Row::kind(event) {
            Some(Kind::Erased) => {
                self.erased.entry(event.tenant.clone()).or_default().join(&SeqRanges::erased_by(event))
            }
            Some(Kind::PolicyActivated) => {
                let Some(hash) = &event.policy_hash else { return };
                self.documents.extend(event.policy_document().map(|document| (hash.clone(), document.into_owned())));
                self.sources.extend(event.policy_source().map(|source| (hash.clone(), source.into_owned())));
            }
            _ => {}
        }
    }
}
