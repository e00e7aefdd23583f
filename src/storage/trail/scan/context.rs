//! What the scan of the archive and the scan of the log's tail share: the query, the mapping of a batch, and errors.

use crate::domain::{
    Damage, Error, Tenant,
    event::{Column, Seq, SeqRanges},
    tally::AlikeEvents,
};
use crate::encoding::batch::Batch;
use crate::storage::trail::{
    chains::Trail,
    parallel::{Flow, Sharers},
    query::Query,
};
use std::{ops::Range, sync::Arc};

/// The caller's function that takes each batch in order, with what `map` made of it.
pub(super) type Consumer<'a, T> = dyn FnMut(&Batch, T) -> Flow + 'a;

pub(crate) type MapTallies<'a, T> = dyn Fn(&[AlikeEvents]) -> Option<T> + Sync + 'a;

/// What a scan fetches only for the row groups that turn out to need it.
pub(crate) struct Deferral<'a, T> {
    /// Maps a whole row group by its tallies, or gives `None` to ask for its rows. Its batch then has only `seq`.
    pub map_tallies: Option<&'a MapTallies<'a, T>>,
    /// Large columns.
    pub columns: &'a [Column],
    /// Maps a batch that lacks those columns, or gives `None` to ask for them.
    pub map_without: &'a (dyn Fn(&Batch) -> Option<T> + Sync),
    /// The scans that run beside this one.
    pub sharers: &'a Sharers,
}

pub(super) struct Scan<'a, M, T> {
    pub trail: &'a Trail,
    pub tenant: &'a Tenant,
    pub query: Query,
    /// The first `seq` that the listed files must hold, unless the scan skips it.
    pub start: Seq,
    /// The archive has promised every event up to this one.
    pub committed: Seq,
    /// The events whose inputs are hidden from the caller.
    pub erased: Arc<SeqRanges>,
    /// The caller's function that runs on each batch in parallel.
    pub map: M,
    pub deferral: Option<Deferral<'a, T>>,
}

/// A batch that is ready for the consumer. It is never empty.
pub(super) struct MappedBatch<T> {
    pub batch: Batch,
    pub mapped: T,
}

impl<T, M: Fn(&Batch) -> T> Scan<'_, M, T> {
    /// Keeps the rows that are in `usable` and that the query wants, hides erased inputs, and runs `map`. Returns
    /// `None` if no row is left.
    ///
    /// `first` is the `seq` of the batch's first row, and `usable` is a range of row indexes.
    pub fn map_batch(&self, batch: Batch, first: Seq, usable: Range<usize>) -> Option<MappedBatch<T>> {
        let batch = self.cut_batch(batch, first, usable)?;
        let mapped = (self.map)(&batch);
        Some(MappedBatch { batch, mapped })
    }

    /// As `map_batch`, without `map`.
    pub fn cut_batch(&self, mut batch: Batch, first: Seq, usable: Range<usize>) -> Option<Batch> {
        let rows_before_query = (self.query.first - first).max(0) as usize;
        let rows_to_query_end = self.query.last.saturating_sub(first - 1).max(0) as usize;
        batch.narrow(0, usable.end.min(rows_to_query_end));
        batch.narrow(usable.start.max(rows_before_query), usize::MAX);
        let batch = batch.hiding(&self.erased);
        if batch.is_empty() { None } else { Some(batch) }
    }

    /// The error for finding the event `found` where the event `expected` should come next.
    pub fn sequence_error(&self, expected: Seq, found: Seq) -> Error {
        let tenant = self.tenant;
        let url = &self.trail.archive.store.url;
        if found > expected {
            let last_missing = found - 1;
            Error::damaged(format!("events #{expected} to #{last_missing} of {tenant} are missing from {url}"))
                .with_hint("restore their file, or check --archive")
                .with_damage(Damage::Gap { seq: expected })
        } else {
            Error::damaged(format!("event #{found} of {tenant} stands where #{expected} belongs in {url}"))
                .with_hint("restore its file")
                .with_damage(Damage::OutOfOrder { seq: expected })
        }
    }
}
