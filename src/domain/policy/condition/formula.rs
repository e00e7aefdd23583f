//! A condition whose origins are still open. The evaluator knows the addresses of an action, and only the chainer
//! knows where they came from.

use crate::domain::{
    event::Column,
    policy::{
        field::Reader,
        origin::{OriginSet, Provenance},
        truth::{Tri, Truth},
    },
};
use serde::{Deserialize, Serialize};
use std::ops::Not;

/// What running a condition gives: a truth, or a formula that gives one later.
pub(super) trait Logic: From<Truth> + Not<Output = Self> {
    fn all(parts: impl Iterator<Item = Self>) -> Self;

    fn any(parts: impl Iterator<Item = Self>) -> Self {
        !Self::all(parts.map(Not::not))
    }

    /// Whether an address has one of the wanted origins.
    fn origin(address: &str, wanted: OriginSet, reader: &Reader) -> Self;
}

impl Logic for Truth {
    #[inline]
    fn all(parts: impl Iterator<Item = Self>) -> Self {
        Truth::all(parts)
    }

    /// It is undetermined unless the action has no session, or the reader was told the origins.
    fn origin(address: &str, wanted: OriginSet, reader: &Reader) -> Self {
        if reader.row.text(Column::Session).is_none() {
            return Provenance::NONE.is_among(wanted);
        }
        let Some(provenance) = reader.origins.get(address) else {
            reader.note_doubt("it is not known where one of its addresses came from; name the address in a prompt");
            return Truth::UNDETERMINED;
        };
        provenance.is_among(wanted)
    }
}

/// `A` is an address, or its digest. Shard results and submissions hold this type, so its variants must not change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Formula<A> {
    Known(Truth),
    Origin(A, OriginSet),
    All(Vec<Formula<A>>),
    Not(Box<Formula<A>>),
}

impl<A> Formula<A> {
    pub fn truth(&self, provenance_of: &impl Fn(&A) -> Provenance) -> Truth {
        match self {
            Self::Known(truth) => *truth,
            Self::Origin(address, wanted) => provenance_of(address).is_among(*wanted),
            Self::All(parts) => Truth::all(parts.iter().map(|part| part.truth(provenance_of))),
            Self::Not(inner) => !inner.truth(provenance_of),
        }
    }

    /// The same formula, with each address replaced.
    pub fn map<B>(self, replace: &mut impl FnMut(A) -> B) -> Formula<B> {
        match self {
            Self::Known(truth) => Formula::Known(truth),
            Self::Origin(address, wanted) => Formula::Origin(replace(address), wanted),
            Self::All(parts) => Formula::All(parts.into_iter().map(|part| part.map(replace)).collect()),
            Self::Not(inner) => Formula::Not(Box::new(inner.map(replace))),
        }
    }
}

impl<A> From<Truth> for Formula<A> {
    fn from(truth: Truth) -> Self {
        Self::Known(truth)
    }
}

impl<A> Not for Formula<A> {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Known(truth) => Self::Known(!truth),
            Self::Not(inner) => *inner,
            open => Self::Not(Box::new(open)),
        }
    }
}

impl Logic for Formula<String> {
    fn all(parts: impl Iterator<Item = Self>) -> Self {
        let mut known = Truth::TRUE;
        let mut open = Vec::new();
        for part in parts {
            match part {
                Self::Known(truth) => known = known.and(truth),
                part => open.push(part),
            }
            if known.most == Tri::False {
                return Self::Known(known);
            }
        }
        if known != Truth::TRUE || open.is_empty() {
            open.push(Self::Known(known));
        }
        if open.len() == 1 { open.remove(0) } else { Self::All(open) }
    }

    fn origin(address: &str, wanted: OriginSet, reader: &Reader) -> Self {
        if reader.may_ask_for_origin() {
            Self::Origin(address.to_owned(), wanted)
        } else {
            Self::Known(Truth::UNDETERMINED)
        }
    }
}
