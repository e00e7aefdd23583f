//! Reads the spool into batches for the chainer, on another thread, while the chainer works on the batch before.

use super::{
    line::Line,
    repeats::{IdStatus, Repeats},
    spool::{Spool, SpooledRecord},
};
use crate::domain::{Error, Result, message::Submission};
use crate::jobs::pipeline::chainer;
use std::{mem, panic::resume_unwind, sync::mpsc, thread};

const BYTES_MAX: usize = 16 << 20;

/// Consecutive records of the spool.
#[derive(Default)]
pub(super) struct Batch {
    /// Those that are new, which go to the chainer together.
    pub submissions: Vec<Submission>,
    /// The line of each submission.
    pub lines: Vec<Line>,
    pub conflicts: Vec<(Line, Error)>,
    pub repeats: u64,
    bytes: usize,
}

impl Batch {
    pub fn record_count(&self) -> usize {
        self.submissions.len() + self.conflicts.len() + self.repeats as usize
    }

    fn add(&mut self, record: &SpooledRecord, repeats: &Repeats) -> Result<()> {
        match repeats.statuses[record.index] {
            IdStatus::Repeat => self.repeats += 1,
            IdStatus::Conflict => {
                let id = record.submission()?.draft.request_id.unwrap_or_default();
                let earlier_use = repeats.describe_earlier_use(record.index);
                self.conflicts.push((record.line(), Error::input(chainer::conflict(&id, &earlier_use))));
            }
            IdStatus::New => {
                self.submissions.push(record.submission()?);
                self.lines.push(record.line());
                self.bytes += record.size();
            }
        }
        Ok(())
    }
}

/// Gives `take` every record of the spool in order, in batches of at most `records_max`, until it fails.
pub(super) fn for_each(
    spool: &mut Spool,
    repeats: &Repeats,
    records_max: usize,
    take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    // The channel holds nothing, so at most two batches are in memory.
    let (sender, receiver) = mpsc::sync_channel(0);
    let read = move || {
        let send = |batch| sender.send(batch).map_err(|_| Error::failed("the ingest has ended"));
        let mut batch = Batch::default();
        spool.for_each(|record| {
            batch.add(&record, repeats)?;
            if batch.record_count() == records_max || batch.bytes >= BYTES_MAX {
                send(mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        send(batch)
    };
    thread::scope(|scope| {
        let reading = scope.spawn(read);
        let taken = receiver.into_iter().try_for_each(take);
        let read = reading.join().unwrap_or_else(|cause| resume_unwind(cause));
        taken.and(read)
    })
}
