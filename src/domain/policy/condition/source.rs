//! The result of testing a value that is absent or hidden, which depends on the field that it came from.

use crate::domain::policy::{
    field::{Field, Reader, Value},
    gaps,
    truth::{Cause, Truth},
};

/// The field that a value came from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// The field's index in its scope.
    field: u32,
    in_context: bool,
    /// The value came from a shell line, so the characters that stand for gaps mean that.
    from_shell: bool,
}

impl Source {
    /// The source at the root of a condition, before any field has been read.
    pub const ROOT: Self = Self { field: 0, in_context: false, from_shell: false };

    #[inline]
    pub fn of(field: &Field) -> Self {
        Self { field: field.index, in_context: field.is_in_context(), from_shell: false }
    }

    /// The source for the field of `context` that has this index.
    pub fn in_context(field: u32) -> Self {
        Self { field, in_context: true, from_shell: false }
    }

    /// The source of the paths that were found in this field's shell line.
    pub fn with_gaps(self) -> Self {
        Self { from_shell: true, ..self }
    }

    #[inline]
    pub fn has_gaps(self, value: &Value) -> bool {
        self.from_shell && value.digits().is_some_and(gaps::has_gap)
    }

    /// The result of a test that needs a part of this field which cannot be read.
    #[inline]
    pub fn unknown(self, cause: Cause) -> Truth {
        Truth::unknown(cause, self.field)
    }

    /// The result that every operator but `exists` gives for an absent or hidden value. Other values give `None`.
    #[inline]
    pub fn truth_if_unavailable(self, value: &Value, reader: &Reader) -> Option<Truth> {
        match value {
            Value::Hidden { cause, .. } => Some(self.unknown(*cause)),
            Value::Absent if !self.in_context => Some(Truth::FALSE),
            // Context that the caller left out may still be a fact, so its absence does not make a test false.
            Value::Absent if reader.candidate => Some(self.unknown(Cause::Missing)),
            Value::Absent => {
                reader.note_doubt("the proposal lacks some of the context that the rule reads");
                Some(Truth::UNDETERMINED)
            }
            _ if value.is_ambiguous() => {
                reader.note_doubt("it lies in text whose JSON has more than one reading");
                Some(Truth::UNDETERMINED)
            }
            _ => None,
        }
    }

    /// The result of a test that cannot use the value: it is absent, hidden or of the wrong type.
    pub fn truth_of_unusable(self, value: &Value, reader: &Reader) -> Truth {
        self.truth_if_unavailable(value, reader).unwrap_or(Truth::UNDETERMINED)
    }
}
