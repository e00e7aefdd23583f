//! Reads whole events from the trail, and checks each one before it is returned.

use super::{chains::Trail, evidence::EvidenceChecker, query::Query};
use crate::domain::{
    Error, Result, Tenant,
    event::{Event, Row, Seq},
};
use crate::encoding::{batch::BatchRow, parquet::GROUP_ROWS};

impl Trail {
    /// The event with this `seq` in the tenant's chain, checked as by [`Trail::events`].
    ///
    /// The error is of the kind `NotFound` if the chain has no such event.
    pub fn event(&self, tenant: &Tenant, seq: Seq) -> Result<Event> {
        let mut events = self.events(tenant, &[seq])?;
        events.pop().ok_or_else(|| Error::not_found(format!("the chain of {tenant} has no event #{seq}")))
    }

    /// The events with these numbers in the tenant's chain. `seqs` must be in ascending order. A number that the chain
    /// has not reached is left out.
    ///
    /// Each event must match its hashes, and the event after it must link to it. Otherwise the error is of the kind
    /// `Damaged`.
    pub fn events(&self, tenant: &Tenant, seqs: &[Seq]) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        // Events that are at most a row group apart share a scan. A longer gap is cheaper to skip with a new scan.
        for nearby in seqs.chunk_by(|a, b| b - a <= GROUP_ROWS as Seq) {
            self.read_nearby(tenant, nearby, &mut events)?;
        }
        Ok(events)
    }

    /// Reads the events in one scan, and appends them to `events`. `seqs` is not empty.
    fn read_nearby(&self, tenant: &Tenant, seqs: &[Seq], events: &mut Vec<Event>) -> Result<()> {
        let is_wanted = |seq: Seq| seqs.binary_search(&seq).is_ok();
        // The event after each wanted one is read too, in order to check its link.
        let after_last = seqs[seqs.len() - 1].saturating_add(1);
        let query = Query::whole().seqs(seqs[0], after_last);
        let parsed = self.pick(tenant, &query, |row| {
            let is_needed = is_wanted(row.seq()) || is_wanted(row.seq() - 1);
            if is_needed { Some(Event::from_row(row)) } else { None }
        })?;

        let mut checker = EvidenceChecker::new(self, tenant);
        for event in parsed {
            let event = event?;
            checker.check_link(&event)?;
            if is_wanted(event.seq) {
                checker.check(&event)?;
                events.push(event);
            }
        }
        Ok(())
    }

    /// The whole events for which `test` holds on the query's columns. Each match is read twice, so this suits a test
    /// with few matches.
    #[doc(hidden)]
    pub fn find(&self, tenant: &Tenant, query: &Query, test: impl Fn(&BatchRow) -> bool + Sync) -> Result<Vec<Event>> {
        let seqs = self.pick(tenant, query, |row| if test(row) { Some(row.seq()) } else { None })?;
        self.events(tenant, &seqs)
    }
}
