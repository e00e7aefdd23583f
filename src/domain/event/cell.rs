//! The value of one field of an event, in a form that lets an encoding treat all fields alike.

use crate::domain::{Tenant, decision::Outcome, time::Time};
use std::collections::BTreeMap;

/// One field's value, borrowed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Int(i64),
    Bool(bool),
    Time(Time),
    /// The value of a `Label`, `Text` or `Json` field.
    Text(&'a str),
    List(Vec<&'a str>),
    Map(Vec<(&'a str, &'a str)>),
}

impl<'a> Cell<'a> {
    #[inline]
    pub(super) fn into_text(self) -> Option<&'a str> {
        let Self::Text(text) = self else { return None };
        Some(text)
    }
}

/// The type of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Bool,
    Time,
    /// Text with few distinct values.
    Label,
    Text,
    /// JSON in stored form, held as text.
    Json,
    /// A list of text.
    List,
    /// A map from text to text.
    Map,
}

/// A Rust type that a field of `Event` can have.
pub(super) trait FieldValue: Sized {
    const OPTIONAL: bool = false;

    fn to_cell(&self) -> Cell<'_>;

    /// Gives `None` if the cell has another type, or holds no valid value.
    fn from_cell(cell: Cell) -> Option<Self>;
}

impl FieldValue for i64 {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Int(*self)
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Int(number) = cell else { return None };
        Some(number)
    }
}

impl FieldValue for bool {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Bool(*self)
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Bool(flag) = cell else { return None };
        Some(flag)
    }
}

impl FieldValue for Time {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Time(*self)
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Time(time) = cell else { return None };
        Some(time)
    }
}

impl FieldValue for String {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Text(self)
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Text(text) = cell else { return None };
        Some(text.to_owned())
    }
}

impl FieldValue for Tenant {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Text(self.as_str())
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Text(name) = cell else { return None };
        name.parse().ok()
    }
}

impl FieldValue for Outcome {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Text(self.name())
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Text(name) = cell else { return None };
        Outcome::named(name)
    }
}

impl FieldValue for Vec<String> {
    fn to_cell(&self) -> Cell<'_> {
        Cell::List(self.iter().map(String::as_str).collect())
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::List(items) = cell else { return None };
        Some(items.into_iter().map(str::to_owned).collect())
    }
}

impl FieldValue for BTreeMap<String, String> {
    fn to_cell(&self) -> Cell<'_> {
        Cell::Map(self.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect())
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Map(pairs) = cell else { return None };
        Some(pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }
}

impl<T: FieldValue> FieldValue for Option<T> {
    const OPTIONAL: bool = true;

    fn to_cell(&self) -> Cell<'_> {
        match self {
            Some(value) => value.to_cell(),
            None => Cell::Null,
        }
    }

    fn from_cell(cell: Cell) -> Option<Self> {
        match cell {
            Cell::Null => Some(None),
            present => T::from_cell(present).map(Some),
        }
    }
}
