//! Messages on Kafka whose decision is not a recent one. Each waits alone while the trail is searched on another thread,
//! so that a name which is wrong holds up nothing else.

use super::parked::ParkedSubmission;
use crate::domain::{Error, Result, Tenant, event::Event, proposal::message};
use crate::jobs::query::audit;
use crate::storage::{
    archive::Archive,
    log::kafka::{broker::Broker, trail_on},
    trail::Trail,
};
use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        mpsc::{self, Receiver, TryRecvError},
    },
};

/// The most messages that wait in a partition, and the most of one tenant.
const WAITING_MAX: usize = 2000;
const WAITING_PER_TENANT_MAX: usize = 500;

/// A message whose search has ended. Its draft refers to the decision now, if there is one.
pub(super) struct LookedUp {
    pub message: ParkedSubmission,
    pub failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct Lookups {
    by_tenant: BTreeMap<Tenant, TenantLookups>,
}

/// A tenant has one search under way at a time, for all the messages that waited when it began.
#[derive(Default)]
struct TenantLookups {
    waiting: Vec<ParkedSubmission>,
    running: Option<Search>,
}

struct Search {
    messages: Vec<ParkedSubmission>,
    /// Gives the decision of each message, in order.
    results: Receiver<Vec<Result<Option<Event>>>>,
}

impl TenantLookups {
    fn len(&self) -> usize {
        self.waiting.len() + self.running.as_ref().map_or(0, |search| search.messages.len())
    }
}

impl Lookups {
    pub fn is_empty(&self) -> bool {
        self.by_tenant.is_empty()
    }

    pub fn has_room_for(&self, tenant: &Tenant) -> bool {
        let of_tenant = self.by_tenant.get(tenant).map_or(0, TenantLookups::len);
        let of_all: usize = self.by_tenant.values().map(TenantLookups::len).sum();
        of_tenant < WAITING_PER_TENANT_MAX && of_all < WAITING_MAX
    }

    pub fn add(&mut self, message: ParkedSubmission) {
        self.by_tenant.entry(message.submission.draft.tenant.clone()).or_default().waiting.push(message);
    }

    /// Starts the searches that can start. Call it once the events before the messages are committed.
    pub fn start(&mut self, broker: &Arc<dyn Broker>, archive: &Archive) {
        for (tenant, lookups) in &mut self.by_tenant {
            if lookups.running.is_none() {
                let messages = mem::take(&mut lookups.waiting);
                lookups.running = Some(Search::start(tenant, messages, broker, archive));
            }
        }
    }

    /// Takes the messages whose search has ended.
    pub fn take_finished(&mut self) -> Vec<LookedUp> {
        let mut finished = Vec::new();
        for lookups in self.by_tenant.values_mut() {
            if let Some(results) = lookups.running.as_ref().and_then(Search::results)
                && let Some(search) = lookups.running.take()
            {
                finished.extend(search.messages.into_iter().zip(results).map(LookedUp::from_result));
            }
        }
        self.by_tenant.retain(|_, lookups| lookups.len() > 0);
        finished
    }
}

impl Search {
    fn start(tenant: &Tenant, messages: Vec<ParkedSubmission>, broker: &Arc<dyn Broker>, archive: &Archive) -> Self {
        let names: Vec<String> =
            messages.iter().map(|message| message.submission.draft.r#ref.clone().unwrap_or_default()).collect();
        let (sender, results) = mpsc::channel();
        let work = {
            let tenant = tenant.clone();
            let broker = broker.clone();
            let archive = archive.clone();
            move || {
                let trail = trail_on(&broker, &archive, Some(&tenant));
                // Sending fails only if the worker has ended, and then nobody needs the results.
                let _ = sender.send(find_all(trail, &tenant, &names));
            }
        };
        broker.background(Box::new(work));
        Self { messages, results }
    }

    fn results(&self) -> Option<Vec<Result<Option<Event>>>> {
        match self.results.try_recv() {
            Ok(results) => Some(results),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                Some(vec![Err(Error::failed("the search broke down")); self.messages.len()])
            }
        }
    }
}

/// After one failure the rest are not tried, since each could wait as long for an archive that is down.
fn find_all(mut trail: Result<Trail>, tenant: &Tenant, names: &[String]) -> Vec<Result<Option<Event>>> {
    let mut results = Vec::new();
    for name in names {
        let mut result =
            trail.as_ref().map_err(Error::clone).and_then(|trail| audit::named_decision(trail, tenant, name));
        match &mut result {
            Ok(Some(decision)) => decision.drop_inputs(),
            Ok(None) => {}
            Err(error) => trail = Err(error.clone()),
        }
        results.push(result);
    }
    results
}

impl LookedUp {
    fn from_result((mut parked, result): (ParkedSubmission, Result<Option<Event>>)) -> Self {
        if let Ok(Some(decision)) = &result {
            message::resolve(&mut parked.submission.draft, decision);
        }
        Self { message: parked, failure: result.err() }
    }
}
