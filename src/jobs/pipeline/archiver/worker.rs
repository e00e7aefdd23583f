//! The archiver of one partition of the audit topic.

use super::{
    append::append,
    index::{self, Budget},
};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Event, Kind, Row},
    time::Time,
};
use crate::encoding::chain::Tip;
use crate::storage::{
    archive::Archive,
    log::kafka::{
        ArchiveOffset, Topic,
        broker::{Broker, Cursor},
    },
    threads::Priority,
};
use std::{collections::BTreeMap, mem, time::Duration};

/// Collects a partition's events, and writes them to the archive. After any error it must be replaced by a new one.
pub struct Worker {
    archive: Archive,
    /// How far the partition is archived. It is stored in the archive, and is where the next worker starts.
    archive_offset: ArchiveOffset,
    reader: Box<dyn Cursor>,
    waiting: BTreeMap<Tenant, Vec<Event>>,
    /// The chains that are damaged. While there is one, the offset stays where it is, so that none of its events is
    /// forgotten. The other chains are still archived.
    halted: BTreeMap<Tenant, Error>,
    pub(super) priority: Priority,
}

/// An event that now waits to be written.
pub struct Taken {
    /// An estimate of the bytes that the event takes in memory.
    pub weight: usize,
    /// The event is an erasure, which should not wait.
    pub is_urgent: bool,
}

impl Worker {
    /// Starts on partition `number`, at the offset that the archive holds for it.
    pub fn start(broker: &dyn Broker, archive: &Archive, number: i32) -> Result<Self> {
        let topic_id = broker.topic_id(Topic::Audit)?;
        let archive_offset = ArchiveOffset::load(archive, &topic_id, number)?;
        let reader = broker.cursor("archiver-progress", Topic::Audit, number, archive_offset.offset)?;
        reader.report(archive_offset.offset);
        Ok(Self {
            archive: archive.clone(),
            archive_offset,
            reader,
            waiting: BTreeMap::new(),
            halted: BTreeMap::new(),
            priority: Priority::Normal,
        })
    }

    /// The chains that are not being archived, each with the reason.
    pub fn halted(&self) -> &BTreeMap<Tenant, Error> {
        &self.halted
    }

    /// When the event that has waited longest was recorded.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.waiting.values().filter_map(|events| events.first()).map(|event| event.recorded_at).min()
    }

    /// Takes the next event, if one comes within `wait`. A record that cannot be read halts its chain.
    pub fn take(&mut self, wait: Duration) -> Result<Option<Taken>> {
        let mut taken = None;
        self.reader.next(wait, &mut |entry| {
            let Some(tenant) = ArchiveOffset::tenant_in(entry.key) else {
                return;
            };
            match ArchiveOffset::event_in(entry.payload) {
                Ok(_) if self.halted.contains_key(&tenant) => {}
                Ok(event) => {
                    let is_urgent = Row::kind(&event) == Some(Kind::Erased);
                    taken = Some(Taken { weight: event.estimated_bytes(), is_urgent });
                    self.waiting.entry(tenant).or_default().push(event);
                }
                Err(error) => {
                    self.halted.insert(tenant, error);
                }
            }
        })?;
        Ok(taken)
    }

    /// Writes the events that wait, has each chain that grew signed, and only then moves the offset.
    pub fn flush(&mut self, sign: impl Fn(&Tenant) -> Result<()>) -> Result<()> {
        for (tenant, events) in mem::take(&mut self.waiting) {
            match self.append_and_sign(&tenant, events, &sign) {
                Ok(tip) => {
                    self.archive_offset.tips.insert(tenant, tip);
                }
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    self.halted.insert(tenant, error);
                }
                Err(error) => return Err(error),
            }
        }
        if self.halted.is_empty() && self.reader.next_offset() > self.archive_offset.offset {
            self.archive_offset.offset = self.reader.next_offset();
            // A crash before this write leaves events in the archive that lie past the stored offset. The next worker
            // reads them again, compares them with the archive, and skips them.
            self.archive_offset.save(&self.archive)?;
        }
        // This report is only for those who watch lag. A crash before it loses nothing.
        self.reader.report(self.archive_offset.offset);
        Ok(())
    }

    fn append_and_sign(
        &self,
        tenant: &Tenant,
        events: Vec<Event>,
        sign: impl Fn(&Tenant) -> Result<()>,
    ) -> Result<Tip> {
        let archive = &self.archive;
        let tip = self.priority.run(|| append(archive, tenant, Tip::default(), events))?;
        // A crash here leaves archived events with no checkpoint. The offset has not moved, so the next worker comes to
        // this chain again and signs it.
        sign(tenant)?;
        self.priority.run(|| index::catch_up_or_warn(archive, tenant, Budget::BETWEEN_FLUSHES));
        Ok(tip)
    }
}
