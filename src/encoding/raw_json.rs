//! Writes users' JSON through serde unchanged, with every digit of its numbers.

use crate::domain::json::{self, Json, Shape};
use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;

/// The deepest JSON that is accepted from anyone.
const DEPTH_MAX: usize = 2 * json::DEPTH_MAX;

/// A value that is written as it is, through `RawValue`. Writing fails only if its text is not JSON.
///
/// A field of type `RawValue` would not do. serde_json refuses to make one of text that holds an object whose first key
/// is `$serde_json::private::RawValue`, and any user can send that key.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a>(pub Json<'a>);

impl Raw<'_> {
    pub fn is_valid(self) -> bool {
        let Self(Json(text)) = self;
        serde_json::from_str::<&RawValue>(text).is_ok() || json::compact_to_depth(text, DEPTH_MAX).is_ok()
    }
}

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(Json(text)) = self;
        if let Ok(raw) = serde_json::from_str::<&RawValue>(text) {
            return raw.serialize(serializer);
        }
        let checked = json::compact_to_depth(text, DEPTH_MAX).map_err(S::Error::custom)?;
        RawScalars(Json(&checked)).serialize(serializer)
    }
}

/// Writes checked JSON part by part, so that only its scalars become a `RawValue`.
struct RawScalars<'a>(Json<'a>);

impl Serialize for RawScalars<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value) = self;
        match value.shape() {
            Shape::Object => serializer.collect_map(value.entries().map(|(key, member)| (key, Self(member)))),
            Shape::List => serializer.collect_seq(value.items().map(Self)),
            _ => {
                let scalar: &RawValue = serde_json::from_str(value.0).map_err(S::Error::custom)?;
                scalar.serialize(serializer)
            }
        }
    }
}
