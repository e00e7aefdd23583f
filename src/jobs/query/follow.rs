//! Follows the trail as it grows.

use crate::domain::{
    Result, Tenant,
    event::{Event, Seq},
};
use crate::jobs::Stores;
use crate::storage::log::Subscription;
use std::{collections::BTreeMap, thread, time::Duration};

/// A poll that finds nothing sleeps this long, so that the caller's loop does not spin.
const IDLE_PAUSE: Duration = Duration::from_millis(50);

pub struct Follower<'a> {
    subscription: Box<dyn Subscription + 'a>,
    /// The `seq` of the last event that was returned from each chain, by which a repeated event is recognised.
    last_seqs: BTreeMap<Tenant, Seq>,
}

impl<'a> Follower<'a> {
    /// Starts at the present end of every chain.
    pub fn start(stores: &'a Stores) -> Result<Self> {
        let subscription = stores.event_log.subscribe()?;
        Ok(Self { subscription, last_seqs: BTreeMap::new() })
    }

    /// The events that are new since the last call, with each chain's in order. If there are none, this pauses briefly.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        let mut new_events = Vec::new();
        for event in self.subscription.poll()? {
            let last_seq = self.last_seqs.entry(event.tenant.clone()).or_default();
            if event.seq > *last_seq {
                *last_seq = event.seq;
                new_events.push(event);
            }
        }
        if new_events.is_empty() {
            thread::sleep(IDLE_PAUSE);
        }
        Ok(new_events)
    }
}
