//! One follower of the trail, shared by every live stream and long poll. It runs only while there is a subscriber.

use crate::domain::{Error, Result, event::Event};
use crate::jobs::{Stores, query::follow::Follower};
use crate::storage::{Shutdown, threads};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{broadcast, watch},
    time::timeout,
};

/// A subscriber that falls this many events behind is cut off, and must read the rest from /v1/events.
const BACKLOG_MAX: usize = 4096;
/// How often the idle thread looks for a subscriber.
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long a new subscriber waits for the follower to start.
const START_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Update {
    Event(Arc<Event>),
    /// The follower has stopped, because it failed or the server is stopping. Events may have been missed.
    Interrupted,
}

pub(super) struct Watcher {
    updates: broadcast::Sender<Update>,
    is_following: watch::Receiver<bool>,
}

pub(super) struct Subscriber {
    updates: broadcast::Receiver<Update>,
}

impl Watcher {
    pub fn start(stores: &Arc<Stores>, shutdown: &Shutdown) -> Self {
        let updates = broadcast::Sender::new(BACKLOG_MAX);
        let (following_sender, is_following) = watch::channel(false);
        let publisher = Publisher {
            stores: stores.clone(),
            shutdown: shutdown.clone(),
            updates: updates.clone(),
            is_following: following_sender,
        };
        threads::spawn("follower", move || publisher.run());
        Self { updates, is_following }
    }

    /// The subscriber gets every event that is recorded after this returns.
    pub async fn subscribe(&self) -> Result<Subscriber> {
        let updates = self.updates.subscribe();
        let mut is_following = self.is_following.clone();
        match timeout(START_TIMEOUT, is_following.wait_for(|is_following| *is_following)).await {
            Ok(Ok(_)) => Ok(Subscriber { updates }),
            _ => Err(Error::failed("the log cannot be followed just now; try again").public()),
        }
    }
}

impl Subscriber {
    /// Waits for the next event. `None` says that events may have been missed, or that the server is stopping.
    pub async fn next(&mut self) -> Option<Arc<Event>> {
        match self.updates.recv().await {
            Ok(Update::Event(event)) => Some(event),
            Ok(Update::Interrupted) | Err(_) => None,
        }
    }
}

/// The watcher's thread.
struct Publisher {
    stores: Arc<Stores>,
    shutdown: Shutdown,
    updates: broadcast::Sender<Update>,
    is_following: watch::Sender<bool>,
}

impl Publisher {
    fn run(&self) {
        while self.shutdown.pause(IDLE_PAUSE) {
            if !self.has_subscribers() {
                continue;
            }
            if let Err(error) = self.follow() {
                tracing::warn!("{error}");
                self.shutdown.pause(PAUSE_AFTER_FAILURE);
            }
            self.is_following.send_replace(false);
            self.publish(Update::Interrupted);
        }
    }

    /// Publishes new events for as long as there is a subscriber.
    fn follow(&self) -> Result<()> {
        let mut follower = Follower::start(&self.stores)?;
        self.is_following.send_replace(true);
        while self.has_subscribers() && !self.shutdown.requested() {
            for event in follower.poll()? {
                self.publish(Update::Event(Arc::new(event)));
            }
        }
        Ok(())
    }

    fn has_subscribers(&self) -> bool {
        self.updates.receiver_count() > 0
    }

    fn publish(&self, update: Update) {
        // Sending fails only if the last subscriber has left.
        let _ = self.updates.send(update);
    }
}
