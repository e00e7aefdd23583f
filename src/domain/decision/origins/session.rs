//! The origins of one session's addresses.

use super::observation::{ADDRESSES_MAX, Message, Observation};
use crate::domain::{
    digest::Key,
    policy::{
        origin::{Origin, OriginSet, Provenance},
        truth::Cause,
    },
    time::{DAY, Time},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A session's origins last until it has been idle this long.
pub(crate) const IDLE_MAX: i64 = DAY;
/// A store may drop a session that has been idle this long by its tenant's clock. A receipt can come late, with a time
/// of its own at which the session was still active, so this is longer than `IDLE_MAX`.
pub(crate) const KEPT_FOR: i64 = 2 * IDLE_MAX;

/// The memory of a session and of an address, with the room that their containers leave unused on average.
const SESSION_BYTES: usize = 400;
const ADDRESS_BYTES: usize = 32;

/// Both logs store this in postcard, so the order of its fields must not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionOrigins {
    /// The time of the session's latest event.
    last: Time,
    /// The fingerprint of the key behind the digests.
    key: [u8; 16],
    /// The origins that each address may have, apart from what `unread_prompt` adds.
    addresses: BTreeMap<[u8; 16], OriginSet>,
    has_overflowed: bool,
    /// Why some prompt or some result could not be read, if one could not.
    unread_prompt: Option<Cause>,
    unread_result: Option<Cause>,
    /// How many addresses those may have added.
    unread_count: usize,
}

impl SessionOrigins {
    pub(crate) fn last(&self) -> Time {
        self.last
    }

    pub(crate) fn estimated_bytes(&self) -> usize {
        SESSION_BYTES + self.addresses.len() * ADDRESS_BYTES
    }

    pub(crate) fn has_lapsed(&self, at: Time) -> bool {
        at.minus(IDLE_MAX) >= self.last
    }

    /// Takes in the session's next event.
    pub(crate) fn follow(&mut self, observation: &Observation) {
        if self.has_lapsed(observation.at) {
            *self = Self::default();
        }
        self.last = self.last.max(observation.at);
        if let Some(message) = &observation.message {
            self.read(message);
        }
    }

    fn read(&mut self, message: &Message) {
        if self.key != message.listed.key.0 && !self.addresses.is_empty() {
            // The key has changed, so the earlier addresses cannot be recognised.
            self.addresses.clear();
            self.unread_prompt = Some(Cause::NotStored);
            self.unread_result = Some(Cause::NotStored);
        }
        self.key = message.listed.key.0;
        self.unread_count += message.unread_count;
        for (Key(address), is_one_word) in &message.listed.digests {
            let has_room = self.addresses.len() < ADDRESSES_MAX;
            let may_lack_room = self.addresses.len() + self.unread_count >= ADDRESSES_MAX;
            let doubt = if may_lack_room { OriginSet::UNTRACKED } else { OriginSet::default() };
            let origins = if message.is_prompt {
                OriginSet::of(Origin::Prompt)
            } else if self.unread_result.is_some() || (message.unread.is_some() && !is_one_word) {
                OriginSet::RESULT
            } else {
                OriginSet::of(if *is_one_word { Origin::Field } else { Origin::Text })
            };
            match self.addresses.get_mut(address) {
                Some(known) if message.is_prompt => *known = origins | known.untracked_part(),
                // A later result changes no origin, so that a tool which echoes an address does not make it trusted.
                Some(_) => {}
                None if has_room => drop(self.addresses.insert(*address, origins | doubt)),
                None => self.has_overflowed = true,
            }
        }
        self.has_overflowed |= message.listed.is_cut;
        let unread = if message.is_prompt { &mut self.unread_prompt } else { &mut self.unread_result };
        *unread = unread.or(message.unread);
    }

    /// What is known at the time `at` of the address with this digest. `key` is the digester's fingerprint.
    pub(crate) fn provenance(&self, address: Key, key: Key, at: Time) -> Provenance {
        if self.has_lapsed(at) {
            return Provenance::NONE;
        }
        if self.key != key.0 && !self.addresses.is_empty() {
            return Provenance { possible: OriginSet::UNTRACKED, cause: None };
        }
        let mut possible = self.addresses.get(&address.0).copied().unwrap_or_else(|| self.origins_of_unlisted());
        if self.unread_prompt.is_some() {
            possible = possible | OriginSet::of(Origin::Prompt);
        }
        Provenance { possible, cause: self.unread_prompt.or(self.unread_result) }
    }

    fn origins_of_unlisted(&self) -> OriginSet {
        let may_have_overflowed = self.has_overflowed || self.addresses.len() + self.unread_count > ADDRESSES_MAX;
        let cases = [
            (!self.has_overflowed, OriginSet::of(Origin::None)),
            (may_have_overflowed, OriginSet::UNTRACKED),
            (self.unread_result.is_some(), OriginSet::RESULT),
        ];
        cases.into_iter().filter(|(applies, _)| *applies).fold(OriginSet::default(), |all, (_, origins)| all | origins)
    }
}
