//! Describes the columns and the events that a scan needs.

use crate::domain::{
    event::{Column, Kind, Seq},
    index::Segment,
    time::Time,
};

/// What a scan needs.
///
/// A scan keeps exactly to `first` and `last`. The other bounds only save work: the scan may still deliver rows that
/// lie outside them, so the caller must test each row.
#[derive(Clone)]
pub struct Query {
    /// A column that is not listed may read as null.
    pub columns: Vec<Column>,
    /// The start of the time range, which is included.
    pub since: Time,
    /// The end of the time range, which is not included.
    pub until: Time,
    /// The first `seq` to deliver.
    pub first: Seq,
    /// The last `seq` to deliver.
    pub last: Seq,
    /// Says that an event matters only if it has this value in one of these columns.
    pub probe: Option<(Vec<Column>, String)>,
    /// Makes the scan trust no index and no statistics, and check each file's bytes. Verification sets it.
    pub thorough: bool,
}

impl Query {
    /// A query for these columns of every event.
    pub fn of(columns: &[Column]) -> Self {
        Self {
            columns: columns.to_vec(),
            since: Time(i64::MIN),
            until: Time(i64::MAX),
            first: 1,
            last: Seq::MAX,
            probe: None,
            thorough: false,
        }
    }

    /// A query for every column of every event.
    pub fn whole() -> Self {
        Self::of(Column::ALL)
    }

    /// Limits the query to the events from `first` to `last`, both included.
    pub fn seqs(self, first: Seq, last: Seq) -> Self {
        Self { first, last, ..self }
    }

    /// Lets the scan skip each row group that does not have `value` in any of `columns`.
    pub fn probing(self, columns: &[Column], value: &str) -> Self {
        Self { probe: Some((columns.to_vec(), value.to_owned())), ..self }
    }

    /// False only if no event of the segment is within the query's bounds.
    pub(super) fn may_need(&self, segment: &Segment) -> bool {
        let has_wanted_seqs = segment.first.max(self.first) <= segment.last.min(self.last);
        has_wanted_seqs && segment.latest >= self.since && segment.earliest < self.until
    }

    /// Lets the scan skip the indexed events of other kinds, if the index knows this kind.
    pub(crate) fn of_kind(self, kind: Kind) -> Self {
        self.probing(&[Column::Kind], kind.name())
    }
}
