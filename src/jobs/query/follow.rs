//! Follows the trail as it grows.

use crate::domain::{
    Result, Tenant,
    event::{Event, Seq},
};
use crate::jobs::Stores;
use crate::storage::log::Subscription;
use std::{collections::BTreeMap, time::Duration};

const PAUSE: Duration = Duration::from_millis(50);

pub struct Follower<'a> {
    subscription: Box<dyn Subscription + 'a>,
    /// The last event given of each chain.
    seen: BTreeMap<Tenant, Seq>,
}

impl<'a> Follower<'a> {
    /// Starts at the present end of every chain.
    pub fn start(stores: &'a Stores) -> Result<Self> {
        Ok(Self { subscription: stores.event_log.subscribe()?, seen: BTreeMap::new() })
    }

    /// The events that are new, each chain's in order. If there are none it pauses briefly.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        let mut new = Vec::new();
        for event in self.subscription.poll()? {
            let seen = self.seen.entry(event.tenant.clone()).or_default();
            if event.seq > *seen {
                *seen = event.seq;
                new.push(event);
            }
        }
        if new.is_empty() {
            std::thread::sleep(PAUSE);
        }
        Ok(new)
    }
}
