//! What an import gives for each record.

use crate::domain::{Result, proposal::Proposal, time::Time};

/// Receives the number of a record's line, and the record or its error.
pub type Sink<'a> = &'a mut dyn FnMut(u64, Result<Imported>) -> Result<()>;

pub struct Imported {
    /// If the proposal's outcome is set, that is what the source recorded.
    pub proposal: Proposal,
    /// Whether the source keeps no times, so that the record takes the time of the import.
    pub(super) untimed: bool,
}

impl From<Proposal> for Imported {
    fn from(proposal: Proposal) -> Self {
        Self { proposal, untimed: false }
    }
}

impl Imported {
    /// The time at which the record is decided. `None` if it should have a time and has none.
    pub fn time(&self, now: Time) -> Option<Time> {
        let Proposal(draft) = &self.proposal;
        match draft.proposed_at {
            None if self.untimed => Some(now),
            time => time,
        }
    }
}
