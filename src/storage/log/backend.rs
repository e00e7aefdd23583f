//! The interface that SQLite and Kafka each implement.

use super::{state_store::StateStore, tail::Tail};
use crate::domain::{
    Result, Tenant,
    digest::RequestKey,
    message::{Answer, Submission},
};
use crate::storage::archive::Archive;
use std::{collections::VecDeque, sync::Arc};

/// The chainer, for a log that runs it in the caller's process. Each call is one transaction, which answers submissions
/// from the front of the queue. The log calls it again while any are left. Only released programs use this.
pub type Sequencer<'a> = dyn Fn(&mut dyn StateStore, &mut VecDeque<Submission>) -> Result<Vec<Answer>> + 'a;

/// A back end of the log. Jobs use `EventLog` instead, which joins a back end to a chainer and an archive.
pub trait Log: Send + Sync {
    /// Hands submissions to the chainer in order, and gives their answers once their events are durable. After an
    /// error, any of them may or may not have been recorded.
    ///
    /// It is kept for released programs. The crate itself submits through `EventLog`.
    fn submit(&self, batch: Vec<Submission>, sequencer: &Sequencer) -> Result<Vec<Answer>>;

    /// The policy document that the tenant's next proposal is likely to be decided under. It may be out of date, since
    /// only the chainer knows for certain which policy is in force.
    fn policy(&self, tenant: &Tenant) -> Result<Arc<str>>;

    /// Makes `policy` see every change that has been answered so far.
    fn refresh(&self) -> Result<()>;

    fn request_key(&self) -> Result<RequestKey>;

    /// The events that are recorded but may not be archived yet. With `only`, other tenants may be left out.
    fn tail(&self, archive: &Archive, only: Option<&Tenant>) -> Result<Tail>;
}
