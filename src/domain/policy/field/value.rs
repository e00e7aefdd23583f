//! The value that reading a field gives.

use crate::domain::{
    decimal::Decimal,
    json::{self, Json, Shape},
    policy::truth::Cause,
};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// The field is absent or null.
    Absent,
    /// The value was withheld or erased.
    Hidden {
        cause: Cause,
        /// The value is known to have been there, as a masked value is.
        present: bool,
    },
    Text(Cow<'a, str>),
    /// A number, a boolean, a list or an object.
    Other(Json<'a>),
    /// A list or an object that has something masked inside it, and the path of that list or object.
    Partly(Json<'a>, String),
}

/// No JSON is spelt like this, so no agent can send it.
const AMBIGUOUS: Json = Json("?");

impl<'a> Value<'a> {
    /// A value inside text whose JSON has more than one reading.
    pub(super) const AMBIGUOUS: Self = Self::Other(AMBIGUOUS);

    #[inline]
    pub(crate) fn is_ambiguous(&self) -> bool {
        matches!(self, Self::Other(AMBIGUOUS))
    }

    /// The value of JSON in which nothing is masked.
    #[inline]
    pub fn of(json: Json<'a>) -> Self {
        match json.shape() {
            Shape::Null => Self::Absent,
            Shape::Text => Self::Text(json.plain()),
            _ => Self::Other(json),
        }
    }

    #[inline]
    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text to parse when a number is wanted. Text counts too, because it may spell a number.
    pub fn digits(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.trim()),
            Self::Other(json) => Some(json.0),
            _ => None,
        }
    }

    /// Writes the value in a form that is the same for equal values, or returns why the value cannot be read.
    pub fn write_key(&self, out: &mut String) -> Result<(), Cause> {
        match self {
            Self::Absent => out.push_str("null"),
            Self::Hidden { cause, .. } => return Err(*cause),
            Self::Partly(..) => return Err(Cause::Masked),
            Self::Text(text) => match Decimal::parse(text.trim()) {
                Some(number) => out.push_str(&number.to_string()),
                None => json::write_text(out, text),
            },
            Self::Other(json) => json.write_by_value(out),
        }
        Ok(())
    }

    /// The value as an explanation shows it to a person.
    pub fn describe(&self) -> String {
        match self {
            Self::Absent => "absent".to_owned(),
            Self::Hidden { cause, .. } => format!("({cause})"),
            Self::Text(text) => json::quoted(text),
            Self::Other(json) | Self::Partly(json, _) => json.0.to_owned(),
        }
    }
}
