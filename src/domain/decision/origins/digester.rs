//! The digests by which addresses are kept.

use crate::domain::{
    digest::{Digest, Key, RequestKey},
    event::{Column, Row},
};

#[derive(Clone, Copy)]
pub(crate) struct Digester {
    key: Option<RequestKey>,
    /// Names the key. Digests can be compared only if their fingerprints are equal.
    pub fingerprint: Key,
}

impl Digester {
    /// For a reader that stores nothing, such as a replay.
    pub const PLAIN: Self = Self { key: None, fingerprint: Key::ANY };

    pub fn keyed(key: RequestKey) -> Self {
        Self { key: Some(key), fingerprint: key.seal(&Digest::of("the fingerprint of addresses")).key() }
    }

    /// The digest in which an address leaves the evaluator, which may not know a receipt's session.
    pub fn seal(&self, address: &str) -> Key {
        match self.key {
            Some(RequestKey(Digest(key))) => Digest::hmac(&key, format!("address {address}").as_bytes()).key(),
            None => Key::of(address),
        }
    }

    /// Ties a sealed address to the event's session, so that stored digests do not link one session to another.
    pub fn bind(&self, sealed: Key, event: &dyn Row) -> Key {
        if self.key.is_none() {
            return sealed;
        }
        let text = |column| event.text(column).unwrap_or_default().as_bytes();
        Digest::of_parts(&[&sealed.0, text(Column::Session)]).key()
    }

    pub fn digest(&self, address: &str, event: &dyn Row) -> Key {
        self.bind(self.seal(address), event)
    }
}
