//! Lets users' JSON stand inside a `Serialize` struct unchanged.
//!
//! Such data must never pass through `serde_json::Value`, which rounds numbers.

pub(super) use crate::encoding::raw_json::Raw;

use crate::domain::{Error, Result, json::Json};
use serde::{Serialize, Serializer};
use std::borrow::Cow;

/// Writes compact JSON. It is in stored form if every `Raw` inside it is.
pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::failed(format!("cannot write JSON: {error}")))
}

/// An object's members, in order, for keys that are known only at run time. With `#[serde(flatten)]`, they become
/// members of the struct that holds them.
#[derive(Default)]
pub(super) struct Members<'a> {
    members: Vec<(Cow<'a, str>, Json<'a>)>,
}

impl<'a> Members<'a> {
    /// All the members of an object. Any other value has none.
    pub fn of(object: Json<'a>) -> Self {
        Self { members: object.entries().collect() }
    }

    pub fn push(&mut self, key: &'a str, value: Json<'a>) {
        self.members.push((key.into(), value));
    }

    pub fn remove(&mut self, key: &str) {
        self.members.retain(|(other, _)| other != key);
    }

    /// Gives a member a new value and leaves it in its place. It does nothing if there is no such member.
    pub fn replace(&mut self, key: &str, value: Json<'a>) {
        if let Some((_, old)) = self.members.iter_mut().find(|(other, _)| other == key) {
            *old = value;
        }
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.members.iter().map(|(key, value)| (key, Raw(*value))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::json;

    #[derive(Serialize)]
    struct Wrapper<'a> {
        first: &'a str,
        #[serde(flatten)]
        rest: Members<'a>,
    }

    #[test]
    fn flattened_members_keep_their_order_and_digits() {
        let object = Json(r#"{"z":1.50,"gone":0,"a\"":[1E+400,-0,12345678901234567890123],"id":7}"#);
        let mut rest = Members::of(object);
        rest.remove("gone");
        rest.replace("id", Json("8.0"));
        let written = to_json(&Wrapper { first: "x", rest }).unwrap();
        assert_eq!(written, r#"{"first":"x","z":1.50,"a\"":[1E+400,-0,12345678901234567890123],"id":8.0}"#);
    }

    #[test]
    fn the_key_that_serde_json_reserves_is_ordinary_data() {
        let text = r#"[{},[],{"a\n":{"$serde_json::private::RawValue":[1.50,"\u001f",null]},"b":1E+400}]"#;
        assert_eq!(to_json(&Raw(Json(text))).unwrap(), text);
    }

    #[test]
    fn text_that_is_not_json_is_refused() {
        assert!(to_json(&Raw(Json(r#"1,"goes_ahead":true"#))).is_err());
    }

    #[test]
    fn text_is_escaped_as_in_stored_form() {
        let text: String = ('\0'..='\u{a0}').chain(['\u{2028}', '\u{1f600}']).collect();
        assert_eq!(to_json(&text).unwrap(), json::quoted(&text));
    }
}
