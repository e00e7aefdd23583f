//! The state that the chainer works on, inside one transaction.

use crate::domain::{
    Error, Result, Tenant,
    approval::{Ballot, Grant, Hold, HoldChange},
    clock::SKEW_MAX,
    decision::{CounterStore, MemoryCounterStore},
    digest::{Digest, Key},
    event::{Event, Seq},
    message::Decision,
    policy::Policy,
    stop::Stop,
    time::{DAY, Time},
};
use crate::encoding::chain::Tip;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A request's id is remembered for at least this many of its tenant's events.
pub const RETRY_HORIZON: Seq = 100_000;

/// A request's id is also remembered for ten minutes, however many events come. The margin allows for two writers
/// whose clocks are each off by the greatest skew.
pub(crate) const RETRY_MILLIS: i64 = 10 * 60_000 + 2 * SKEW_MAX;

/// Whether the id of the event with this `seq` and time may be forgotten.
pub(crate) fn is_past_retry_horizon(seq: Seq, at: Time, head: &Head) -> bool {
    seq <= head.tip.seq - RETRY_HORIZON && at < head.clock.minus(RETRY_MILLIS)
}

/// The most tenants of one data folder, or of one partition on Kafka.
pub(crate) const TENANTS_MAX: usize = 100_000;

/// An expired hold is kept this long, for its expiry notice.
pub const HOLD_GRACE: i64 = DAY;

/// The end of a tenant's chain, and what is in force there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub tip: Tip,
    /// The tenant's clock: the `at` of the last event that advanced it.
    pub clock: Time,
    /// The hash of the policy version in force.
    pub policy: Option<String>,
    /// False while the tenant follows the default policy.
    pub own_policy: bool,
    /// The tenant's standing grants.
    pub grants: Vec<Grant>,
}

/// The first answer to a request, for its retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyRecord {
    pub request_hash: Digest,
    pub decision: Decision,
}

/// What binds every tenant. On Kafka, each partition has a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    /// The hash of the baseline.
    pub baseline: Option<String>,
    /// The stops that cover all tenants.
    pub stops: Vec<Stop>,
}

/// The state of every tenant that one chainer serves.
pub trait StateStore {
    /// The method behind `tenant_store`, which callers should use. It keeps this name because released
    /// implementations of the trait have it.
    fn book(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore>;

    /// One tenant's state, which is empty for a new tenant.
    fn tenant_store(&mut self, tenant: &Tenant) -> Result<&mut dyn TenantStore> {
        self.book(tenant)
    }

    /// Whether this store holds the tenant's chain. On Kafka, each store holds the tenants of one partition.
    fn owns(&self, tenant: &Tenant) -> bool;

    /// Whether a tenant that has no event yet may begin a chain.
    fn has_room_for_tenant(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Whether the tenant's state may grow by a decision at the time `at`, once what has expired under `policy` is
    /// dropped. A store that keeps its state on a disk always has room.
    fn make_room(&mut self, _tenant: &Tenant, _policy: &Policy, _at: Time) -> bool {
        true
    }

    /// The hash of the default policy.
    fn default_policy(&mut self) -> Result<Option<String>>;

    fn set_default_policy(&mut self, hash: &str) -> Result<()>;

    fn controls(&mut self) -> Result<Arc<Controls>> {
        Ok(Arc::default())
    }

    fn set_controls(&mut self, _controls: Controls) -> Result<()> {
        Err(unsupported("a baseline or a stop"))
    }

    /// Takes note of a change in a hold's status, for the notices and metrics that follow the commit.
    fn report_hold(&mut self, _change: HoldChange) {}

    /// The decision with this event id or request id, if the store can find it at once.
    fn recent_decision(&mut self, _tenant: &Tenant, _name: &str) -> Result<Option<Event>> {
        Ok(None)
    }

    /// The policy document with this hash.
    fn document(&mut self, hash: &str) -> Result<Option<String>>;

    fn put_document(&mut self, hash: &str, document: &str) -> Result<()>;

    /// Queues an event to be written with the transaction.
    fn append(&mut self, event: Event) -> Result<()>;
}

/// One tenant's state. A store may at any time forget ids past the retry horizon and holds past `HOLD_GRACE`.
pub trait TenantStore: CounterStore {
    fn head(&mut self) -> &mut Head;

    /// The first answer to the request with this id, if it is still remembered.
    fn recall(&mut self, id: Key) -> Result<Option<IdempotencyRecord>>;

    fn remember(&mut self, id: Key, answer: IdempotencyRecord) -> Result<()>;

    /// Whether one more id can be remembered without forgetting one that is within the horizon.
    fn has_room_for_id(&mut self) -> bool {
        true
    }

    fn hold(&mut self, id: &str) -> Result<Option<Hold>>;

    /// Stores a hold, or drops it if it is closed.
    fn put_hold(&mut self, hold: Hold) -> Result<()>;

    /// As `hold`, with all that is needed to count its votes.
    fn ballot(&mut self, id: &str) -> Result<Option<Ballot>> {
        Ok(self.hold(id)?.map(Ballot::from))
    }

    /// As `put_hold`.
    fn put_ballot(&mut self, ballot: Ballot) -> Result<()> {
        if ballot.parts().len() > 1 {
            return Err(unsupported("a hold by two policies"));
        }
        self.put_hold(ballot.hold)
    }

    /// The stops that this chain has started and not ended.
    fn stops(&mut self) -> Result<&[Stop]> {
        Ok(&[])
    }

    fn set_stops(&mut self, _stops: Vec<Stop>) -> Result<()> {
        Err(unsupported("a stop"))
    }

    /// Drops the counters of all trackers but those in `keep`, and adds the backfilled counters.
    fn retrack(&mut self, keep: &[Key], backfilled: &MemoryCounterStore) -> Result<()>;

    /// The last event that is counted already, if exactly these trackers' counters were written ahead of their
    /// activation. The next `retrack` then adds to them.
    fn adopt_backfill(&mut self, _trackers: &[Key]) -> Result<Option<Seq>> {
        Ok(None)
    }
}

/// The error of a store that was written against release 0.1, and so lacks the later methods.
fn unsupported(what: &str) -> Error {
    Error::failed(format!("this state store cannot keep {what}"))
}
