//! Decides proposals with no log and no trail, for `policy eval` and `policy test`.

use crate::domain::{
    Result, Tenant,
    decision::{
        CounterStore, MemoryCounterStore, evaluate, observe_recorded,
        origins::{Digester, Questions},
        settle,
    },
    digest::Key,
    event::Event,
    policy::Policy,
    proposal::{Proposal, message::MessageKind},
    time::Time,
};
use std::collections::{BTreeMap, VecDeque};

/// A receipt finds its proposal among this many of the latest.
const REMEMBERED_MAX: usize = 1_000_000;

/// Decides proposals in order from empty state, each at its own `time`, and records nothing.
pub struct Sandbox<'a> {
    policy: &'a Policy,
    counters: BTreeMap<Tenant, MemoryCounterStore>,
    /// The time of a proposal that has none.
    clock: Time,
    /// The session of each recent proposal, by its tenant and `id`, for receipts. Only origins need them.
    sessions: BTreeMap<Key, String>,
    /// The keys of `sessions`, oldest first.
    remembered: VecDeque<Key>,
}

impl<'a> Sandbox<'a> {
    pub fn new(policy: &'a Policy, now: Time) -> Self {
        Self { policy, counters: BTreeMap::new(), clock: now, sessions: BTreeMap::new(), remembered: VecDeque::new() }
    }

    /// Gives the proposal's draft with its decision, and without what the policy withholds. Any other message gets no outcome.
    pub fn decide(&mut self, Proposal(mut draft): Proposal) -> Result<Event> {
        if let Some(own_time) = draft.proposed_at {
            self.clock = own_time;
        }
        draft.at = self.clock;
        if self.policy.reads_origins() {
            self.link_to_session(&mut draft);
        }
        let counters = self.counters.entry(draft.tenant.clone()).or_insert_with(MemoryCounterStore::unordered);
        if MessageKind::of(&draft).is_some() {
            observe_recorded(&self.policy.trackers, &draft, || Digester::PLAIN, counters)?;
            self.policy.withhold(&mut draft);
            return Ok(draft);
        }
        let mut finding = evaluate(self.policy, &draft);
        finding.untimed = draft.proposed_at.is_none();
        let candidate = false;
        if let Some((questions, session)) =
            Questions::of(self.policy, &finding, &draft, candidate).zip(draft.session.as_ref())
        {
            let questions = questions.map(|address| Digester::PLAIN.seal(&address));
            questions.answer(&mut finding, counters.origins(Key::of(session))?, &Digester::PLAIN, draft.at);
        }
        observe_recorded(&self.policy.trackers, &draft, || Digester::PLAIN, counters)?;
        let verdict = settle(self.policy, &finding, draft.at, counters)?;
        verdict.record(self.policy, finding.score, &mut draft);
        self.policy.withhold(&mut draft);
        Ok(draft)
    }

    /// Remembers a proposal's session, or gives a receipt that of its proposal.
    fn link_to_session(&mut self, draft: &mut Event) {
        let key_of = |id: &str| Key::of(format!("{} {id}", draft.tenant));
        if let Some(name) = &draft.r#ref {
            draft.session = self.sessions.get(&key_of(name)).cloned().or(draft.session.take());
        } else if MessageKind::of(draft).is_none()
            && let Some((id, session)) = draft.request_id.as_ref().zip(draft.session.clone())
        {
            self.sessions.insert(key_of(id), session);
            self.remembered.push_back(key_of(id));
            if self.remembered.len() > REMEMBERED_MAX
                && let Some(oldest) = self.remembered.pop_front()
            {
                self.sessions.remove(&oldest);
            }
        }
    }

    pub(super) fn advance_clock(&mut self, millis: i64) {
        self.clock = self.clock.plus(millis);
    }
}
