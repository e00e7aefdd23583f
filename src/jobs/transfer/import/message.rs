//! Reads the text of a chat message, in the form that Claude Code and OpenAI share.

use crate::domain::{
    coding_tools::is_users_own,
    json::{self, Json, Shape},
};

/// The longest `model_output` that is kept, so that a long reply does not get its call refused.
const MODEL_OUTPUT_BYTES_MAX: usize = 32 << 10;

/// The text of a message, whose `content` is either text or a list of parts.
pub(super) fn text_of(message: Json) -> String {
    let Some(content) = message.at("content") else { return String::new() };
    if let Some(text) = content.text() {
        return text.into_owned();
    }
    let parts: Vec<_> = content.items().filter_map(|part| part.text_at("text")).collect();
    parts.join("\n")
}

/// The part of a message's text that is kept as `model_output`.
pub(super) fn model_output(text: &str) -> &str {
    let end = text.floor_char_boundary(MODEL_OUTPUT_BYTES_MAX);
    text[..end].trim()
}

/// Whether a line, a block or an item has this `type`.
pub(super) fn has_type(value: Json, wanted: &str) -> bool {
    value.text_at("type").as_deref() == Some(wanted)
}

/// The text of a user's turn, without the parts that a program put there.
pub(super) fn users_text(message: Json) -> String {
    let content = message.at("content").unwrap_or(Json::NULL);
    let parts = content.text().into_iter().chain(content.items().filter_map(|part| part.text_at("text")));
    parts.filter(|part| is_users_own(part)).collect::<Vec<_>>().join("\n")
}

/// A tool's result as JSON. Models are given a value as text, so text that holds an object or a list becomes that again.
/// Of a list of content parts, only the text is kept.
pub(super) fn result_value(given: Json) -> String {
    let is_part = |part: Json| {
        ["text", "input_text", "output_text", "image", "input_image"].iter().any(|name| has_type(part, name))
    };
    let text = if given.items().next().is_some() && given.items().all(is_part) {
        given.items().filter_map(|part| part.text_at("text")).collect::<Vec<_>>().join("\n").into()
    } else {
        let Some(text) = given.text() else { return given.0.to_owned() };
        text
    };
    let decoded = json::compact(&text).ok().filter(|value| matches!(Json(value).shape(), Shape::Object | Shape::List));
    decoded.unwrap_or_else(|| json::quoted(&text))
}

/// The `type` of a line, a block or an item, as it is named when it is passed over.
pub(super) fn type_name(value: Json, noun: &str) -> String {
    format!("`{}` {noun}", value.text_at("type").unwrap_or("untyped".into()))
}
