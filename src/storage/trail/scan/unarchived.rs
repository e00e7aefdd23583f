//! Scans a chain's events in the log's tail, which the archive does not hold yet.

use super::context::{Consumer, MappedBatch, Scan};
use crate::domain::{
    Damage, Error, Result,
    digest::Key,
    event::{Event, Seq},
};
use crate::encoding::batch::Batch;
use crate::storage::trail::parallel::Flow;
use std::mem;

/// Events are collected into a batch until they take about this many bytes.
const BATCH_BYTES: usize = 16 << 20;

/// The consecutive events that the scan has accepted from the log.
struct Accepted {
    /// The `seq` of the first one.
    start: Seq,
    /// A short digest of each one's hash, which tells a repeat from a fork.
    digests: Vec<Key>,
}

impl Accepted {
    fn next_seq(&self) -> Seq {
        self.start + self.digests.len() as Seq
    }
}

impl<T, M: Fn(&Batch) -> T> Scan<'_, M, T> {
    /// Delivers the log's events from `start` on.
    pub(super) fn read_tail(&self, start: Seq, each: &mut Consumer<T>) -> Flow {
        let Some(seqs) = self.probe_tail(start) else { return self.read_range(start, self.query.last, each) };
        for seq in seqs.into_iter().take_while(|seq| *seq <= self.query.last) {
            if !self.read_range(seq, seq, each)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The only events that can matter to the query's probe, if the log can tell and has all that the archive promises.
    fn probe_tail(&self, start: Seq) -> Option<Vec<Seq>> {
        let (columns, value) = self.query.probe.as_ref()?;
        let [column] = columns.as_slice() else { return None };
        if self.query.thorough || self.committed > self.trail.length_in_log(self.tenant) {
            return None;
        }
        self.trail.tail.find(self.tenant, start, *column, value)
    }

    /// Delivers the log's events from `start` to `last`.
    fn read_range(&self, start: Seq, last: Seq, each: &mut Consumer<T>) -> Flow {
        let mut accepted = Accepted { start, digests: Vec::new() };
        let mut pending = Vec::new();
        let mut bytes_since_delivery = 0;
        let mut wants_more = true;
        let read = self.trail.tail.read(self.tenant, start, &mut |event| {
            if !self.accept(&event, &mut accepted)? {
                return Ok(true);
            }
            let seq = event.seq;
            bytes_since_delivery += event.estimated_bytes();
            if seq >= self.query.first {
                pending.push(event);
            }
            if bytes_since_delivery >= BATCH_BYTES {
                bytes_since_delivery = 0;
                wants_more = self.deliver_events(mem::take(&mut pending), each)?;
            }
            Ok(wants_more && seq < last)
        });

        // If the read failed, the events before the fault are delivered before the fault is reported.
        if !wants_more || !self.deliver_events(pending, each)? {
            return Ok(false);
        }
        read?;

        let next = accepted.next_seq();
        let chain_end = self.trail.length_in_log(self.tenant).max(self.committed);
        if next <= chain_end.min(last) {
            return Err(self.sequence_error(next, chain_end + 1));
        }
        Ok(true)
    }

    /// Accepts the event if it has the next `seq`. Returns false for an event that is to be skipped: one from before
    /// the start, or an identical repeat. Fails on any other event.
    fn accept(&self, event: &Event, accepted: &mut Accepted) -> Result<bool> {
        let Ok(index) = usize::try_from(event.seq - accepted.start) else { return Ok(false) };
        let digest = Key::of(&event.hash);
        if let Some(earlier) = accepted.digests.get(index) {
            if *earlier == digest {
                return Ok(false);
            }
            let cause = format!("the chain of {} forks in the log", self.tenant);
            return Err(Error::damaged(cause).with_damage(Damage::BadFile { seq: event.seq }));
        }
        if event.seq != accepted.next_seq() {
            return Err(self.sequence_error(accepted.next_seq(), event.seq));
        }
        accepted.digests.push(digest);
        Ok(true)
    }

    fn deliver_events(&self, events: Vec<Event>, each: &mut Consumer<T>) -> Flow {
        let Some(first) = events.first() else { return Ok(true) };
        let batch = Batch::of_events(&events)?;
        match self.map_batch(batch, first.seq, 0..events.len()) {
            Some(MappedBatch { batch, mapped }) => each(&batch, mapped),
            None => Ok(true),
        }
    }
}
