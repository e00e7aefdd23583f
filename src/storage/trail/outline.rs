//! Answers questions about a chain from its index, and reads only the events about which the index cannot tell.

use super::{chains::Trail, query::Query};
use crate::domain::{
    Result, Tenant,
    event::{Column, Row, Seq, SeqRanges},
    index::Segment,
    time::Time,
};
use crate::encoding::{batch::Batch, manifest::Manifest};

impl Trail {
    /// All indexed events of a chain as one segment. `None` if none is indexed.
    pub(crate) fn indexed(&self, tenant: &Tenant) -> Result<Option<Segment>> {
        let manifest = self.archive.manifest(tenant)?;
        let wholes: Vec<Segment> = manifest.runs.iter().map(|run| run.whole).collect();
        Ok(Segment::covering(&wholes))
    }

    /// The parts of a chain that may open a hold or a standing grant which expires after `since`, or review one.
    pub(crate) fn parts_with_approvals(&self, tenant: &Tenant, since: Time) -> Result<SeqRanges> {
        let (manifest, mut parts) = self.archive.with_index(tenant, |manifest| {
            let mut parts = Vec::new();
            // Reviews matter only after the first hold or grant that does.
            let matters = |segment: &Segment, is_after_first: bool| {
                segment.expires > Some(since) || (is_after_first && segment.has_reviews)
            };
            for run in &manifest.runs {
                if !matters(&run.whole, !parts.is_empty()) {
                    continue;
                }
                for segment in self.archive.run_files(tenant, run).segments()?.iter() {
                    if matters(segment, !parts.is_empty()) {
                        parts.push((segment.first, segment.last));
                    }
                }
            }
            Ok(parts)
        })?;
        parts.push((manifest.indexed() + 1, Seq::MAX));
        Ok(joined(parts))
    }

    /// How many events of a chain are from `since` up to, and not including, `until`.
    pub(crate) fn count(&self, tenant: &Tenant, since: Time, until: Time) -> Result<u64> {
        let query = Query { since, until, ..Query::of(&[Column::At]) };
        let (manifest, mut estimate) =
            self.archive.with_index(tenant, |manifest| self.count_in_index(tenant, manifest, &query))?;
        estimate.to_read.push((manifest.indexed() + 1, Seq::MAX));

        let mut count = estimate.certain;
        let count_batch = |batch: &Batch| batch.rows().filter(|row| (since..until).contains(&row.at())).count();
        for (first, last) in joined(estimate.to_read).0 {
            self.scan(tenant, &query.clone().seqs(first, last), count_batch, |_, more| {
                count += more as u64;
                Ok(true)
            })?;
        }
        Ok(count)
    }

    fn count_in_index(&self, tenant: &Tenant, manifest: &Manifest, query: &Query) -> Result<PartialCount> {
        let is_inside = |segment: &Segment| segment.earliest >= query.since && segment.latest < query.until;
        let mut count = PartialCount::default();
        for run in manifest.runs.iter().filter(|run| query.may_need(&run.whole)) {
            if is_inside(&run.whole) {
                count.certain += run.whole.events() as u64;
                continue;
            }
            for segment in self.archive.run_files(tenant, run).segments()?.iter() {
                if is_inside(segment) {
                    count.certain += segment.events() as u64;
                } else if query.may_need(segment) {
                    count.to_read.push((segment.first, segment.last));
                }
            }
        }
        Ok(count)
    }
}

#[derive(Default)]
struct PartialCount {
    /// The events of the segments that lie wholly in the range of time.
    certain: u64,
    /// The segments that lie partly in it.
    to_read: Vec<(Seq, Seq)>,
}

fn joined(ranges: Vec<(Seq, Seq)>) -> SeqRanges {
    let mut joined = SeqRanges::default();
    joined.join(&SeqRanges(ranges));
    joined
}
