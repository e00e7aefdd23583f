//! Arguments that are encoded twice: a text that holds a JSON object or array.

use crate::domain::json;
use serde::de::IgnoredAny;

pub(super) enum Encoded {
    /// The text holds no JSON object or array.
    No,
    /// The JSON in stored form.
    Json(String),
    /// A tool's parser may accept the text, but its meaning is not certain. It has a repeated key, for example.
    Ambiguous,
}

pub(super) fn decode(text: &str) -> Encoded {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.starts_with(['{', '[']) {
        return Encoded::No;
    }
    if let Ok(stored) = json::compact(text) {
        return Encoded::Json(stored);
    }
    // Python's parser takes `NaN` and `Infinity`, and some take a line break inside a string.
    let lenient = text.replace("NaN", "0").replace("Infinity", "1").replace(|c: char| c.is_ascii_control(), " ");
    if serde_json::from_str::<IgnoredAny>(&lenient).is_ok() { Encoded::Ambiguous } else { Encoded::No }
}
