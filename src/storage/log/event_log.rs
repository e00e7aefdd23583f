//! The log as jobs see it, whether SQLite or Kafka is behind it.

use super::tail::Tail;
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    event::Event,
    message::{Answer, Submission},
    stop::Stop,
};
use crate::storage::{metrics::Readings, progress::Progress};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// The entry of each token as JSON, by the token's id. A token that was revoked has none.
pub(crate) type SharedTokens = BTreeMap<String, Option<String>>;

pub(crate) trait EventLog: Send + Sync {
    /// Makes sure that there is a chainer to hand work to. Until then nothing is opened for writing.
    fn prepare(&self) -> Result<()>;

    /// Hands submissions to the chainer in order, and gives their answers once their events are durable. After an
    /// error, any of them may or may not have been recorded.
    fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>>;

    /// Like `submit`, but may answer `retry` where one tenant's backfill would hold up the rest of the batch.
    fn submit_without_waiting(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.submit(batch)
    }

    /// Like `submit`, for one change of policy. Where the caller's process counts the new limits, it tells `progress`.
    fn change_policy(&self, change: Submission, _progress: &dyn Progress) -> Result<Answer> {
        Ok(self.submit(vec![change])?.remove(0))
    }

    /// The policy document that the tenant's next proposal is likely to be decided under. It may be out of date, since
    /// only the chainer knows for certain which policy is in force.
    fn active_policy(&self, tenant: &Tenant) -> Result<Arc<str>>;

    /// The document of the baseline, if there is one. It may be out of date in the same way.
    fn active_baseline(&self) -> Result<Option<Arc<str>>>;

    /// The stops that were started in one chain, or in any, and not ended. It needs no archive.
    fn stops(&self, only: Option<&Tenant>) -> Result<Vec<Stop>>;

    /// Whether the log tells all servers of the tokens. One whose servers have the same data folder need not.
    fn shares_tokens(&self) -> bool {
        false
    }

    /// What the log tells of the tokens, as far as this process has read.
    fn shared_tokens(&self) -> Result<Arc<SharedTokens>> {
        Ok(Arc::default())
    }

    /// Makes `active_policy` see every change that has been answered so far.
    fn refresh_policies(&self) -> Result<()>;

    fn request_key(&self) -> Result<RequestKey>;

    /// The events that are recorded but may not be archived yet. With `only`, other tenants may be left out.
    fn tail(&self, only: Option<&Tenant>) -> Result<Tail>;

    /// As `tail`, for the archiver. It may skip events that another archiver takes from the log meanwhile.
    fn tail_to_archive(&self) -> Result<Tail> {
        self.tail(None)
    }

    /// Follows every chain from its present end.
    fn subscribe(&self) -> Result<Box<dyn Subscription + '_>>;

    /// Starts whatever `check_ready` and `status` need in a long-running process.
    fn start_monitoring(&self) {}

    /// Fails if a decision could not be recorded now.
    fn check_ready(&self) -> Result<()>;

    /// Whether the log answers, and how far each stage is behind. The age of the oldest unarchived event is read only
    /// if this account `may_read_events`.
    fn status(&self, may_read_events: bool) -> Readings;

    /// How many events wait for a writer to archive them. The count is zero where a separate service archives.
    fn writers_backlog(&self) -> Result<u64>;

    fn limits(&self) -> LogLimits;
}

pub(crate) trait Subscription: Send + Sync {
    /// Gives the new events, each chain's in order. A poll does not wait, and may repeat an event.
    fn poll(&mut self) -> Result<Vec<Event>>;
}

/// The most events that one poll gives of a chain or a partition.
pub(crate) const POLL_EVENTS_MAX: usize = 1000;
/// A poll takes no more of a chain or a partition once it has this many bytes of it.
pub(crate) const POLL_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct LogLimits {
    /// How many batches one process should have under way at once.
    pub batches_in_flight: usize,
    /// How long a submission waits for its answer, if that is limited.
    pub timeout: Option<Duration>,
    /// How many records of history are best submitted together.
    pub history_batch: usize,
    /// How many tenants' histories an ingest loads side by side.
    pub history_tenants: usize,
}
