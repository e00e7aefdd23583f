//! What one event says about its session's origins.

use super::digester::Digester;
use crate::domain::{
    digest::Key,
    event::{Column, Event, Kind, LaterKind, Row},
    json::Json,
    policy::{
        addresses,
        field::{Reader, Value},
        score::Score,
        truth::Cause,
    },
    time::Time,
    view::{Details, Note},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, btree_map::Entry};

/// How many addresses a session holds.
pub(super) const ADDRESSES_MAX: usize = 10_000;
/// A message lists at most this many. It may repeat all that its session holds, and one more then shows the overflow.
const LISTED_MAX: usize = 2 * ADDRESSES_MAX + 1;

/// An event of a session. Shard results hold this type, so the order of its fields is part of that format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Observation {
    pub(crate) session: SessionKey,
    pub(super) at: Time,
    pub(super) message: Option<Box<Message>>,
}

/// The first 128 bits of the digest of a session's name, as a `Key` holds them.
pub(crate) type SessionKey = [u8; 16];

/// A prompt or a result.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    pub is_prompt: bool,
    pub listed: Listed,
    /// Why the message may hold further addresses, if it may.
    pub unread: Option<Cause>,
    /// How many addresses the chainer saw in a message that cannot be read here.
    pub unread_count: usize,
}

/// The addresses of a message. The event of a withheld message holds this, so its names must not change.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listed {
    /// The digester's fingerprint.
    pub key: Key,
    /// Each address once, in order, and whether it stood somewhere as one word.
    pub digests: Vec<(Key, bool)>,
    /// The message had more addresses than can be listed.
    pub is_cut: bool,
}

impl Observation {
    /// Gives `None` for an event that is neither a proposal nor a prompt or a result, or that has no session.
    pub(crate) fn of(event: &dyn Row, digester: &Digester) -> Option<Self> {
        Self::in_session(Key::of(event.text(Column::Session)?), event, digester)
    }

    /// As `of`, for a caller that has the digest of the session's name.
    pub(crate) fn in_session(session: Key, event: &dyn Row, digester: &Digester) -> Option<Self> {
        let message = match event.kind() {
            Some(Kind::Decided | Kind::Escalation | Kind::Released) => None,
            _ => Some(Box::new(Message::of(event, is_prompt(event)?, digester))),
        };
        Some(Self { session: session.0, at: event.at(), message })
    }

    pub(crate) fn at(&self) -> Time {
        self.at
    }

    /// Whether the event is a prompt or a result that names an address, or may.
    pub(crate) fn has_addresses(&self) -> bool {
        self.message.as_ref().is_some_and(|message| message.unread.is_some() || !message.listed.digests.is_empty())
    }

    /// Whether the event moves its tenant's clock.
    pub(super) fn keeps_time(&self) -> bool {
        self.message.is_none()
    }
}

/// Gives `None` unless the event is a prompt or a receipt.
fn is_prompt(event: &dyn Row) -> Option<bool> {
    match event.kind() {
        Some(Kind::Receipt) => Some(false),
        Some(_) => None,
        None => (LaterKind::of(event) == Some(LaterKind::Prompt)).then_some(true),
    }
}

impl Message {
    fn of(event: &dyn Row, is_prompt: bool, digester: &Digester) -> Self {
        let candidate = false;
        let (body, unread) = match Reader::new(event, Score::default(), candidate).input(Column::Args) {
            Value::Other(body) => (body, None),
            Value::Partly(body, _) => (body, Some(Cause::Masked)),
            Value::Hidden { cause, .. } => (Json::NULL, Some(cause)),
            // Where anything is withheld, a body that is one text comes back as text.
            Value::Absent | Value::Text(_) => (event.text(Column::Args).map_or(Json::NULL, Json), None),
        };
        let mut unread_count = 0;
        if unread.is_some()
            && let Some(recorded) = event.address_digests().and_then(Listed::from_json)
        {
            if recorded.key == digester.fingerprint {
                return Self { is_prompt, listed: recorded, unread: None, unread_count };
            }
            unread_count = recorded.digests.len();
        }
        Self {
            is_prompt,
            listed: Listed::of(body, digester.fingerprint, |address| digester.digest(address, event)),
            unread,
            unread_count,
        }
    }
}

impl Listed {
    fn of(body: Json, key: Key, digest: impl Fn(&str) -> Key) -> Self {
        let mut listed = Self { key, digests: Vec::new(), is_cut: false };
        let mut places = BTreeMap::new();
        addresses::in_json(body, |address, is_one_word| match places.entry(digest(address)) {
            Entry::Occupied(place) => {
                let (_, was_one_word): &mut (Key, bool) = &mut listed.digests[*place.get()];
                *was_one_word |= is_one_word;
            }
            Entry::Vacant(_) if listed.digests.len() == LISTED_MAX => listed.is_cut = true,
            Entry::Vacant(place) => {
                listed.digests.push((*place.key(), is_one_word));
                place.insert(listed.digests.len() - 1);
            }
        });
        listed
    }

    fn from_json(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("digests are plain data")
    }
}

/// Adds the keyed digests of a message's addresses to its draft, if the draft no longer has the whole `body`.
pub(crate) fn send_addresses(draft: &mut Event, body: &str, digester: &Digester) {
    if is_prompt(draft).is_some() && draft.args.as_deref() != Some(body) && draft.sent_addresses().is_none() {
        let listed = Listed::of(Json(body), digester.fingerprint, |address| digester.seal(address));
        draft.note(Note::SentAddresses(&listed.to_json()));
    }
}

/// Replaces the digests that a writer sent with those that the event keeps. A successor of the chainer reads them
/// there, since it cannot read the message.
pub(crate) fn bind_sent_addresses(draft: &mut Event, digester: impl FnOnce() -> Digester) {
    let Some(sent) = draft.take_sent_addresses() else { return };
    if draft.session.is_some()
        && let Some(mut listed) = Listed::from_json(&sent)
    {
        let digester = digester();
        for (digest, _) in &mut listed.digests {
            *digest = digester.bind(*digest, draft);
        }
        draft.note(Note::AddressDigests(&listed.to_json()));
    }
}
