//! Follows the trail as it grows.

use crate::domain::{
    ErrorKind, Result, Tenant,
    event::{Event, Seq},
};
use crate::jobs::{Backend, Workspace};
use crate::storage::{
    log::kafka::{ArchiveOffset, Message, Reader, Topic},
    trail::Query,
};
use std::{collections::BTreeMap, time::Duration};

const POLL_EVENTS_MAX: usize = 1000;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Follower<'a> {
    workspace: &'a Workspace,
    /// The last event given of each chain.
    seen: BTreeMap<Tenant, Seq>,
    readers: Vec<Reader>,
}

impl<'a> Follower<'a> {
    /// Starts at the present end of every chain.
    pub fn start(workspace: &'a Workspace) -> Result<Self> {
        let mut follower = Self { workspace, seen: BTreeMap::new(), readers: Vec::new() };
        match &workspace.backend {
            Backend::Embedded(_) => {
                follower.seen =
                    workspace.trail()?.tail.tips.into_iter().map(|(tenant, tip)| (tenant, tip.seq)).collect()
            }
            Backend::Kafka(kafka) => {
                for partition in 0..kafka.partitions {
                    follower.readers.push(kafka.reader(
                        "reader",
                        Topic::Audit,
                        partition,
                        kafka.offsets(Topic::Audit, partition)?.1,
                    )?);
                }
            }
        }
        Ok(follower)
    }

    /// The events that are new, each chain's in order. If there are none it pauses briefly.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        if self.readers.is_empty() {
            let trail = self.workspace.trail()?;
            for (tenant, tip) in &trail.tail.tips {
                let seen = self.seen.get(tenant).copied().unwrap_or(0);
                if tip.seq > seen {
                    let query = Query::whole().seqs(seen + 1, seen + POLL_EVENTS_MAX as Seq);
                    match trail.pick(tenant, &query, |row| Event::from_row(row).ok()) {
                        Ok(new) => events.extend(new),
                        // One damaged chain must not end the others' streams.
                        Err(error) if error.kind() == ErrorKind::Damaged => {
                            tracing::warn!(%tenant, "events up to #{} are not followed: {error}", tip.seq);
                            self.seen.insert(tenant.clone(), tip.seq);
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        for reader in &mut self.readers {
            let read = std::iter::from_fn(|| {
                reader.poll(Duration::ZERO, |message| ArchiveOffset::event_in(message.payload())).transpose()
            });
            events.extend(read.take(POLL_EVENTS_MAX).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        events.retain(|event| {
            let seen = self.seen.entry(event.tenant.clone()).or_default();
            std::mem::replace(seen, event.seq.max(*seen)) < event.seq
        });
        if events.is_empty() {
            std::thread::sleep(PAUSE);
        }
        Ok(events)
    }
}
