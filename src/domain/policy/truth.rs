//! The result of a test: three-valued logic, extended to records that lack a value.
//!
//! Two kinds of "cannot tell" are kept apart. A test is *undetermined* if the gate has the action but cannot answer,
//! as when a value has the wrong type. A test is *unknown* if the record lacks a value that it needs, as when the value
//! was masked. Replay repeats an undetermined result exactly, but it must not guess an unknown one.

use crate::domain::named_enum;
use serde::{Deserialize, Serialize};
use std::ops::Not;

named_enum! {
    /// The values of Kleene's logic. Their order makes `min` the logical "and", and `max` the logical "or".
    Tri, "truth" { False = "false", Undetermined = "undetermined", True = "true" }
}

named_enum! {
    /// Why a decision cannot be replayed. Stored counters depend on the order of the first four causes.
    Cause, "cause" {
        /// The policy masked the value before it was stored.
        Masked = "masked",
        /// The event's inputs were erased.
        Erased = "erased",
        /// The inputs were never stored, or only their hashes were.
        NotStored = "not_stored",
        /// A candidate policy reads context that the caller did not send.
        Missing = "missing",
        /// The decision was imported rather than made by the gate.
        Imported = "imported",
        /// The decision was made under another version of the semantics.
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
        match self {
            Self::False => Self::True,
            Self::Undetermined => Self::Undetermined,
            Self::True => Self::False,
        }
    }
}

/// The range of results that a test might have if the whole record could be read. For a complete record, such as a
/// live proposal, the range is a single value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Truth {
    pub least: Tri,
    pub most: Tri,
    /// Why the result is unknown. It is set exactly when `least` and `most` differ.
    pub cause: Option<Cause>,
    /// If `cause` is set: the index in `Scope::fields` of the field that could not be read, or `EARLIER`.
    pub field: u32,
}

impl Truth {
    pub const FALSE: Self = Self::exactly(Tri::False);
    pub const UNDETERMINED: Self = Self::exactly(Tri::Undetermined);
    pub const TRUE: Self = Self::exactly(Tri::True);
    /// The value of `field` when what could not be read is an earlier action that the rule counts.
    pub const EARLIER: u32 = u32::MAX;

    /// The value of `field` when what could not be read is `context.home`. No scope lists that field, since a stored
    /// policy that masks it would then no longer compile.
    pub(crate) const HOME: u32 = u32::MAX - 1;

    const fn exactly(value: Tri) -> Self {
        Self { least: value, most: value, cause: None, field: 0 }
    }

    /// The result of a test that could go either way, because `field` cannot be read.
    pub fn unknown(cause: Cause, field: u32) -> Self {
        Self { least: Tri::False, most: Tri::True, cause: Some(cause), field }
    }

    /// The value that the gate acts on. The gate must answer, so it treats an unknown result as undetermined.
    pub fn live(self) -> Tri {
        if self.cause.is_some() { Tri::Undetermined } else { self.least }
    }

    /// The logical "and". If the result is unknown, it takes its cause and field from the first unknown operand.
    pub fn and(self, other: Self) -> Self {
        let least = self.least.min(other.least);
        let most = self.most.min(other.most);
        let first_unknown = if self.cause.is_some() { self } else { other };
        if least == most { Self::exactly(least) } else { Self { least, most, ..first_unknown } }
    }

    /// The logical "and" of all the items. It stops at the first one that is certainly false.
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

    /// The logical "or" of all the items. It stops at the first one that is certainly true.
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
