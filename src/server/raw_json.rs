//! Lets users' JSON stand inside a `Serialize` struct unchanged.
//!
//! Such data must never pass through `serde_json::Value`, which rounds numbers. A `RawValue` is written as it is.

use crate::domain::{Context, Error, Result, json::Json};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// Writes compact JSON. It is in stored form if every raw value inside it is.
pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::failed(format!("cannot write JSON: {error}")))
}

/// Borrows a value's text. This fails only if the text is not JSON, which text in stored form always is.
pub(super) fn raw(value: Json<'_>) -> Result<&RawValue> {
    serde_json::from_str(value.0).or_failed("cannot write JSON")
}

/// An object's members, in order, for keys that are known only at run time. With `#[serde(flatten)]`, they become
/// members of the struct that holds them.
#[derive(Default)]
pub(super) struct Members<'a> {
    members: Vec<(Cow<'a, str>, &'a RawValue)>,
}

impl<'a> Members<'a> {
    /// All the members of an object. Any other value has none.
    pub fn of(object: Json<'a>) -> Result<Self> {
        let mut members = Self::default();
        for (key, value) in object.entries() {
            members.push(key, value)?;
        }
        Ok(members)
    }

    pub fn push(&mut self, key: impl Into<Cow<'a, str>>, value: Json<'a>) -> Result<()> {
        self.members.push((key.into(), raw(value)?));
        Ok(())
    }

    pub fn remove(&mut self, key: &str) {
        self.members.retain(|(other, _)| other != key);
    }

    /// Gives a member a new value and leaves it in its place. It does nothing if there is no such member.
    pub fn replace(&mut self, key: &str, value: Json<'a>) -> Result<()> {
        if let Some((_, old)) = self.members.iter_mut().find(|(other, _)| other == key) {
            *old = raw(value)?;
        }
        Ok(())
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.members.iter().map(|(key, value)| (key, value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::json::quoted;

    #[derive(Serialize)]
    struct Wrapper<'a> {
        first: &'a str,
        #[serde(flatten)]
        rest: Members<'a>,
    }

    #[test]
    fn flattened_members_keep_their_order_and_digits() {
        let object = Json(r#"{"z":1.50,"gone":0,"a\"":[1E+400,-0,12345678901234567890123],"id":7}"#);
        let mut rest = Members::of(object).unwrap();
        rest.remove("gone");
        rest.replace("id", Json("8.0")).unwrap();
        let written = to_json(&Wrapper { first: "x", rest }).unwrap();
        assert_eq!(written, r#"{"first":"x","z":1.50,"a\"":[1E+400,-0,12345678901234567890123],"id":8.0}"#);
    }

    #[test]
    fn text_is_escaped_as_in_stored_form() {
        let text: String = ('\0'..='\u{a0}').chain(['\u{2028}', '\u{1f600}']).collect();
        assert_eq!(to_json(&text).unwrap(), quoted(&text));
    }
}
