//! A tenant that waits on Kafka while its new limits are counted from the trail on another thread.
//!
//! Its submissions are *parked*: they are set aside, so that the partition's other tenants need not wait.

use super::queue::Backfilled;
use crate::domain::{Error, decision::origins::Digester, message::Submission};
use crate::jobs::query::backfill::{Backfill, Basis};
use crate::storage::{
    archive::Archive,
    log::kafka::{broker::Broker, trail_on},
};
use std::sync::{
    Arc,
    mpsc::{self, Receiver, TryRecvError},
};

pub(super) struct ParkedTenant {
    /// The submissions that wait, in order.
    pub submissions: Vec<ParkedSubmission>,
    pub basis: Basis,
    /// The backfill, until it is started. It starts once the events that it must see are committed.
    unstarted: Option<Backfill>,
    /// Where the result comes, once the backfill is started.
    running: Option<Receiver<Backfilled>>,
    /// A backfill that waits for a thread sees by this whether its result is still wanted.
    is_alive: Arc<()>,
}

pub(super) struct ParkedSubmission {
    /// Its offset on the decisions topic.
    pub offset: i64,
    pub submission: Submission,
}

impl ParkedTenant {
    pub fn new(backfill: Backfill, basis: Basis) -> Self {
        Self { submissions: Vec::new(), basis, unstarted: Some(backfill), running: None, is_alive: Arc::default() }
    }

    /// Starts the backfill in the background, unless it has begun. It writes nothing, so a crash loses only time.
    pub fn start_backfill(&mut self, broker: &Arc<dyn Broker>, archive: &Archive, digester: Digester) {
        let Some(backfill) = self.unstarted.take() else {
            return;
        };
        let (sender, receiver) = mpsc::channel();
        self.running = Some(receiver);
        tracing::info!(tenant = %backfill.tenant, "counting new limits from the trail; the tenant waits");
        let work = {
            let broker = broker.clone();
            let archive = archive.clone();
            let is_alive = Arc::downgrade(&self.is_alive);
            move || {
                if is_alive.strong_count() == 0 {
                    return;
                }
                let trail = trail_on(&broker, &archive, Some(&backfill.tenant));
                let backfilled = trail.and_then(|trail| backfill.run_after(0, &trail, digester));
                // Sending fails only if the worker has ended, and then nobody needs the result.
                let _ = sender.send(backfilled);
            }
        };
        broker.background(Box::new(work));
    }

    /// The result of the backfill, if it has ended. It is given only once.
    pub fn take_result(&self) -> Option<Backfilled> {
        match self.running.as_ref()?.try_recv() {
            Ok(backfilled) => Some(backfilled),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(Error::failed("seeding broke down"))),
        }
    }
}
