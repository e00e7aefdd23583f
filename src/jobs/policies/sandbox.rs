//! Decides proposals with no log and no trail, for `policy eval` and `policy test`.

use crate::domain::{
    Result, Tenant,
    decision::{MemoryCounterStore, evaluate, settle},
    event::Event,
    policy::Policy,
    proposal::{Proposal, message::MessageKind},
    time::Time,
};
use std::collections::BTreeMap;

/// Decides proposals in order from empty state, each at its own `time`, and records nothing.
pub struct Sandbox<'a> {
    policy: &'a Policy,
    counters: BTreeMap<Tenant, MemoryCounterStore>,
    /// The time of a proposal that has none.
    clock: Time,
}

impl<'a> Sandbox<'a> {
    pub fn new(policy: &'a Policy, now: Time) -> Self {
        Self { policy, counters: BTreeMap::new(), clock: now }
    }

    /// Gives the proposal's draft with its decision, and without what the policy withholds. Any other message gets no outcome.
    pub fn decide(&mut self, Proposal(mut draft): Proposal) -> Result<Event> {
        if let Some(own_time) = draft.proposed_at {
            self.clock = own_time;
        }
        draft.at = self.clock;
        if MessageKind::of(&draft).is_some() {
            self.policy.withhold(&mut draft);
            return Ok(draft);
        }
        let mut finding = evaluate(self.policy, &draft);
        finding.untimed = draft.proposed_at.is_none();
        let counters = self.counters.entry(draft.tenant.clone()).or_insert_with(MemoryCounterStore::unordered);
        let verdict = settle(self.policy, &finding, draft.at, counters)?;
        verdict.record(self.policy, finding.score, &mut draft);
        self.policy.withhold(&mut draft);
        Ok(draft)
    }

    pub(super) fn advance_clock(&mut self, millis: i64) {
        self.clock = self.clock.plus(millis);
    }
}
