//! Checks an event before it is shown. It finds an edit of that event; only `verify` finds a rewritten chain.

use super::Trail;
use crate::domain::{
    Error, Result, Tenant,
    event::{Row, Seq},
};
use crate::encoding::chain::{self, Fault, Tip};

/// Takes the events of one chain in order.
pub(crate) struct EvidenceChecker<'a> {
    tenant: &'a Tenant,
    /// Where the log says that the chain ends.
    head: Option<Tip>,
    /// The last event that was checked.
    last: Option<Tip>,
    scratch: String,
}

pub(crate) fn tampered(tenant: &Tenant, seq: Seq, fault: Fault) -> Error {
    Error::damaged(format!(
        "event #{seq} of {tenant} is not as it was recorded ({fault}), so it is not shown; run `precedent audit verify`, and restore its file from a backup"
    ))
    .public()
}

impl<'a> EvidenceChecker<'a> {
    pub(crate) fn new(trail: &Trail, tenant: &'a Tenant) -> Self {
        Self { tenant, head: trail.tail.tips.get(tenant).copied(), last: None, scratch: String::new() }
    }

    /// If this event follows the last one checked, it must link to it. That finds an edit whose hash was made anew.
    pub(crate) fn check_link(&self, event: &impl Row) -> Result<()> {
        match self.last.filter(|last| last.seq + 1 == event.seq()) {
            Some(last) => chain::check_place(event, last).map_err(|fault| tampered(self.tenant, last.seq, fault)),
            None => Ok(()),
        }
    }

    pub(crate) fn check(&mut self, event: &impl Row) -> Result<()> {
        let seq = event.seq();
        let hash = chain::check(event, self.tenant, &mut self.scratch);
        let tip = Tip { seq, hash: hash.map_err(|fault| tampered(self.tenant, seq, fault))? };
        if self.head.is_some_and(|head| head.seq == seq && head != tip) {
            return Err(tampered(self.tenant, seq, Fault::Checkpoint));
        }
        self.last = Some(tip);
        Ok(())
    }
}
