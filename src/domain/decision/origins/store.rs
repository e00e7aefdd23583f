//! The origins of a tenant's sessions, in memory.

use super::{
    observation::{Observation, SessionKey},
    session::{IDLE_MAX, KEPT_FOR, SessionOrigins},
};
use crate::domain::time::Time;
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct OriginStore {
    /// A key is held as a number, which compares faster than its bytes.
    sessions: BTreeMap<u128, SessionOrigins>,
    /// Set in a store that continues another. Origins cannot be added up as totals can, so it only lists the events.
    journal: Option<Vec<Observation>>,
    bytes: usize,
    next_sweep: Time,
}

impl OriginStore {
    pub fn continuing() -> Self {
        Self { journal: Some(Vec::new()), ..Self::default() }
    }

    pub fn get(&self, session: SessionKey) -> Option<&SessionOrigins> {
        self.sessions.get(&u128::from_be_bytes(session))
    }

    pub fn sessions(&self) -> impl Iterator<Item = (SessionKey, &SessionOrigins)> {
        self.sessions.iter().map(|(number, origins)| (number.to_be_bytes(), origins))
    }

    /// The events that follow those of `sessions`.
    pub fn journal(&self) -> &[Observation] {
        self.journal.as_deref().unwrap_or_default()
    }

    pub fn insert(&mut self, session: SessionKey, origins: SessionOrigins) {
        self.bytes += origins.estimated_bytes();
        if let Some(replaced) = self.sessions.insert(u128::from_be_bytes(session), origins) {
            self.bytes -= replaced.estimated_bytes();
        }
    }

    pub fn observe(&mut self, observation: &Observation) {
        if let Some(journal) = &mut self.journal {
            return journal.push(observation.clone());
        }
        if let Some(origins) = self.sessions.get_mut(&u128::from_be_bytes(observation.session)) {
            self.bytes -= origins.estimated_bytes();
            origins.follow(observation);
            self.bytes += origins.estimated_bytes();
        } else if observation.has_addresses() {
            let mut origins = SessionOrigins::default();
            origins.follow(observation);
            self.insert(observation.session, origins);
        }
    }

    /// Drops the idle sessions now and then, as the tenant's clock passes this event.
    pub fn sweep_if_due(&mut self, observation: &Observation) {
        if observation.keeps_time() && observation.at() >= self.next_sweep {
            self.next_sweep = observation.at().plus(IDLE_MAX / 4);
            self.drop_idle(observation.at());
        }
    }

    pub fn drop_idle(&mut self, clock: Time) {
        self.sessions.retain(|_, origins| origins.last() > clock.minus(KEPT_FOR));
        self.bytes = self.sessions.values().map(SessionOrigins::estimated_bytes).sum();
    }

    pub fn estimated_bytes(&self) -> usize {
        self.bytes
    }
}
