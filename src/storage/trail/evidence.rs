//! Checks an event before it is shown. The check finds an edit of that event; only `verify` finds a rewritten chain.

use super::chains::Trail;
use crate::domain::{
    Error, Result, Tenant,
    event::{Row, Seq},
};
use crate::encoding::chain::{self, Fault, Tip};

/// Checks events of one chain, which must be given to it in order.
pub(crate) struct EvidenceChecker<'a> {
    tenant: &'a Tenant,
    /// Where the log says that the chain ends.
    log_tip: Option<Tip>,
    last_checked: Option<Tip>,
    /// A buffer that hashing uses again for each event.
    scratch: String,
}

/// The error for an event that fails a check.
pub(crate) fn tampered(tenant: &Tenant, seq: Seq, fault: Fault) -> Error {
    Error::damaged(format!(
        "event #{seq} of {tenant} is not as it was recorded ({fault}), so it is not shown; run `precedent audit verify`, and restore its file from a backup"
    ))
    .public()
}

impl<'a> EvidenceChecker<'a> {
    pub(crate) fn new(trail: &Trail, tenant: &'a Tenant) -> Self {
        let log_tip = trail.tail.tips.get(tenant).copied();
        Self { tenant, log_tip, last_checked: None, scratch: String::new() }
    }

    /// If `event` directly follows the last event that was checked, it must link to that event. This finds an edit of
    /// the earlier event even if its hash was computed again.
    pub(crate) fn check_link(&self, event: &impl Row) -> Result<()> {
        if let Some(previous) = self.last_checked
            && previous.seq + 1 == event.seq()
            && let Err(fault) = chain::check_place(event, previous)
        {
            return Err(tampered(self.tenant, previous.seq, fault));
        }
        Ok(())
    }

    /// Checks an event against its own hashes. No event links to a chain's last one, so that one is also compared with
    /// the log's tip.
    pub(crate) fn check(&mut self, event: &impl Row) -> Result<()> {
        let seq = event.seq();
        let hash = match chain::check(event, self.tenant, &mut self.scratch) {
            Ok(hash) => hash,
            Err(fault) => return Err(tampered(self.tenant, seq, fault)),
        };
        let tip = Tip { seq, hash };
        if self.log_tip.is_some_and(|log_tip| log_tip.seq == seq && log_tip != tip) {
            return Err(tampered(self.tenant, seq, Fault::Checkpoint));
        }
        self.last_checked = Some(tip);
        Ok(())
    }
}
