//! Three-valued logic, and what is left of it when a record is incomplete.

use crate::domain::named_enum;
use serde::{Deserialize, Serialize};
use std::ops::Not;

named_enum! {
    /// Kleene's values in order, so that `min` is "and" and `max` is "or".
    Tri, "truth" { False = "false", Undetermined = "undetermined", True = "true" }
}

named_enum! {
    /// Why a decision cannot be replayed.
    Cause, "cause" {
        Masked = "masked",
        Erased = "erased",
        NotStored = "not_stored",
        Missing = "missing",
        Imported = "imported",
        Engine = "engine",
    }
}

#[allow(clippy::derivable_impls, reason = "the enum is made by a macro")]
impl Default for Tri {
    fn default() -> Self {
        Self::False
    }
}

impl From<bool> for Tri {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl From<Option<bool>> for Tri {
    fn from(holds: Option<bool>) -> Self {
        holds.map_or(Self::Undetermined, Self::from)
    }
}

impl Not for Tri {
    type Output = Self;
    fn not(self) -> Self {
        Self::ALL[2 - self as usize]
    }
}

/// The range of values that a test might have had with the whole record at hand. Live, it is a single value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Truth {
    pub least: Tri,
    pub most: Tri,
    /// Set exactly when `least` and `most` differ.
    pub cause: Option<Cause>,
    /// The scope's field that could not be read, or `EARLIER`.
    pub field: u32,
}

impl Truth {
    pub const FALSE: Self = Self::exactly(Tri::False);
    pub const UNDETERMINED: Self = Self::exactly(Tri::Undetermined);
    pub const TRUE: Self = Self::exactly(Tri::True);
    /// In place of a field: an earlier action that the rule counts could not be read.
    pub const EARLIER: u32 = u32::MAX;

    const fn exactly(value: Tri) -> Self {
        Self { least: value, most: value, cause: None, field: 0 }
    }

    pub fn unknown(cause: Cause, field: u32) -> Self {
        Self { least: Tri::False, most: Tri::True, cause: Some(cause), field }
    }

    /// What the gate acts on: doubt of any kind is undetermined.
    pub fn live(self) -> Tri {
        if self.cause.is_some() { Tri::Undetermined } else { self.least }
    }

    pub fn and(self, other: Self) -> Self {
        let (least, most) = (self.least.min(other.least), self.most.min(other.most));
        let doubter = if self.cause.is_some() { self } else { other };
        if least == most { Self::exactly(least) } else { Self { least, most, ..doubter } }
    }

    pub fn all(truths: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::TRUE;
        for truth in truths {
            all = all.and(truth);
            if all.most == Tri::False {
                break;
            }
        }
        all
    }

    pub fn any(truths: impl IntoIterator<Item = Self>) -> Self {
        !Self::all(truths.into_iter().map(Not::not))
    }
}

impl Not for Truth {
    type Output = Self;
    fn not(self) -> Self {
        Self { least: !self.most, most: !self.least, ..self }
    }
}

impl From<Tri> for Truth {
    fn from(value: Tri) -> Self {
        Self::exactly(value)
    }
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        Self::exactly(holds.into())
    }
}
