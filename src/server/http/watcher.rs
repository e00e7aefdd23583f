//! One follower of the trail, shared by every live stream and long poll. It runs only while there is a subscriber.

use crate::domain::{Error, Result, event::Event};
use crate::jobs::{Stores, query::follow::Follower};
use crate::storage::{Shutdown, threads};
use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{
    sync::{broadcast, watch},
    time::timeout,
};

/// A subscriber that falls this many events behind is cut off, and must read the rest from /v1/events.
const BACKLOG_MAX: usize = 4096;
/// So is one that falls this many bytes behind.
const BACKLOG_BYTES_MAX: usize = 64 << 20;
/// How often the idle thread looks for a subscriber.
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long a new subscriber waits for the follower to start.
const START_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Update {
    /// The `Backlog` owns the event, so that a subscriber which does not read keeps none in memory.
    Event(Weak<Event>),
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
        let event = match self.updates.recv().await {
            Ok(Update::Event(event)) => event.upgrade(),
            Ok(Update::Interrupted) | Err(_) => None,
        };
        if event.is_none() {
            // A subscriber that goes on starts again from the present, so that it hears of one gap only once.
            self.updates = self.updates.resubscribe();
        }
        event
    }
}

/// The newest events, oldest first, which subscribers may still have to read.
#[derive(Default)]
struct Backlog {
    events: VecDeque<Arc<Event>>,
    bytes: usize,
}

impl Backlog {
    /// Adds an event, and drops the oldest ones that there is no room for.
    fn push(&mut self, event: Event) -> Update {
        self.bytes += event.memory_bytes();
        while (self.bytes > BACKLOG_BYTES_MAX || self.events.len() == BACKLOG_MAX)
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.memory_bytes();
        }
        let event = Arc::new(event);
        let update = Update::Event(Arc::downgrade(&event));
        self.events.push_back(event);
        update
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
        let mut backlog = Backlog::default();
        while self.shutdown.pause(IDLE_PAUSE) {
            if !self.has_subscribers() {
                backlog = Backlog::default();
                continue;
            }
            if let Err(error) = self.follow(&mut backlog) {
                tracing::warn!("{error}");
                self.shutdown.pause(PAUSE_AFTER_FAILURE);
            }
            self.is_following.send_replace(false);
            self.publish(Update::Interrupted);
        }
    }

    /// Publishes new events for as long as there is a subscriber.
    fn follow(&self, backlog: &mut Backlog) -> Result<()> {
        let mut follower = Follower::start(&self.stores)?;
        self.is_following.send_replace(true);
        while self.has_subscribers() && !self.shutdown.requested() {
            for event in follower.poll()? {
                self.publish(backlog.push(event));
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

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[test]
    fn a_subscriber_that_falls_too_many_bytes_behind_is_told_and_keeps_nothing() {
        let updates = broadcast::Sender::new(BACKLOG_MAX);
        let mut reading = Subscriber { updates: updates.subscribe() };
        let mut stalled = Subscriber { updates: updates.subscribe() };
        let mut backlog = Backlog::default();
        let mut published = Vec::new();
        for seq in 1..=20 {
            let event = Event { seq, args: Some(" ".repeat(BACKLOG_BYTES_MAX / 8)), ..Event::default() };
            assert!(updates.send(backlog.push(event)).is_ok());
            let event = reading.next().now_or_never().flatten().unwrap();
            assert_eq!(event.seq, seq);
            published.push(Arc::downgrade(&event));
        }
        assert_eq!(published.iter().filter_map(Weak::upgrade).count(), 7);
        assert_eq!(stalled.next().now_or_never(), Some(None));
        assert_eq!(stalled.next().now_or_never(), None, "it is told once");
    }
}
