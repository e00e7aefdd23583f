//! The archiver of one partition of the audit topic.

use super::append;
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, Kind, Row},
};
use crate::encoding::chain::Tip;
use crate::storage::{
    archive::Archive,
    log::kafka::{
        ArchiveOffset, Topic,
        broker::{Broker, Cursor},
    },
};
use std::{collections::BTreeMap, time::Duration};

/// After any error it is spent.
pub struct Worker {
    archive: Archive,
    mark: ArchiveOffset,
    reader: Box<dyn Cursor>,
    waiting: BTreeMap<Tenant, Vec<Event>>,
    /// A halted chain keeps the mark where it is, so that none of its events is forgotten; the others go on.
    halted: BTreeMap<Tenant, Error>,
}

/// An event that now waits to be written.
pub struct Taken {
    pub weight: usize,
    /// It is an erasure, which should not wait.
    pub is_urgent: bool,
}

impl Worker {
    pub fn start(broker: &dyn Broker, archive: &Archive, number: i32) -> Result<Self> {
        let mark = ArchiveOffset::load(archive, &broker.topic_id(Topic::Audit)?, number)?;
        let reader = broker.cursor("archiver-progress", Topic::Audit, number, mark.offset)?;
        reader.report(mark.offset);
        Ok(Self { archive: archive.clone(), mark, reader, waiting: BTreeMap::new(), halted: BTreeMap::new() })
    }

    pub fn halted(&self) -> &BTreeMap<Tenant, Error> {
        &self.halted
    }

    /// Takes the next event, if one comes within `wait`.
    pub fn take(&mut self, wait: Duration) -> Result<Option<Taken>> {
        let mut taken = None;
        self.reader.next(wait, &mut |entry| match (
            ArchiveOffset::tenant_in(entry.key),
            ArchiveOffset::event_in(entry.payload),
        ) {
            (Some(tenant), Ok(event)) if !self.halted.contains_key(&tenant) => {
                taken =
                    Some(Taken { weight: event.estimated_bytes(), is_urgent: Row::kind(&event) == Some(Kind::Erased) });
                self.waiting.entry(tenant).or_default().push(event);
            }
            (Some(tenant), Err(error)) => drop(self.halted.insert(tenant, error)),
            _ => {}
        })?;
        Ok(taken)
    }

    /// Writes what waits, has each chain that grew signed, and only then moves the mark.
    pub fn flush(&mut self, sign: impl Fn(&Tenant) -> Result<()>) -> Result<()> {
        for (tenant, events) in std::mem::take(&mut self.waiting) {
            match append(&self.archive, &tenant, Tip::default(), events).and_then(|tip| sign(&tenant).map(|()| tip)) {
                Ok(tip) => drop(self.mark.tips.insert(tenant, tip)),
                Err(error) if error.kind() == ErrorKind::Damaged => drop(self.halted.insert(tenant, error)),
                Err(error) => return Err(error),
            }
        }
        if self.halted.is_empty() && self.reader.next_offset() > self.mark.offset {
            self.mark.offset = self.reader.next_offset();
            self.mark.save(&self.archive)?;
        }
        self.reader.report(self.mark.offset);
        Ok(())
    }
}
