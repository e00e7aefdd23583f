//! Where an address came from, and what `origin` makes of that.

use super::truth::{Cause, Tri, Truth};
use crate::domain::named_enum;
use serde::{Deserialize, Serialize};
use std::ops::BitOr;

named_enum! {
    Origin, "origin" {
        /// It was in a prompt.
        Prompt = "prompt",
        /// It first came in a result, in a key or a text that is one word.
        Field = "field",
        /// It first came in a result, and there only inside longer text.
        Text = "text",
        /// It was in neither.
        None = "none",
    }
}

/// A set of origins, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OriginSet(u8);

impl OriginSet {
    /// Stands for the origin of an address for which the session had no room.
    pub const UNTRACKED: Self = Self(1 << Origin::NAMES.len());
    pub const RESULT: Self = Self(Self::of(Origin::Field).0 | Self::of(Origin::Text).0);

    pub const fn of(origin: Origin) -> Self {
        Self(1 << origin as u8)
    }

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn untracked_part(self) -> Self {
        Self(self.0 & Self::UNTRACKED.0)
    }

    /// The origin, if the set has exactly one.
    pub fn single(self) -> Option<Origin> {
        Origin::ALL.iter().copied().find(|origin| self == Self::of(*origin))
    }
}

impl BitOr for OriginSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What can be told of one address's origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Provenance {
    pub possible: OriginSet,
    /// Why some prompt or result cannot be read, which is what leaves several origins possible.
    pub cause: Option<Cause>,
}

impl Provenance {
    pub const NONE: Self = Self { possible: OriginSet::of(Origin::None), cause: None };

    /// Whether the address has one of the wanted origins.
    pub fn is_among(self, wanted: OriginSet) -> Truth {
        let unwanted = OriginSet(!(wanted | OriginSet::UNTRACKED).0);
        let cases = [(unwanted, Tri::False), (OriginSet::UNTRACKED, Tri::Undetermined), (wanted, Tri::True)];
        let mut truths = cases.into_iter().filter(|(origins, _)| self.possible.meets(*origins)).map(|(_, truth)| truth);
        let least = truths.next().unwrap_or(Tri::Undetermined);
        match truths.next_back() {
            Some(most) => Truth { least, most, cause: self.cause.or(Some(Cause::NotStored)), field: Truth::EARLIER },
            None => least.into(),
        }
    }
}
